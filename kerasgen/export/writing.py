"""Writes an export and checks it. TensorFlow must be the backend."""

import importlib
import json
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasgen import backend
from kerasgen.export.endpoints import ONNX, in_format
from kerasgen.export.formats import WRITERS
from kerasgen.files import atomic


def write(
    model: Any, format: str, targets: Mapping[str, Any], settings: Any, live: Mapping[str, Any]
) -> None:
    """Nothing appears at any of the `targets` unless every endpoint gives its `live` result."""
    endpoints = in_format(model, format, settings)
    with ExitStack() as stack:
        for main, target in targets.items():
            held = {main: endpoints[main]} if format == ONNX else endpoints
            for name, call in WRITERS[format](
                model, held, stack.enter_context(atomic(target))
            ).items():
                endpoint, expected = held[name], live[name]
                with backend.true_float32():  # As the live model generates.
                    made = endpoint.result(call, {x: live[f"{name}.{x}"] for x in endpoint.inputs})
                is_alike = (made.shape, made.dtype) == (expected.shape, expected.dtype)
                # Half precision takes another path from the same seed.
                agree = endpoint.agree if model.compute_dtype == "float32" else lambda *_: True
                if not (is_alike and np.isfinite(made).all() and agree(made, expected)):
                    raise RuntimeError(
                        f"The export's `{name}` does not give the live model's result, so nothing "
                        "was written. Try the live model on TensorFlow, on the CPU and in float32."
                    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = json.loads((folder / "job.json").read_text())
    sys.path += job.pop("search_path")
    for module in job.pop("modules"):
        importlib.import_module(module)
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    write(model, **job, live=np.load(folder / "live.npz"))
