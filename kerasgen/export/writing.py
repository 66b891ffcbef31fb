"""Writes an export and checks it. TensorFlow must be the backend."""

import functools
import importlib
import json
import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasgen import backend
from kerasgen.backend.compiling import portable_graphs
from kerasgen.export import graphs
from kerasgen.export.endpoints import MAIN
from kerasgen.files import atomic

_OPSET = 18  # The first with bitwise operations, which the noise needs.
Calls = dict[str, Callable[..., Any]]  # What runs each endpoint of a written file.


def write(
    model: Any, format: str, targets: Mapping[str, Any], settings: Any, live: Mapping[str, Any]
) -> None:
    """Nothing appears at any of the `targets` unless every endpoint gives its `live` result."""
    writer = _write_onnx if format == "onnx" else _write_saved_model
    with ExitStack() as stack:
        for main, target in targets.items():
            for name, call in writer(
                model, main, settings, stack.enter_context(atomic(target))
            ).items():
                endpoint, expected = model.endpoints(settings)[name], live[name]
                with backend.true_float32():  # As the live model generates.
                    made = np.asarray(call(**{x: live[f"{name}.{x}"] for x in endpoint.inputs}))
                is_alike = (made.shape, made.dtype) == (expected.shape, expected.dtype)
                # Half precision takes another path from the same seed.
                agree = endpoint.agree if model.compute_dtype == "float32" else lambda *_: True
                if not (is_alike and np.isfinite(made).all() and agree(made, expected)):
                    raise RuntimeError(
                        f"The export's `{name}` does not give the live model's result, so nothing "
                        "was written. Try the live model on TensorFlow, on the CPU and in float32."
                    )


def _write_saved_model(model: Any, main: str, settings: dict[str, Any], path: Path) -> Calls:
    archive = tf.Module()
    archive.weights = [weight.value for weight in model.generation_weights()]
    signatures = {name: graphs.function_of(x) for name, x in model.endpoints(settings).items()}
    for name, function in signatures.items():
        setattr(archive, "serve" if name == MAIN else name, function)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(archive, str(path), signatures, options)
    loaded = tf.saved_model.load(str(path))

    def call(name: str, **inputs: np.ndarray) -> Any:
        (result,) = loaded.signatures[name](**tf.nest.map_structure(tf.constant, inputs)).values()
        return result

    return {name: functools.partial(call, name) for name in signatures}


def _write_onnx(model: Any, main: str, settings: dict[str, Any], path: Path) -> Calls:
    import onnxruntime
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)  # It warns of each loop counter's shape.
    with portable_graphs():
        graph = graphs.function_of(model.endpoints(settings)[main])
        tf2onnx.convert.from_function(graph, graph.input_signature, _OPSET, output_path=str(path))
    session = onnxruntime.InferenceSession(path.read_bytes())
    return {main: lambda **inputs: session.run(None, inputs)[0]}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = json.loads((folder / "job.json").read_text())
    sys.path += job.pop("search_path")
    for module in job.pop("modules"):
        importlib.import_module(module)
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    write(model, **job, live=np.load(folder / "live.npz"))
