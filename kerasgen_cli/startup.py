"""Imports the package late and quietly, so that `--help` answers at once."""

import atexit
import contextlib
import functools
import gc
import importlib.util
import os
import platform
import runpy
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any


@functools.cache
def import_kerasgen() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The imports make a million lasting objects, which every collection would look through.
    gc.disable()
    try:
        with _native_stderr_hidden():
            import kerasgen
    finally:
        gc.freeze()
        gc.enable()
    if "triton" in sys.modules:  # PyTorch's compiler would list its frozen objects as leaks.
        atexit.register(gc.unfreeze)
    return kerasgen


@functools.cache
def standalone(module: str) -> Any:
    """One file of the package, without the rest, which would import a backend."""
    package: Any = importlib.util.find_spec("kerasgen")
    file = Path(package.origin).parent / f"{module}.py"
    return SimpleNamespace(**runpy.run_path(str(file)))


def keep_compiled_code() -> None:
    """Machine code suits one processor and one release, and a home folder may serve many."""
    kerasgen = import_kerasgen()
    backend = kerasgen.backend.NAME
    release = getattr(sys.modules.get(backend), "__version__", "")
    folder = kerasgen.files.cache_folder() / "compiled" / f"{platform.node()}-{backend}-{release}"
    with contextlib.suppress(OSError):  # Without a cache it is only slower.
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            kerasgen.backend.keep_compiled_code(folder)


@contextlib.contextmanager
def _native_stderr_hidden() -> Iterator[None]:
    """TensorFlow writes its first lines from C++, before it reads any setting."""
    real = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real, 2)
            os.close(real)
