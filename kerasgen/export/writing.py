"""Writes an export and checks it. TensorFlow must be the backend."""

import functools
import json
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasgen.backend import true_float32
from kerasgen.export import endpoints, trials
from kerasgen.files import atomic


def write(
    model: Any,
    format: str,
    targets: Mapping[str, Any],
    settings: dict[str, Any],
    live: Mapping[str, np.ndarray],
) -> None:
    """Nothing appears at any of the `targets` unless every endpoint passes its check."""
    with ExitStack() as stack:
        for name, target in targets.items():
            scratch = stack.enter_context(atomic(target))
            if format == "onnx":
                from kerasgen.export import onnx_graph

                calls = {name: onnx_graph.write(model, name, settings, scratch)}
            else:
                calls = _write_saved_model(model, settings, scratch)
            for endpoint, call in calls.items():
                with true_float32():  # As the live model generates.
                    trials.check(model, endpoint, call, live)


def _write_saved_model(model: Any, settings: dict[str, Any], path: Path) -> dict[str, Any]:
    archive = tf.Module()
    archive.weights = [average.value for _, average in model.weight_pairs().values()]
    signatures = {name: make(model, settings) for name, make in endpoints.of(model).items()}
    for name, function in signatures.items():
        setattr(archive, "serve" if name == trials.MAIN else name, function)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(archive, str(path), signatures, options)
    loaded = tf.saved_model.load(str(path))

    def call(name: str, **inputs: np.ndarray) -> Any:
        (result,) = loaded.signatures[name](**tf.nest.map_structure(tf.constant, inputs)).values()
        return result

    return {name: functools.partial(call, name) for name in signatures}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    write(
        keras.saving.load_model(folder / "model.keras", compile=False),
        **json.loads((folder / "job.json").read_text()),
        live=np.load(folder / "expected.npz"),
    )
