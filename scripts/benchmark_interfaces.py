"""The ways to reach a model other than a Python call: its exports and the command."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

FOLDER = tempfile.TemporaryDirectory()
FORMATS = {"export": "tf_saved_model", "onnx": "onnx", "litert": "litert"}  # By runner.


def load(name, **overrides):
    from kerasgen import zoo

    return zoo.load(name, **overrides)


def exported(model, format, **settings):
    """What opens an endpoint by name. The load time includes making and checking them all."""
    path = Path(tempfile.mkdtemp(dir=FOLDER.name), "export")
    model.export(path, format, **settings)
    if format == "onnx":
        from kerasgen.export.formats import onnx_call

        return lambda name: onnx_call(Path(f"{path}_{name}".removesuffix("_serving_default")))
    if format == "litert":
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(str(path)).get_signature_runner
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda name: loaded.signatures[name]


def each_format(case, *args, runners=FORMATS):
    """The sides of a `case` whose last argument is the format."""
    return {runner: partial(case, *args, FORMATS[runner]) for runner in runners}


def command(*arguments):
    return partial(subprocess.run, arguments, cwd=FOLDER.name, check=True)


def saved(model):
    """The name by which the command finds `model`."""
    from kerasgen import zoo

    zoo.save(model, Path(FOLDER.name, "preset"), sample=False)
    return "./preset"
