"""Arrays in memory, and in `.npy` and `.npz` files."""

import hashlib
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import audio, images
from kerasgen.audio.waves import as_clips
from kerasgen.backend import to_numpy
from kerasgen.data import spool
from kerasgen.files import PathLike, cache_folder
from kerasgen.source import Source, classes_of

_DATA_NAMES = ("x_{}", "{}_images", "x", "images", "audio", "data", "arr_0")
_LABEL_NAMES = ("y_{}", "{}_labels", "y", "labels", "label", "arr_1")


def from_arrays(kind: str, x: Any, labels: Any = None, sample_rate: int | None = None) -> Source:
    """Images, `(n, height, width, channels)`, or clips, which by default have the model's rate."""
    if not len(x):
        raise ValueError("The data is empty. Pass at least one example.")
    if labels is not None and len(labels) != len(x):
        raise ValueError(f"There are {len(x)} examples, but {len(labels)} labels.")
    rows: Any = to_numpy(x) if kind == "images" else as_clips(x)
    if kind == "images" and not (rows.ndim == 3 or (rows.ndim == 4 and rows.shape[3] <= 4)):
        raise ValueError(
            f"The images have shape {rows.shape}. Expected (n, height, width, channels)."
        )
    order = spool.shuffled(len(rows))
    classes = classes_of(None if labels is None else to_numpy(labels)[order])
    sample = b"".join(rows[i][:4096].tobytes() for i in order[:256])
    fingerprint = hashlib.sha256(b"%d %b" % (len(rows), sample)).hexdigest()

    def examples(form: Any) -> Iterator[np.ndarray]:
        for i in order:
            if kind == "images":
                yield images.conform(rows[i], form)
            else:
                yield audio.resample(rows[i], sample_rate or form, form)

    decode = spool.decoder(kind, examples)
    if kind == "images":
        return Source("images", np.atleast_3d(rows[0]).shape, decode, lambda: classes, fingerprint)
    return Source("audio", sample_rate, decode, lambda: classes, fingerprint)


def array_file(path: PathLike, kind: str = "images", split: str = "train") -> Source:
    """A `.npy` array, or a `.npz` of data and labels, such as `x_train` and `y_train`.

    Other known names are `x`, `images`, `audio`, `y`, `labels` and `sample_rate`.
    """
    try:
        arrays = _mapped(Path(path))
    except (ValueError, zipfile.BadZipFile, EOFError) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). Save plain arrays with `np.save` or `np.savez`."
        ) from None
    data, labels = (
        next((arrays[n.format(split)] for n in names if n.format(split) in arrays), None)
        for names in (_DATA_NAMES, _LABEL_NAMES)
    )
    if data is None and split != "train" and any("train" in name for name in arrays):
        raise ValueError(
            f"{path} holds {list(arrays)}, and so no {split} data. Add `x_{split}`, or name the "
            "data `x` to use it anyway."
        )
    if data is None and len(arrays) != 1:
        raise ValueError(f"{path} holds {list(arrays)}. Name the data `x`, and any labels `y`.")
    rate = int(arrays["sample_rate"]) if "sample_rate" in arrays else None
    return from_arrays(kind, next(iter(arrays.values())) if data is None else data, labels, rate)


def _mapped(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".npy":
        return {"x": np.lib.format.open_memmap(path, "r")}
    cache_folder().mkdir(parents=True, exist_ok=True)
    folder = tempfile.TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True)
    with zipfile.ZipFile(path) as archive, folder:  # A mapping outlives its file's name.
        return {
            Path(name).stem.lower(): np.lib.format.open_memmap(
                archive.extract(name, folder.name), "r"
            )
            for name in archive.namelist()
        }
