"""Arrays in memory, and in `.npy` and `.npz` files."""

import dataclasses
import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import audio, images
from kerasgen.audio.waves import as_clips
from kerasgen.backend import to_numpy
from kerasgen.data import decoding, splits
from kerasgen.data.source import Source, classes_of
from kerasgen.files import PathLike, cache_folder, explained_cache_errors, scratch_folder

_DATA_NAMES = ("x", "images", "audio", "data", "arr_0")
_LABEL_NAMES = ("y", "labels", "label", "arr_1")


def from_arrays(kind: str, x: Any, labels: Any = None, sample_rate: int | None = None) -> Source:
    """Images, `(n, height, width, channels)`, or clips, which by default have the model's rate."""
    if not len(x):
        raise ValueError("The data is empty. Pass at least one example.")
    if labels is not None and len(labels) != len(x):
        raise ValueError(f"There are {len(x)} examples, but {len(labels)} labels.")
    rows: Any = to_numpy(x) if kind == "images" else as_clips(x)
    if kind == "images" and not (rows.ndim == 3 or (rows.ndim == 4 and _has_channels_last(rows))):
        raise ValueError(
            f"The images have shape {rows.shape}. Expected (n, height, width, channels). If the "
            "channels come first, pass `np.moveaxis(images, 1, -1)`."
        )
    order = decoding.shuffled(len(rows))
    classes = classes_of(None if labels is None else to_numpy(labels)[order])
    sample = b"".join(rows[i][:4096].tobytes() for i in order[:256])
    fingerprint = hashlib.sha256(b"%d %b" % (len(rows), sample)).hexdigest()

    def examples(form: Any) -> Iterator[np.ndarray]:
        for i in order:
            if kind == "images":
                yield images.conform(rows[i], form)
            else:
                yield audio.resample(rows[i], sample_rate or form, form)

    def digest() -> str:
        whole = hashlib.sha256(ascii((sample_rate, classes and classes.labels.tolist())).encode())
        for row in rows:
            whole.update(b"%d %b" % (len(row), row.tobytes()))
        return whole.hexdigest()

    form = np.atleast_3d(rows[0]).shape if kind == "images" else sample_rate
    decode = decoding.decoder(kind, examples)
    return Source(kind, form, decode, lambda: classes, fingerprint, digest)


def _has_channels_last(batch: np.ndarray) -> bool:
    """PyTorch's layout shows in a short first axis, before a long or a square pair."""
    _, first, second, last = batch.shape
    return last <= 4 or first >= last or (first > 4 and second != last)


def array_file(path: PathLike, kind: str = "images", split: str = "train") -> Source:
    """A `.npy` array, or a `.npz` of data and labels, such as `x_train` and `y_train`.

    Other known names are `x`, `images`, `audio`, `y`, `labels` and `sample_rate`.
    """
    try:
        arrays = _mapped(Path(path))
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). Save plain arrays with `np.save` or `np.savez`."
        ) from None
    rate = int(arrays.pop("sample_rate")) if "sample_rate" in arrays else None
    names, part = list(arrays), None
    parts = {word for name in names for word in name.split("_") if splits.split_named(word)}
    # Beside `x_test`, a plain `x` is the training data.
    if parts and (split != "train" or not set(names) & set(_DATA_NAMES)):
        part = splits.choose(parts, split, path)
        own = [name for name in names if part in name.split("_")]
        arrays = {name.replace(part, "").strip("_"): arrays[name] for name in own}
    data, labels = (
        next((arrays[name] for name in known if name in arrays), None)
        for known in (_DATA_NAMES, _LABEL_NAMES)
    )
    if data is None and len(arrays) != 1:
        raise ValueError(f"{path} holds {names}. Name the data `x`, and any labels `y`.")
    source = from_arrays(kind, next(iter(arrays.values())) if data is None else data, labels, rate)
    return dataclasses.replace(source, split=part)


def _mapped(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".npy":
        return {"x": np.lib.format.open_memmap(path, "r")}
    with (
        zipfile.ZipFile(path) as archive,
        explained_cache_errors(),
        scratch_folder(cache_folder()) as folder,  # A mapping outlives its file's name.
    ):
        return {
            Path(name).stem.lower(): np.lib.format.open_memmap(archive.extract(name, folder), "r")
            for name in archive.namelist()
        }
