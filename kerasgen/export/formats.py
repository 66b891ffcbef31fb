"""Each format's writer. It returns what runs each endpoint from the file that it wrote."""

import functools
import gc
import logging
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kerasgen.backend.compiling import portable_graphs
from kerasgen.export import graphs
from kerasgen.export.endpoints import LITERT, MAIN, ONNX, SAVED_MODEL, Call, Endpoint
from kerasgen.files import scratch_folder

_OPSET = 18  # The first with bitwise operations, which the noise needs.


def _write_saved_model(model: Any, endpoints: dict[str, Endpoint], path: Path) -> dict[str, Call]:
    _save(endpoints, [weight.value for weight in model.generation_weights()], path)
    loaded = tf.saved_model.load(str(path))

    def call(name: str, **inputs: np.ndarray) -> Any:
        return loaded.signatures[name](**tf.nest.map_structure(tf.constant, inputs))

    return {name: functools.partial(call, name) for name in endpoints}


def _write_onnx(model: Any, endpoints: dict[str, Endpoint], path: Path) -> dict[str, Call]:
    import onnx
    import onnxruntime

    ((name, endpoint),) = endpoints.items()
    with portable_graphs():
        function = graphs.function_of(endpoint).get_concrete_function()
    options = onnxruntime.SessionOptions()
    # The basic level folds constants and leaves standard operations, which any runtime takes.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(_as_onnx(function), options)
    folded = onnx.load_from_string(path.read_bytes())
    del folded.opset_import[:]  # onnxruntime lists its own sets of operations too, though unused.
    folded.opset_import.add(domain="", version=_OPSET)
    path.write_bytes(folded.SerializeToString())
    return {name: onnx_call(path)}


def onnx_call(path: Path) -> Call:
    """What runs an ONNX file, with its inputs and outputs by name."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes())
    outputs = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(outputs, session.run(None, inputs), strict=True))


def _as_onnx(function: Any) -> bytes:
    """`tf2onnx.convert.from_function` without the optimisers, which take most of its time."""
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)  # It warns of each loop counter's shape.
    inputs, outputs = ([x.name for x in each] for each in (function.inputs, function.outputs))
    names = tf2onnx.convert.tensor_names_from_structed(function, inputs, outputs)
    gc.collect()  # Earlier graphs hold copies of the weights, in cycles.
    with tf.device("/cpu:0"):
        frozen = tf2onnx.tf_loader.from_function(function, inputs, outputs)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(frozen, name="")
            converted = tf2onnx.tfonnx.process_tf_graph(
                graph,
                opset=_OPSET,
                input_names=inputs,
                output_names=outputs,
                tensors_to_rename=names,
            )
    needed = {
        "remove_identity": tf2onnx.optimizer.IdentityOptimizer,  # Or loops are invalid.
        "merge_duplication": tf2onnx.optimizer.MergeDuplicatedNodesOptimizer,
    }
    converted = tf2onnx.optimizer.optimize_graph(converted, False, needed)
    return converted.make_model("kerasgen").SerializeToString()


def _write_litert(model: Any, endpoints: dict[str, Endpoint], path: Path) -> dict[str, Call]:
    from ai_edge_litert.interpreter import Interpreter

    with portable_graphs(), scratch_folder() as folder:
        _save(endpoints, [], folder)
        content = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
    path.write_bytes(content)
    interpreter = Interpreter(model_content=content)
    return {name: interpreter.get_signature_runner(name) for name in endpoints}


def _save(endpoints: dict[str, Endpoint], weights: list[Any], path: Path) -> None:
    archive = tf.Module()
    archive.weights = weights
    signatures = {name: graphs.function_of(x) for name, x in endpoints.items()}
    for name, function in signatures.items():
        setattr(archive, "serve" if name == MAIN else name, function)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(archive, str(path), signatures, options)


WRITERS = {SAVED_MODEL: _write_saved_model, ONNX: _write_onnx, LITERT: _write_litert}
