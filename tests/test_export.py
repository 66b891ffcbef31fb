import dataclasses
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tiny
from ai_edge_litert.interpreter import Interpreter
from onnx import load as load_onnx
from onnx.checker import check_model

from kerasgen import zoo

FIXTURES = Path(__file__).parent / "fixtures"
GIVEN = ["ddpm_given", "ddpm_signals", "ddpm_upsampling"]
SERVE = """
import sys
import numpy as np
import tensorflow as tf
sys.modules["kerasgen"] = None
model = tf.saved_model.load(sys.argv[1] + "/export")
calls = np.load(sys.argv[1] + "/calls.npy", allow_pickle=True)
results = {}
for i, (name, inputs) in enumerate(calls):
    outputs = model.signatures[name](**{k: tf.constant(v) for k, v in inputs.items()})
    results.update({f"{i} {k}": v for k, v in outputs.items()})
np.savez(sys.argv[1] + "/results.npz", **results)
"""


def serve(model, folder, calls, **settings):
    """Export, and run the calls in a process that has TensorFlow but not kerasgen."""
    model.export(folder / "export", **settings)
    np.save(folder / "calls.npy", np.array(calls, object))
    tiny.run_python(SERVE, folder)
    return np.load(folder / "results.npz")


@pytest.mark.tensorflow
def test_the_vocoder_exports_for_any_batch_and_length(tmp_path):
    model, mel = (
        tiny.preset("diffwave_ljspeech"),
        np.load(zoo.folder("diffwave_ljspeech") / "demo_mel.npy"),
    )
    mels = [
        np.float32(m)
        for m in (mel[None], np.stack([mel[40:90]] * 3), mel[None, 30:31], mel[None, :0])
    ]
    calls = [("serving_default", {"mel": m, "seed": 7}) for m in mels]
    calls += [calls[0], ("serving_default", {"mel": mels[0], "seed": 8})]
    waves = (tiny.WAVES, tiny.WAVES[:1, :100])
    results = serve(model, tmp_path, calls + [("mel", {"audio": wave}) for wave in waves])
    for i, wave in enumerate(waves, len(calls)):
        np.testing.assert_allclose(results[f"{i} mel"], model.mel(wave), atol=2e-3)
    for i in range(3):
        tiny.assert_same_samples(model, results[f"{i} audio"], model.vocode(mels[i], seed=7))
    assert results["3 audio"].shape == (1, 0)
    np.testing.assert_array_equal(results["4 audio"], results["0 audio"])
    assert tiny.decibels(results["5 audio"], results["0 audio"]) < 3


@pytest.mark.tensorflow
@pytest.mark.slow_on_tensorflow
def test_a_vocoder_exports_at_its_quality_and_with_shifted_frames(tmp_path):
    recipe = dataclasses.replace(tiny.RECIPE, frames="shifted")
    model = tiny.scramble(tiny.CASES["diffwave_fast"](mel_recipe=recipe), 0.05)
    mel = model.mel(tiny.WAVES[:1])
    calls = [("serving_default", {"mel": mel, "seed": 0}), ("mel", {"audio": tiny.WAVES[:1]})]
    results = serve(model, tmp_path, calls, quality="fast")
    tiny.assert_same_samples(model, results["0 audio"], model.vocode(mel, quality="fast", seed=0))
    np.testing.assert_allclose(results["1 mel"], mel, atol=2e-3)


@pytest.mark.tensorflow
def test_the_papers_vocoder_exports_with_its_settings(tmp_path):
    model, mel = tiny.scramble(tiny.CASES["diffwave_base"](), 0.1), tiny.RECIPE(tiny.WAVES[0])[None]
    results = serve(model, tmp_path, [("serving_default", {"mel": mel, "seed": 0})], steps=4)
    tiny.assert_same_samples(model, results["0 audio"], model.vocode(mel, steps=4, seed=0))


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ddpm_fast_2", {"sampler": "ddpm", "steps": 5}),
        pytest.param("latent_ddpm", {"steps": 3}, marks=pytest.mark.slow_on_tensorflow),
        pytest.param("vqvae_fsq", {}, marks=pytest.mark.slow_on_tensorflow),
        pytest.param("vqvae_residual", {}, marks=pytest.mark.slow_on_tensorflow),
        ("diffwave_labels", {"steps": 4}),
        ("pixelcnn", {"temperature": 0.8}),
        pytest.param("pixelrnn", {}, marks=pytest.mark.slow_on_tensorflow),
        pytest.param("multiscale", {}, marks=pytest.mark.slow_on_tensorflow),
        ("vqvae", {}),
    ],
)
def test_generators_export_for_any_count(tmp_path, name, settings):
    model = keras.saving.load_model(FIXTURES / f"{name}.keras")
    requests = [
        {"count": count, "seed": seed} for count, seed in ((1, 0), (model.batch_sizes[-1] + 3, 1))
    ]
    if model.num_classes:
        requests = [{**r, "labels": np.arange(r["count"], dtype=np.int32) % 3} for r in requests]
    calls = [("serving_default", request) for request in requests]
    if name.startswith("vqvae"):
        calls += [
            ("encode", {"images": tiny.IMAGES}),
            ("decode", {"codes": model.encode(tiny.IMAGES)}),
        ]
    if name == "pixelcnn":
        calls += [("log_prob", {"images": tiny.IMAGES, "labels": np.int32(tiny.LABELS)})]
    results = serve(model, tmp_path, calls, **settings)
    if name == "pixelcnn":
        expected = model.log_prob(tiny.IMAGES, tiny.LABELS)
        np.testing.assert_allclose(results["2 log_prob"], expected, rtol=1e-5)
    for i, request in enumerate(requests):
        tiny.assert_same_samples(
            model, results[f"{i} {model.space.kind}"], model.sample(**request, **settings)
        )
    assert not np.array_equal(*(results[f"{i} {model.space.kind}"][0] for i in (0, 1)))
    if name == "vqvae":
        np.testing.assert_array_equal(results["2 codes"], model.encode(tiny.IMAGES))
        np.testing.assert_allclose(results["3 images"], model.reconstruct(tiny.IMAGES), atol=1)


def test_export_refuses_to_replace_files_and_unknown_settings(tmp_path):
    model = tiny.CASES["pixelcnn"]()
    with pytest.raises(ValueError, match="'temperature'"):
        model.export(tmp_path, steps=3)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        model.export(tmp_path)


def onnx(path):
    check_model(stored := load_onnx(path))
    assert [(each.domain, each.version) for each in stored.opset_import] == [("", 18)]
    session = onnxruntime.InferenceSession(path)
    return lambda **inputs: session.run(
        None,
        {k: np.asarray(v, v.dtype if hasattr(v, "dtype") else np.int32) for k, v in inputs.items()},
    )[0]


@pytest.mark.tensorflow
@pytest.mark.slow_on_tensorflow  # The manual's code exports the preset.
def test_the_vocoder_exports_to_onnx_for_any_batch_and_length(tmp_path):
    model = zoo.load(FIXTURES / "diffwave_fast")
    run, analyse, _ = map(onnx, model.export(tmp_path / "vocoder.onnx"))
    for waves in (tiny.WAVES, tiny.WAVES[:1, :100]):
        np.testing.assert_allclose(analyse(audio=waves), model.mel(waves), atol=2e-3)
    for mel in (model.mel(tiny.WAVES[:2]), model.mel(tiny.WAVES.reshape(1, -1))):
        tiny.assert_same_samples(model, run(mel=mel, seed=3), model.vocode(mel, seed=3))


@pytest.mark.once
def test_the_ddpm_sampler_exports_to_onnx_from_another_backend(tmp_path):
    model = zoo.load(FIXTURES / "ddpm")
    run = onnx(*model.export(tmp_path / "ddpm.onnx", "onnx", sampler="ddpm", steps=4))
    for count in (1, 5):
        expected = model.sample(count, labels=2, seed=count, sampler="ddpm", steps=4)
        tiny.assert_same_samples(model, run(count=count, seed=count, labels=[2]), expected)


@pytest.mark.tensorflow
@pytest.mark.slow_to_compile("ddpm_given", "ddpm_upsampling")
@pytest.mark.parametrize("name", GIVEN)
def test_a_condition_is_an_input_of_both_exports(tmp_path, name):
    import tensorflow as tf

    model = zoo.load(FIXTURES / name)
    inputs = {"condition": tiny.conditions(model)[:3].astype(model.condition.space.dtype)}
    inputs |= {"labels": np.int32([2, 0, 1])} if model.num_classes else {}
    expected = model.sample(**inputs, seed=5, steps=2)
    saved = tf.saved_model.load(*model.export(tmp_path / "saved", steps=2))
    made = saved.signatures["serving_default"](count=3, seed=5, **inputs)[model.space.kind]
    tiny.assert_same_samples(model, made.numpy(), expected)
    run = onnx(*model.export(tmp_path / "model.onnx", "onnx", steps=2))
    tiny.assert_same_samples(model, run(count=3, seed=5, **inputs), expected)


@pytest.mark.tensorflow
def test_the_fast_ddpm_exports_to_onnx(tmp_path):
    model = zoo.load(FIXTURES / "ddpm_fast_2")
    made = onnx(*model.export(tmp_path / "model.onnx", "onnx", steps=3))(
        count=2, seed=1, labels=[2]
    )
    tiny.assert_same_samples(model, made, model.sample(2, labels=2, seed=1, steps=3))


@pytest.mark.tensorflow
def test_the_vqvaes_two_halves_export_to_onnx(tmp_path):
    model = zoo.load(FIXTURES / "vqvae")
    encode, decode = map(onnx, model.export(tmp_path / "vq.onnx", "onnx"))
    np.testing.assert_array_equal(encode(images=tiny.IMAGES), codes := model.encode(tiny.IMAGES))
    np.testing.assert_allclose(decode(codes=codes), model.decode(codes), atol=1)
    with pytest.raises(FileExistsError):
        model.export(tmp_path / "vq.onnx", "onnx")


def litert(path, name="serving_default"):
    run = Interpreter(str(path)).get_signature_runner(name)
    return lambda **inputs: next(iter(run(**inputs).values()))


@pytest.mark.tensorflow
@pytest.mark.slow_to_compile("ddpm_fast_2")
@pytest.mark.parametrize("name", ["ddpm_fast_2", "ddpm", "latent_ddpm", "diffwave_labels", *GIVEN])
def test_litert_holds_the_whole_sampling_loop(tmp_path, name):
    model = zoo.load(FIXTURES / name)
    inputs = {"labels": np.int32([2])} if model.num_classes else {}
    if model.condition.has_arrays:
        inputs["condition"] = tiny.conditions(model)[1:2].astype(model.condition.space.dtype)
    settings = {"steps": 3} | ({"sampler": "ddpm"} if "sampler" in model.settings else {})
    run = litert(*model.export(tmp_path / "model.tflite", **settings))
    for seed in (5, -7):
        expected = model.sample(1, seed=seed, **inputs, **settings)
        tiny.assert_same_samples(model, run(seed=np.int32(seed), **inputs), expected)


@pytest.mark.tensorflow
@pytest.mark.slow_to_compile("vqvae")
@pytest.mark.parametrize("name", ["vqvae", "vqvae_fsq", "vqvae_residual"])
def test_one_litert_file_holds_both_halves_of_a_vqvae(tmp_path, name):
    model, image = zoo.load(FIXTURES / name), tiny.IMAGES[:1]
    (path,) = model.export(tmp_path / "vq.tflite", "litert")
    np.testing.assert_array_equal(
        litert(path, "encode")(images=image), codes := model.encode(image)
    )
    np.testing.assert_allclose(litert(path, "decode")(codes=codes), model.decode(codes), atol=1)


@pytest.mark.tensorflow
def test_an_export_that_disagrees_with_the_live_model_is_not_written(tmp_path, monkeypatch):
    model = zoo.load(FIXTURES / "ddpm")
    monkeypatch.setattr(type(model), "sample", lambda *_, **__: tiny.IMAGES[:1])
    with pytest.raises(RuntimeError, match="does not give the live model's result"):
        model.export(tmp_path / "export", steps=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.once
@pytest.mark.parametrize("name", ["m.tflite", "m.PT", "m.onnx"])
def test_a_saved_model_never_takes_another_formats_name(tmp_path, name):
    with pytest.raises(ValueError, match=name):
        tiny.CASES["ddpm"]().export(tmp_path / name, "tf_saved_model")
    assert not list(tmp_path.iterdir())


@pytest.mark.tensorflow
def test_a_model_in_its_own_units_exports_floats_and_is_checked_without_tf32(tmp_path, monkeypatch):
    import tensorflow as tf

    is_on, seen = tf.config.experimental.tensor_float_32_execution_enabled, []
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "run", lambda *given: seen.append(is_on()) or run(*given)
    )
    model = zoo.load(FIXTURES / "vqvae", value_range=([250, -1, -1000], [300, 1, 2000]))
    encode, decode = map(onnx, model.export(tmp_path / "vq.onnx", "onnx"))
    assert seen == [False, False] and is_on()
    np.testing.assert_array_equal(encode(images=tiny.FIELDS), codes := model.encode(tiny.FIELDS))
    np.testing.assert_allclose(decode(codes=codes), model.decode(codes), atol=0.01)
