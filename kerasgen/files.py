"""Atomic writing: an output appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name, which becomes `path` if the block succeeds."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".kerasgen-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        scratch.replace(path)


def require_new_folder(path: PathLike) -> None:
    """Refuse a destination that holds anything, since writing a folder there would lose it."""
    path = Path(path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(f"{path} already exists. Remove it or choose another name.")
