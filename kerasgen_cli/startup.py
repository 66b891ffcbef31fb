"""Imports the package late and quietly, so that `--help` answers at once."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


def import_kerasgen() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _native_stderr_hidden():
        import kerasgen
    return kerasgen


@contextmanager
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
