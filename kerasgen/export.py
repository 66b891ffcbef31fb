"""Exports a model's whole generation loop as a SavedModel, which needs only TensorFlow.

PyTorch cannot export a loop and JAX cannot trace a run-time count, so on those backends the model
is saved and then exported by this module in a TensorFlow process.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras

from kerasgen import backend
from kerasgen.checks import require_choice
from kerasgen.files import PathLike, atomic, require_new_folder
from kerasgen.models.base import GenerativeModel


def export(
    model: GenerativeModel, path: PathLike, format: str = "tf_saved_model", **settings: Any
) -> None:
    """Write a SavedModel to the new folder `path`. docs/export.md lists its signatures.

    `settings` are those of `vocode` or `sample`, such as `steps`, and are fixed in the export.
    """
    require_choice("format", format, ("tf_saved_model",))
    for name in settings:
        require_choice("setting", name, model.settings)
    require_new_folder(path)
    if backend.NAME == "tensorflow":
        from kerasgen.saved_model import write

        with atomic(path) as scratch:
            write(model, scratch, settings)
        return
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "model.keras")
        model.save(saved)
        arguments = [
            saved,
            Path(path).resolve(),
            json.dumps(settings, default=lambda x: x.tolist()),
        ]
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__, *map(str, arguments)],
            env={**os.environ, "KERAS_BACKEND": "tensorflow"},
            capture_output=True,
            text=True,
        )
    if process.returncode:
        raise RuntimeError(f"The TensorFlow process that exports failed:\n{process.stderr[-2000:]}")


if __name__ == "__main__":
    export(
        keras.saving.load_model(sys.argv[1], compile=False), sys.argv[2], **json.loads(sys.argv[3])
    )
