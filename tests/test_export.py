from pathlib import Path

import keras
import numpy as np
import pytest
import tiny

from kerasgen import zoo

FIXTURES = Path(__file__).parent / "fixtures"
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
    results = serve(
        model, tmp_path, [*calls, calls[0], ("serving_default", {"mel": mels[0], "seed": 8})]
    )
    for i in range(3):
        tiny.assert_same_samples(model, results[f"{i} audio"], model.vocode(mels[i], seed=7))
    assert results["3 audio"].shape == (1, 0)
    np.testing.assert_array_equal(results["4 audio"], results["0 audio"])
    assert tiny.decibels(results["5 audio"], results["0 audio"]) < 3


@pytest.mark.tensorflow
def test_the_papers_vocoder_exports_with_its_settings(tmp_path):
    model, mel = tiny.scramble(tiny.CASES["diffwave_base"](), 0.1), tiny.RECIPE(tiny.WAVES[0])[None]
    results = serve(model, tmp_path, [("serving_default", {"mel": mel, "seed": 0})], steps=4)
    tiny.assert_same_samples(model, results["0 audio"], model.vocode(mel, steps=4, seed=0))


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ddpm", {"sampler": "ddpm", "steps": 5}),
        ("pixelcnn", {"temperature": 0.8}),
        ("pixelrnn", {}),
        ("multiscale", {}),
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
    if name == "vqvae":
        calls += [
            ("encode", {"images": tiny.IMAGES}),
            ("decode", {"codes": model.encode(tiny.IMAGES)}),
        ]
    results = serve(model, tmp_path, calls, **settings)
    for i, request in enumerate(requests):
        tiny.assert_same_samples(model, results[f"{i} images"], model.sample(**request, **settings))
    assert not np.array_equal(results["0 images"][0], results["1 images"][0])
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
