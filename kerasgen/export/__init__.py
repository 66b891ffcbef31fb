"""Exports a model's whole generation loop, as a SavedModel or as ONNX.

PyTorch cannot export a loop and JAX cannot trace a run-time count, so on those backends the model
is saved and then exported by a TensorFlow process.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasgen import backend
from kerasgen.backend import internals
from kerasgen.checks import require_choice, require_extra
from kerasgen.export.endpoints import MAIN
from kerasgen.files import PathLike, require_new_folder, scratch_folder

if TYPE_CHECKING:
    from kerasgen.models.base import GenerativeModel

FORMATS = ("tf_saved_model", "onnx")
_OTHER_FORMATS = (".tflite", ".keras", ".h5", ".pt", ".pt2", ".pb", ".mlmodel", ".mlpackage")


def export(
    model: "GenerativeModel", path: PathLike, format: str = "tf_saved_model", **settings: Any
) -> list[Path]:
    """Write an export, check it against `model`, and return its paths. See docs/export.md.

    `settings` are those of `vocode` or `sample`, such as `steps`, and are fixed in the export.
    """
    require_choice("format", format, FORMATS)
    for name in settings:
        require_choice("setting", name, model.settings)
    endpoints = model.endpoints(settings)
    if format == "onnx":
        require_extra("onnx", "tf2onnx", "onnxruntime")
        endpoints = {name: each for name, each in endpoints.items() if each.has_onnx_form}
    targets = _targets(list(endpoints), Path(path).resolve(), format)
    live: dict[str, np.ndarray] = {}
    for name, endpoint in endpoints.items():
        inputs = {f"{name}.{k}": np.asarray(x.trial(), x.dtype) for k, x in endpoint.inputs.items()}
        live |= {name: endpoint.live(*inputs.values()), **inputs}
    job: dict[str, Any] = {"format": format, "targets": targets, "settings": settings}
    if backend.NAME == "tensorflow":
        from kerasgen.export.writing import write

        write(model, **job, live=live)
    else:
        _write_in_subprocess(model, job, live)
    return list(targets.values())


def _targets(endpoints: list[str], path: Path, format: str) -> dict[str, Path]:
    """Where each endpoint goes. A SavedModel holds all, and an ONNX file one."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"{path.name} names a format that is not exported. Give a folder's name for a "
            "SavedModel, or end it in .onnx for ONNX."
        )
    if format == "tf_saved_model":
        if path.suffix.lower() == ".onnx":
            raise ValueError(f'{path.name} would be a SavedModel folder. Pass `format="onnx"`.')
        require_new_folder(path)
        return {MAIN: path}
    if not endpoints:
        raise ValueError("This model's loop has no ONNX form. Export a SavedModel.")
    targets = {x: path if x == MAIN else path.with_stem(f"{path.stem}_{x}") for x in endpoints}
    for target in filter(Path.exists, targets.values()):
        raise FileExistsError(f"{target} already exists. Remove it or choose another name.")
    return targets


def _write_in_subprocess(model: "GenerativeModel", job: dict[str, Any], live: Any) -> None:
    modules = {type(layer).__module__ for layer in internals.all_layers(model)}
    if "__main__" in modules:
        raise ValueError(
            "Another process exports this model, and cannot see a class of your main script. Move "
            "the class to a module, or export with TensorFlow as the backend."
        )
    own = [name for name in modules if not name.startswith(("keras.", "kerasgen."))]
    job = {**job, "modules": own, "search_path": sys.path if own else []}
    with scratch_folder() as folder:
        model.save(folder / "model.keras")
        np.savez(folder / "live.npz", **live)
        text = json.dumps(job, default=lambda x: str(x) if isinstance(x, Path) else x.tolist())
        (folder / "job.json").write_text(text)
        command = [sys.executable, "-P", "-m", "kerasgen.export.writing", str(folder)]
        environment = {**os.environ, "KERAS_BACKEND": "tensorflow"}
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"The TensorFlow process that exports failed:\n{process.stderr[-2000:]}")
