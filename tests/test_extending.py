"""Users' own classes and functions go through everything, with no edit to the package."""

import json
import math
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny

import kerasgen
from kerasgen import metrics, zoo
from kerasgen.diffusion import process, samplers
from kerasgen.zoo.weights import weights_of

once = pytest.mark.once
register = keras.saving.register_keras_serializable("tests")


@register
class DoubledLoss(kerasgen.DDPM):
    def __init__(self, image_shape, factor=2, **kwargs):
        super().__init__(image_shape, **kwargs)
        self.factor = factor

    def objective(self, batch, key, training):
        return {
            name: self.factor * x for name, x in super().objective(batch, key, training).items()
        }


@register
class SignDescent(keras.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        super().update_step(keras.ops.sign(gradient), variable, learning_rate)


@register
def half_noisy(t, alpha_bar):
    return samplers.ddim(t, alpha_bar, eta=0.5)


@once
def test_a_subclass_optimiser_sampler_and_decay_go_through_a_run_and_its_preset(tmp_path):
    options = {
        "factor": 3,
        "sampler": half_noisy,
        "average_decay": 0,
        "widths": (8,),
        "timesteps": 9,
    }
    for steps in (1, 2):
        optimizer = SignDescent(0.125)
        model = kerasgen.train(
            DoubledLoss, tiny.IMAGES, tmp_path, steps=steps, optimizer=optimizer, **options
        )
    loaded = DoubledLoss.from_preset(tmp_path / "preset")
    assert (loaded.factor, loaded.average_decay, model.step_count) == (3, 0, 2)
    assert set(np.abs(weights_of(loaded)["network-head/bias"])) <= {0, 0.25}
    expected = model.sample(2, sampler="ddim", eta=0.5, steps=9, seed=0)
    np.testing.assert_array_equal(loaded.sample(2, seed=0), expected)
    assert metrics.evaluate(loaded, tiny.IMAGES) == metrics.evaluate(model, tiny.IMAGES)


@once
def test_a_preset_imports_nothing_and_an_unregistered_class_is_not_saved(tmp_path):
    zoo.save(DoubledLoss(tiny.SHAPE, widths=(8,)), tmp_path / "a", sample=False)
    path = tmp_path / "a/preset.json"
    for name in ("this>Zen", "tests>SignDescent"):
        path.write_text(json.dumps({**json.loads(path.read_text()), "family": name}))
        with pytest.raises(ValueError, match="no registered family"):
            zoo.load(path.parent)
    with pytest.raises(ValueError, match="could not be loaded again"):
        zoo.save(type("Unknown", (kerasgen.DDPM,), {})(tiny.SHAPE, widths=(8,)), tmp_path / "b")


@once
def test_eta_leads_from_ddim_to_ancestral_sampling():
    model = tiny.scramble(tiny.CASES["ddpm"](clip=False), 0.02)
    for eta, sampler in ((0, "ddim"), (1, "ddpm")):
        pair = (model.sample(seed=0, steps=5, **x) for x in ({"eta": eta}, {"sampler": sampler}))
        np.testing.assert_allclose(*pair, atol=1)
    with pytest.raises(ValueError, match="Only"):
        model.sample(sampler="dpm++", eta=0.5)


@once
def test_a_new_parameterisation_is_one_entry(monkeypatch):
    monkeypatch.setitem(process.PREDICTIONS, "flow", lambda level: (-1.0, 1.0))
    model = kerasgen.DDPM((4, 4, 1), prediction="flow", widths=(8,), timesteps=20)
    model.compile(keras.optimizers.Adam(0.02))
    model.fit(np.full((16, 4, 4, 1), 200), steps_per_epoch=300, verbose=0)
    assert np.abs(model.sample(4, seed=0) - 200.0).mean() < 12


def test_the_manuals_family_trains_scores_saves_and_exports(tmp_path):
    assert len(Path(tiny.vae.__file__).read_text().splitlines()) < 100
    shades = np.uint8([40, 220]).repeat(32 * 16).reshape(64, 4, 4, 1)
    kerasgen.train(
        "vae", shades, tmp_path / "run", width=16, latents=2, steps=300, learning_rate=0.02
    )
    model = zoo.load(tmp_path / "run/preset")
    assert 0.3 < np.mean(model.sample(200, seed=0) > 130) < 0.7
    scores = metrics.evaluate(model, shades)
    assert scores["squared error"] < 0.02 and "PSNR" not in scores
    if keras.backend.backend() != "torch":  # JAX's export shows that the other process finds it.
        assert (model.export(tmp_path / "export")[0] / "saved_model.pb").exists()


@once
@pytest.mark.parametrize("name", ["ddpm", "vqvae", "diffwave_fast", "vae"])
def test_the_summary_shows_the_parts_and_counts_each_weight_once(name):
    model, printed = tiny.CASES[name](), []
    model.summary(print_fn=printed.append)
    counts = [int(n.replace(",", "")) for n in re.findall(r"(?m)^  .* ([\d,]+)$", printed[0])]
    stored = sum(math.prod(x.shape) for key, x in weights_of(model).items() if key != "prior_state")
    assert len(counts) > 1 and sum(counts) == stored == model.count_params()
    assert printed[0].endswith(f"{stored:,}")
