"""Folders, array files and TensorFlow Datasets, as data for `fit`, `train` and `evaluate`."""

import os
from pathlib import Path
from typing import Any

from kerasgen.data.arrays import array_file, from_arrays
from kerasgen.data.folders import audio_folder, image_folder
from kerasgen.data.source import Source
from kerasgen.data.tensorflow_datasets import tfds
from kerasgen.files import PathLike

__all__ = ["Source", "array_file", "audio_folder", "from_arrays", "image_folder", "load", "tfds"]


def load(data: PathLike | Source | Any, kind: str, split: str = "train") -> Source:
    """Open a folder, a `.npy` or `.npz` file, "tfds:NAME", an array or `(array, labels)`.

    Args:
        data: Any of those, or a `Source`.
        kind: "images" or "audio".
        split: The part to take, where the data has "train" and "test" parts.
    """
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike):
        return from_arrays(kind, *(data if isinstance(data, tuple) else (data,)))
    if os.fspath(data).startswith("tfds:"):
        return tfds(os.fspath(data).removeprefix("tfds:"), split)
    if Path(data).suffix.lower() in (".npy", ".npz"):
        return array_file(data, kind, split)
    return (image_folder if kind == "images" else audio_folder)(data, split=split)
