"""Turns an endpoint into ONNX, loops and seeded noise included. It needs the `onnx` extra."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tf2onnx

from kerasgen import backend
from kerasgen.export import endpoints

_OPSET = 18  # The first with bitwise operations, which the noise needs.


def write(model: Any, name: str, settings: dict[str, Any], path: Path) -> Callable[..., np.ndarray]:
    """Write one endpoint, and return a function that runs the file."""
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)  # It warns of each loop counter's shape.
    with backend.portable_graphs():
        function = endpoints.of(model)[name](model, settings)
        tf2onnx.convert.from_function(
            function, function.input_signature, _OPSET, output_path=str(path)
        )
    session = onnxruntime.InferenceSession(path.read_bytes())
    return lambda **inputs: session.run(None, inputs)[0]
