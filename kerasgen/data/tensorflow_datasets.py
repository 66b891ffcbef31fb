"""TensorFlow Datasets by name. It needs the `tfds` extra."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from kerasgen import audio, images
from kerasgen.checks import require_extra
from kerasgen.data import decoding, splits
from kerasgen.data.source import Classes, Source, classes_of, from_features


def tfds(name: str, split: str = "train", **options: Any) -> Source:
    """A data set of pictures or speech, such as "mnist" or "ljspeech". It is downloaded once.

    `options` go to `tensorflow_datasets.load`.
    """
    require_extra("tfds", "tensorflow_datasets")
    import tensorflow_datasets as library

    # A source has one fixed order, which also keeps the passes over data and labels in step.
    options["shuffle_files"] = False
    try:
        parts, info = library.load(name, with_info=True, **options)
    except library.core.DatasetNotFoundError:
        raise ValueError(f"TensorFlow Datasets has no {name!r}. See its catalogue.") from None
    if splits.split_named(split) == split:
        split = splits.choose(parts, split, f"tfds:{name}")
    dataset = parts[split] if split in parts else library.load(name, split=split, **options)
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

    def form_within(side: int) -> Any:
        if is_audio:
            return feature.sample_rate
        own = tuple(each or 2**31 for each in feature.shape[:2])
        return (*decoding.default_size([own], side), feature.shape[2] or 3)

    kind, name = "audio" if is_audio else "images", f"{info.full_name} {split}"
    form, decode = form_within(decoding.SMALL_SIDE), decoding.decoder(kind, examples)
    return Source(kind, form, decode, classes, name, split=split, suggest=form_within)
