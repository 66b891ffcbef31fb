"""Atomic writing: an output appears whole or not at all. And scratch space that never piles up.

The command runs this file by itself, to answer without a backend. So it imports nothing of ours.
"""

import errno
import functools
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

type PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".kerasgen-"
TIFF_SUFFIXES = (".tif", ".tiff")
_OWNER_LOCK = ".owner"
_SECONDS_TO_LOCK = 2  # A younger scratch folder may be about to get its lock.
_UNWRITABLE = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR)


@contextmanager
def scratch_folder(parent: PathLike | None = None) -> Iterator[Path]:
    """A temporary folder, by default among the system's. If this process is killed, the next one
    that makes a scratch folder in the same place removes it."""
    import filelock

    parent = Path(parent or tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(parent)
    with tempfile.TemporaryDirectory(
        "", SCRATCH_PREFIX, parent, ignore_cleanup_errors=True
    ) as made:
        lock = filelock.FileLock(Path(made, _OWNER_LOCK))
        with suppress(NotImplementedError):  # Some network disks have no locks.
            lock.acquire()
        try:
            yield Path(made)
        finally:
            lock.release()


@functools.cache  # Once per process, or writing n files to one folder would list it n times.
def _clear_abandoned(parent: Path) -> None:
    import filelock

    for folder in parent.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError, NotImplementedError):  # A lock that is held raises a TimeoutError.
            if time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK and not folder.is_symlink():
                with filelock.FileLock(folder / _OWNER_LOCK, timeout=0):
                    pass
                shutil.rmtree(folder)


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name, which becomes `path` if the block succeeds."""
    path = Path(path).resolve()
    # An existing folder is filled in place: Windows cannot replace one, nor Linux a mounted one.
    fills_folder = path.is_dir()
    with scratch_folder(path if fills_folder else path.parent) as folder:
        scratch = folder / path.name
        yield scratch
        for written in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with written.open("rb+") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the name without the content.
        if fills_folder and scratch.is_dir():
            require_new_folder(path)
            for entry in list(scratch.iterdir()):
                entry.replace(path / entry.name)
        else:
            scratch.replace(path)


def is_content(path: Path) -> bool:
    """Whether a folder's entry is more than scratch, a lock or what macOS leaves everywhere."""
    return path.name not in (".lock", ".DS_Store") and not path.name.startswith(SCRATCH_PREFIX)


def require_new_folder(path: PathLike) -> None:
    """Refuse a destination that holds anything, since writing a folder there would lose it."""
    path = Path(path)
    if path.exists() and (not path.is_dir() or any(map(is_content, path.iterdir()))):
        raise FileExistsError(f"{path} already exists. Remove it or choose another name.")


def require_audio_name(path: PathLike) -> None:
    import soundfile

    if Path(path).suffix[1:].upper() not in soundfile.available_formats().keys() - {"RAW"}:
        raise ValueError(f"{path} names no audio format. End it in .wav, .flac, .ogg or .mp3.")


def require_picture_name(path: PathLike) -> None:
    from PIL import Image

    if Image.registered_extensions().get(Path(path).suffix.lower()) not in Image.SAVE:
        raise ValueError(f"{path} names no image format. End it in .png, .jpg or .webp.")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    """Where downloads, decoded data and compiled code are kept. It may be deleted at any time."""
    return Path(os.environ.get("KERASGEN_CACHE") or Path.home() / ".cache" / "kerasgen")


@contextmanager
def explained_cache_errors(variable: str = "KERASGEN_CACHE") -> Iterator[None]:
    """Say which environment `variable` moves a cache that turns out to be read-only or full."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise OSError(
            f"Cannot write to the cache ({error}). Set {variable} to a writable folder with room."
        ) from None
