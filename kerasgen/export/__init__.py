"""Exports a model's whole generation loop, as a SavedModel or as ONNX.

PyTorch cannot export a loop and JAX cannot trace a run-time count, so on those backends the model
is saved and then exported by a TensorFlow process.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import backend
from kerasgen.checks import require_choice, require_extra
from kerasgen.export import trials
from kerasgen.files import PathLike, require_new_folder, scratch_folder
from kerasgen.models.pixel_model import PixelModel
from kerasgen.models.vqvae import VQVAE

FORMATS = ("tf_saved_model", "onnx")
_OTHER_FORMATS = (".tflite", ".keras", ".h5", ".pt", ".pt2", ".pb", ".mlmodel", ".mlpackage")


def export(
    model: Any, path: PathLike, format: str = "tf_saved_model", **settings: Any
) -> list[Path]:
    """Write an export, check it against `model`, and return its paths. See docs/export.md.

    `settings` are those of `vocode` or `sample`, such as `steps`, and are fixed in the export.
    """
    require_choice("format", format, FORMATS)
    for name in settings:
        require_choice("setting", name, model.settings)
    targets = _targets(model, Path(path).resolve(), format)
    if format == "onnx":
        require_extra("onnx", "tf2onnx", "onnxruntime")
    expected = trials.run_live(model, settings, coder_only="encode" in targets)
    if backend.NAME == "tensorflow":
        from kerasgen.export.writing import write

        write(model, format, targets, settings, expected)
    else:
        _write_in_subprocess(
            model, {"format": format, "targets": targets, "settings": settings}, expected
        )
    return list(targets.values())


def _targets(model: Any, path: Path, format: str) -> dict[str, Path]:
    """Where each graph goes. A SavedModel holds all, and an ONNX file one."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"{path.name} names a format that is not exported. Give a folder's name for a "
            "SavedModel, or end it in .onnx for ONNX."
        )
    if format == "tf_saved_model":
        if path.suffix.lower() == ".onnx":
            raise ValueError(f'{path.name} would be a SavedModel folder. Pass `format="onnx"`.')
        require_new_folder(path)
        return {trials.MAIN: path}
    if isinstance(model, PixelModel):
        raise ValueError("A pixel model's cached loop has no ONNX form. Export a SavedModel.")
    targets = {trials.MAIN: path}
    if isinstance(model, VQVAE):
        targets = {name: path.with_stem(f"{path.stem}_{name}") for name in ("encode", "decode")}
    for target in filter(Path.exists, targets.values()):
        raise FileExistsError(f"{target} already exists. Remove it or choose another name.")
    return targets


def _write_in_subprocess(model: Any, job: dict[str, Any], expected: dict[str, Any]) -> None:
    with scratch_folder() as folder:
        model.save(Path(folder, "model.keras"))
        np.savez(Path(folder, "expected.npz"), **expected)
        text = json.dumps(job, default=lambda x: str(x) if isinstance(x, Path) else x.tolist())
        Path(folder, "job.json").write_text(text)
        process = subprocess.run(
            [sys.executable, "-P", "-m", "kerasgen.export.writing", folder],
            env={**os.environ, "KERAS_BACKEND": "tensorflow"},
            capture_output=True,
            text=True,
        )
    if process.returncode:
        raise RuntimeError(f"The TensorFlow process that exports failed:\n{process.stderr[-2000:]}")
