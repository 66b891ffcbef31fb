"""Exported streams beside the live one. The manual's code exports the preset to every format."""

import itertools

import numpy as np
import onnxruntime
import pytest
import tiny
from ai_edge_litert.interpreter import Interpreter

from kerasgen import zoo
from kerasgen.models.diffwave.stream_step import StreamStep

pytestmark = pytest.mark.tensorflow


def saved_model(path):
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda **inputs: loaded.signatures["stream"](**inputs)


def onnx(path):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def litert(path):
    return Interpreter(str(path)).get_signature_runner("stream")


def streamed(call, step, mel, sizes):
    """Unused rows hold nonsense, which must not matter."""
    state, pieces = np.zeros_like(step.first_state), []
    for size in itertools.cycle(sizes):
        chunk, mel = mel[:size], mel[size:]
        padded = np.pad(chunk, ((0, step.chunk_frames - len(chunk)), (0, 0)), constant_values=9)
        frames, seed = (np.array(x, np.int32) for x in (len(chunk), 3))
        made = call(mel=padded, frames=frames, seed=seed, state=state)
        state = made["next_state"]
        pieces.append(np.asarray(made["audio"])[: int(made["samples"])])
        if made["done"]:
            return np.concatenate(pieces)


def assert_streams_as_the_live_model(model, call, mel, **settings):
    step = StreamStep(model.task, settings)
    for frames, sizes in ((len(mel), [16]), (len(mel), [1, 16, 5, 11]), (32, [16]), (2, [16])):
        expected = np.concatenate(list(model.stream([mel[:frames]], seed=3, **settings)))
        made = streamed(call, step, mel[:frames], sizes)
        assert made.shape == expected.shape and tiny.decibels(made, expected) > 30
        # A fault at a seam is brief, so no single sample may stand out either.
        assert np.abs(made - expected).max() < 0.03 * np.abs(expected).max()
    assert not len(streamed(call, step, mel[:0], [16]))


SLOW = pytest.mark.slow_on_tensorflow
FORMATS = [("v.tflite", litert), pytest.param("v.onnx", onnx, marks=SLOW)]
FORMATS += [pytest.param("saved", saved_model, marks=SLOW)]


@pytest.mark.parametrize(("name", "opened"), FORMATS)
def test_chunks_of_any_sizes_give_the_live_stream(tmp_path, name, opened):
    model = tiny.preset("diffwave_ljspeech")
    mel = np.load(zoo.folder("diffwave_ljspeech") / "demo_mel.npy").astype(np.float32)[20:110]
    assert_streams_as_the_live_model(model, opened(model.export(tmp_path / name)[-1]), mel)


@SLOW
@pytest.mark.parametrize(("name", "opened"), FORMATS)
@pytest.mark.parametrize("case", ["diffwave_base", "diffwave_fast"])
def test_other_vocoders_stream_with_several_steps(tmp_path, case, name, opened):
    model = tiny.scramble(tiny.CASES[case](), 0.05)
    call = opened(model.export(tmp_path / name, steps=3)[-1])
    assert_streams_as_the_live_model(model, call, model.mel(tiny.WAVES.ravel())[:50], steps=3)
