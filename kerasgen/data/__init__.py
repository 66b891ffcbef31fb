"""Folders, array files and TensorFlow Datasets, as data for `fit`, `train` and `evaluate`."""

import os
from pathlib import Path
from typing import Any

from kerasgen.data.arrays import array_file, conditions_in, from_arrays, is_file_of_signals
from kerasgen.data.folders import audio_folder, image_folder
from kerasgen.data.source import Source
from kerasgen.data.tensorflow_datasets import tfds
from kerasgen.files import PathLike

__all__ = ["Source", "array_file", "audio_folder", "from_arrays", "image_folder", "load", "tfds"]

_ARRAY_FILES = (".npy", ".npz", ".csv")


def load(
    data: PathLike | Source | Any, kind: str, split: str = "train", given: Any = None
) -> Source:
    """Open a folder, a `.npy`, `.npz` or `.csv` file, "tfds:NAME", an array or `(array, labels)`.

    Args:
        data: Any of those, or a `Source`.
        kind: "images", "signals" or "audio".
        split: The part to take, where the data has "train" and "test" parts.
        given: The conditions: a folder for a folder of pictures, and otherwise an array or `.npy`.
    """
    if isinstance(data, Source):
        source = data
    elif not isinstance(data, str | os.PathLike):
        parts = data if isinstance(data, tuple) else (data,)
        return from_arrays(kind, *parts, condition=conditions_in(given))  # type: ignore[misc]
    elif os.fspath(data).startswith("tfds:"):
        source = tfds(os.fspath(data).removeprefix("tfds:"), split)
    elif Path(data).suffix.lower() in _ARRAY_FILES or kind == "signals":
        return array_file(data, kind, split, conditions_in(given))
    elif kind == "audio":
        source = audio_folder(data, split=split)
    elif given is None or (isinstance(given, str | os.PathLike) and Path(given).is_dir()):
        return image_folder(data, split=split, given=given)
    if given is not None:
        raise ValueError("`given` pairs arrays with arrays, or folders of pictures by file name.")
    return source


def holds_signals(data: Any) -> bool:
    """Whether `data`, as for `load`, cannot be images: one series, or an array named "signals"."""
    if isinstance(data, Source):
        return data.kind == "signals"
    if not isinstance(data, str | os.PathLike):
        return getattr(data, "ndim", None) in (1, 2)
    return Path(data).suffix.lower() in _ARRAY_FILES and is_file_of_signals(data)
