"""Exports a model's whole generation loop, as a SavedModel, as ONNX or for LiteRT.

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
from kerasgen.backend.compiling import switched
from kerasgen.checks import require_choice, require_extra
from kerasgen.export.endpoints import FORMATS, LITERT, MAIN, ONNX, SAVED_MODEL, in_format
from kerasgen.files import PathLike, require_new_folder, scratch_folder

if TYPE_CHECKING:
    from kerasgen.models.base import GenerativeModel

_SUFFIXES = {".onnx": ONNX, ".tflite": LITERT}
_PACKAGES = {ONNX: ("tf2onnx", "onnxruntime"), LITERT: ("ai_edge_litert",)}
_OTHER_FORMATS = (".keras", ".h5", ".pt", ".pt2", ".pb", ".mlmodel", ".mlpackage")


def export(
    model: "GenerativeModel", path: PathLike, format: str | None = None, **settings: Any
) -> list[Path]:
    """Write an export, check it against `model`, and return its paths. See docs/export.md.

    By default the `format` is "onnx" for a name that ends in .onnx, "litert" for .tflite, and
    otherwise "tf_saved_model". `settings` are those of `vocode` or `sample`, such as `steps`, and
    are fixed in the export.
    """
    path = Path(path).resolve()
    format = _format_of(path, format)
    for name in settings:
        require_choice("setting", name, model.settings)
    require_extra(format, *_PACKAGES.get(format, ()))
    endpoints = in_format(model, format, settings)
    targets = _targets(list(endpoints), path, format)
    live: dict[str, np.ndarray] = {}
    for name, endpoint in endpoints.items():
        inputs = {f"{name}.{k}": np.asarray(x.trial(), x.dtype) for k, x in endpoint.inputs.items()}
        # A SavedModel holds the live model's compiled functions, so only there does XLA pay.
        with switched(backend.brief, format != SAVED_MODEL):
            live |= {name: endpoint.live(*inputs.values()), **inputs}
    job: dict[str, Any] = {"format": format, "targets": targets, "settings": settings}
    if backend.NAME == "tensorflow":
        from kerasgen.export.writing import write

        write(model, **job, live=live)
    else:
        _write_in_subprocess(model, job, live)
    return list(targets.values())


def _format_of(path: Path, asked: str | None) -> str:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(
            f"{path.name} names a format that is not exported. Give a folder's name for a "
            "SavedModel, or end it in .onnx for ONNX or .tflite for LiteRT."
        )
    format = require_choice("format", asked or _SUFFIXES.get(suffix, SAVED_MODEL), FORMATS)
    if format != _SUFFIXES.get(suffix, format):
        raise ValueError(f"{path.name} is no name for {format!r}. Drop `format`, or rename it.")
    return format


def _targets(endpoints: list[str], path: Path, format: str) -> dict[str, Path]:
    """The files to write. ONNX has one for each endpoint, and the others one for all."""
    if format == SAVED_MODEL:
        require_new_folder(path)
        return {MAIN: path}
    if not endpoints:
        raise ValueError(f"This model's loop has no {format!r} form. Export a SavedModel.")
    names = endpoints if format == ONNX else [MAIN]
    targets = {x: path if x == MAIN else path.with_stem(f"{path.stem}_{x}") for x in names}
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
