"""Remembers what was worked out from large files, so that a resumed run decodes nothing again."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from kerasgen import progress
from kerasgen.data import decoding
from kerasgen.files import cache_folder

MOST_BYTES = 5 * 2**30
_SMALLEST_FILE = 2**14  # Below this many bytes, decoding is as quick as looking it up.
_ROWS_AT_ONCE = 64
_CHECK_BYTES = 8


def results(
    function: Callable[[Path], np.ndarray], purpose: object, files: Sequence[Path], what: str
) -> Iterator[np.ndarray]:
    """`function` of each file. `purpose` names the function and all its settings."""
    folder, added = cache_folder() / "decoded", 0

    def result(file: Path) -> np.ndarray:
        nonlocal added
        facts = file.stat()
        if facts.st_size < _SMALLEST_FILE:
            return function(file)
        # The time of the last change of status also moves where a tool restores the file's date.
        key = (str(file.resolve()), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, purpose)
        entry = folder / hashlib.sha256(ascii(key).encode()).hexdigest()
        if (values := _read(entry)) is None:
            values = function(file)
            if (added := added + values.nbytes) <= MOST_BYTES:
                _write(entry, values)
        return values

    try:
        yield from decoding.in_threads(result, files, what)
    finally:
        if added:
            _drop_oldest(folder)


def of_rows(
    function: Callable[[np.ndarray], np.ndarray], purpose: str, rows: np.ndarray, what: str
) -> np.ndarray:
    """`function(rows)`. Each row is known by its content, so order and splits do not matter."""
    folder, found = cache_folder() / "decoded", []
    prefix = ascii((purpose, rows.shape[1:], rows.dtype)).encode()
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    for first in progress.track(starts, what, len(starts)):
        part = rows[first : first + _ROWS_AT_ONCE]
        entries = [folder / hashlib.sha256(prefix + row.tobytes()).hexdigest() for row in part]
        known = list(map(_read, entries))
        if missing := [i for i, values in enumerate(known) if values is None]:
            for i, values in zip(missing, function(part[missing]), strict=True):
                _write(entries[i], values)
                known[i] = values
        found += known
    _drop_oldest(folder)
    return np.array(found) if found else function(rows)


def _check(values: np.ndarray) -> bytes:
    return hashlib.sha256(values.tobytes()).digest()[:_CHECK_BYTES]


def _read(entry: Path) -> np.ndarray | None:
    """The entry's array, unless it is missing or a crash has damaged it."""
    with suppress(OSError, ValueError, EOFError), entry.open("rb") as file:
        values = np.lib.format.read_array(file)
        if file.read() == _check(values):
            os.utime(entry)
            return values
    return None


def _write(entry: Path, values: np.ndarray) -> None:
    with suppress(OSError):  # Without an entry it is only slower.
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        with entry.open("wb") as file:
            np.save(file, values)
            file.write(_check(values))


def _drop_oldest(folder: Path) -> None:
    with suppress(OSError):  # Another process may be doing the same.
        entries, total = [(entry.stat(), entry) for entry in folder.iterdir()], 0
        for facts, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime_ns):
            if (total := total + facts.st_size) > MOST_BYTES:
                entry.unlink()
