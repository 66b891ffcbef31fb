"""Arrays in memory, and in `.npy` and `.npz` files."""

import dataclasses
import hashlib
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import audio, images
from kerasgen.audio.waves import as_clips
from kerasgen.backend import to_numpy
from kerasgen.data import decoding, splits, tables
from kerasgen.data.source import Source, classes_of
from kerasgen.files import PathLike, cache_folder, explained_cache_errors, scratch_folder

_DATA_NAMES = ("x", "images", "signals", "audio", "data", "arr_0")
_LABEL_NAMES = ("y", "labels", "label", "arr_1")
_MOST_COLUMNS = 31  # A wider table may as well hold a short series in each row.


def from_arrays(
    kind: str, x: Any, labels: Any = None, sample_rate: int | None = None, condition: Any = None
) -> Source:
    """Examples in memory, each with a label or a `condition` if those are given.

    Images are `(n, height, width, channels)`. Signals are `(n, length, channels)`, or one long
    `(length, channels)`. Clips have the model's rate unless there is a `sample_rate`.
    """
    if not len(x):
        raise ValueError("The data is empty. Pass at least one example.")
    rows: Any = _ROWS.get(kind, to_numpy)(x)
    for name, others in {"labels": labels, "conditions": condition}.items():
        if others is not None and len(others) != len(rows):
            raise ValueError(f"There are {len(rows)} examples, but {len(others)} {name}.")
    order = decoding.shuffled(len(rows))
    classes = classes_of(None if labels is None else to_numpy(labels)[order])
    sample = b"".join(np.atleast_1d(rows[i])[:4096].tobytes() for i in order[:256])
    fingerprint = hashlib.sha256(b"%d %b" % (len(rows), sample)).hexdigest()
    given = None if condition is None else from_arrays("conditions", condition)

    def example(row: np.ndarray, form: Any) -> np.ndarray:
        if kind == "audio":
            return audio.resample(row, sample_rate or form, form)
        if kind != "images":
            return np.atleast_1d(row)
        return images.conform(row, (*(row.shape if None in form else form)[:2], form[2]))

    def digest() -> str:
        whole = hashlib.sha256(ascii((sample_rate, classes and classes.labels.tolist())).encode())
        for row in map(np.atleast_1d, rows):
            whole.update(b"%d %b" % (len(row), row.tobytes()))
        return whole.hexdigest() + (given.digest() if given else "")

    shape = (np.atleast_3d if kind == "images" else np.atleast_1d)(rows[0]).shape
    decode = decoding.decoder(kind, lambda form: (example(rows[i], form) for i in order))
    form = sample_rate if kind == "audio" else shape
    return Source(kind, form, decode, lambda: classes, fingerprint, digest, condition=given)


def _as_images(x: Any) -> Any:
    if isinstance(x, list) and len(set(map(np.shape, x))) > 1:
        return [_as_images([image])[0] for image in x]
    rows = to_numpy(x)
    if not (rows.ndim == 3 or (rows.ndim == 4 and _has_channels_last(rows))):
        raise ValueError(
            f"The images have shape {rows.shape}. Expected (n, height, width, channels). If the "
            "channels come first, pass `np.moveaxis(images, 1, -1)`."
        )
    return rows


def _as_signals(x: Any) -> Any:
    if isinstance(x, list) and len(set(map(np.shape, x))) > 1:
        return [_as_signals(series)[0] for series in x]
    rows = to_numpy(x)
    rows = rows if rows.ndim > 2 else rows.reshape(1, len(rows), -1)
    if rows.ndim != 3 or (np.ndim(x) == 2 and rows.shape[2] > _MOST_COLUMNS):
        raise ValueError(
            f"The signals have shape {np.shape(x)}. Expected (n, length, channels), or one series "
            "of (length, channels) with under 32 channels. For n series of one channel, pass "
            "`x[..., None]`."
        )
    return rows


_ROWS: Any = {"images": _as_images, "signals": _as_signals, "audio": as_clips}


def _has_channels_last(batch: np.ndarray) -> bool:
    """PyTorch's layout shows in a short first axis, before a long or a square pair."""
    _, first, second, last = batch.shape
    return last <= 4 or first >= last or (first > 4 and second != last)


def array_file(
    path: PathLike, kind: str = "images", split: str = "train", given: Any = None
) -> Source:
    """A `.npy` array, or a `.npz` of data and labels, such as `x_train` and `y_train`.

    Other known names are `x`, `images`, `signals`, `audio`, `y`, `labels`, `condition` and
    `sample_rate`. A `.csv` file holds one series. `given` is an array in place of `condition`.
    """
    arrays = _arrays_in(Path(path))
    rate = int(arrays.pop("sample_rate")) if "sample_rate" in arrays else None
    names, part = list(arrays), None
    parts = {word for name in names for word in name.split("_") if splits.split_named(word)}
    # Beside `x_test`, a plain `x` is the training data.
    if parts and (split != "train" or not set(names) & set(_DATA_NAMES)):
        part = splits.choose(parts, split, path)
        own = [name for name in names if part in name.split("_")]
        arrays = {name.replace(part, "").strip("_"): arrays[name] for name in own}
    condition = arrays.pop("condition", None)
    data, labels = (
        next((arrays[name] for name in known if name in arrays), None)
        for known in (_DATA_NAMES, _LABEL_NAMES)
    )
    if data is None and len(arrays) != 1:
        raise ValueError(f"{path} holds {names}. Name the data `x`, and any labels `y`.")
    data = next(iter(arrays.values())) if data is None else data
    source = from_arrays(kind, data, labels, rate, condition if given is None else given)
    return dataclasses.replace(source, split=part)


def conditions_in(given: Any) -> Any:
    """`given` itself, or the array in the file that it names."""
    if not isinstance(given, str | os.PathLike):
        return given
    if Path(given).suffix.lower() != ".npy":
        raise ValueError(f"{given} is no .npy file. Arrays take their conditions from one.")
    return _arrays_in(Path(given))["x"]


def is_file_of_signals(path: PathLike) -> bool:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any("signals" in name.lower() for name in archive.namelist())
    return _arrays_in(Path(path))["x"].ndim in (1, 2)


def _arrays_in(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".csv":
        return {"x": tables.read_series(path)}
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Expected a .npy, .npz or .csv file.")
    try:
        return _mapped(path)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). Save plain arrays with `np.save` or `np.savez`."
        ) from None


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
