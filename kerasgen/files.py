"""Atomic writing: an output appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
SCRATCH_PREFIX = ".kerasgen-"


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name, which becomes `path` if the block succeeds."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=SCRATCH_PREFIX) as folder:
        scratch = Path(folder, path.name)
        yield scratch
        for written in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with written.open("rb+") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the name without the content.
        scratch.replace(path)


def require_new_folder(path: PathLike) -> None:
    """Refuse a destination that holds anything, since writing a folder there would lose it."""
    path = Path(path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(f"{path} already exists. Remove it or choose another name.")


def cache_folder() -> Path:
    """Where downloads, decoded data and compiled code are kept. It may be deleted at any time."""
    return Path(os.environ.get("KERASGEN_CACHE") or Path.home() / ".cache" / "kerasgen")
