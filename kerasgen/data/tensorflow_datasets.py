"""TensorFlow Datasets by name. It needs the `tfds` extra."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from kerasgen import audio, images
from kerasgen.data import spool
from kerasgen.source import Classes, Source, classes_of, from_features


def tfds(name: str, split: str = "train", **options: Any) -> Source:
    """A data set of pictures or speech, such as "mnist" or "ljspeech". It is downloaded once.

    `options` go to `tensorflow_datasets.load`.
    """
    import tensorflow_datasets as library

    try:
        dataset, info = library.load(name, split=split, with_info=True, **options)
    except library.core.DatasetNotFoundError:
        raise ValueError(f"TensorFlow Datasets has no {name!r}. See its catalogue.") from None
    feature, *label = from_features(dict(info.features.items()))
    is_audio = isinstance(feature, library.features.Audio)

    def column(index: int) -> Iterator[np.ndarray]:
        return dataset.map(lambda example: from_features(example)[index]).as_numpy_iterator()

    def examples(form: Any) -> Iterator[np.ndarray]:
        for x in column(0):
            if is_audio:  # The library gives 16-bit samples in wider integers.
                wave = x.astype(np.int16) if x.dtype.kind == "i" else x
                yield audio.resample(wave, feature.sample_rate or form, form)
            else:
                yield images.conform(x, form)

    @functools.cache
    def classes() -> Classes | None:
        return classes_of(list(column(1)), getattr(label[0], "names", None)) if label else None

    fingerprint = f"{info.full_name} {split}"
    if is_audio:
        return Source(
            "audio", feature.sample_rate, spool.decoder("audio", examples), classes, fingerprint
        )
    size = spool.default_size([tuple(side or 2**31 for side in feature.shape[:2])])
    form = (*size, feature.shape[2] or 3)
    return Source("images", form, spool.decoder("images", examples), classes, fingerprint)
