import keras
import numpy as np
import pytest
import tiny
from keras import ops

import kerasgen
from kerasgen import plots
from kerasgen.backend import to_numpy
from kerasgen.diffusion import schedules

SPREAD = 0.2


@keras.saving.register_keras_serializable("tests")
class GaussianDenoiser(keras.layers.Layer):
    """The exact noise estimate for pixels from N(mean, SPREAD^2): -0.3, 0.3, or 0 for no label."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.means = self.add_weight((3,), lambda *_, **__: ops.array([-0.3, 0.3, 0.0]))
        self.built = True

    def call(self, inputs):
        x, t, labels = inputs
        kept = np.float32(schedules.alpha_bars(schedules.cosine(100)))
        kept = ops.take(kept, ops.cast(t, "int32"))[:, None, None, None]
        mean = ops.take(self.means, labels)[:, None, None, None]
        return ops.sqrt(1 - kept) * (x - ops.sqrt(kept) * mean) / (kept * SPREAD**2 + 1 - kept)


@pytest.fixture(scope="module")
def exact():
    options = {"prediction": "noise", "timesteps": 100, "guidance_scale": 1}
    return kerasgen.DDPM(
        (16, 16, 1), class_names=["dark", "light"], network=GaussianDenoiser(), **options
    )


def unit(images):
    return images / 127.5 - 1


@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "dpm++"])
def test_every_sampler_recovers_the_labelled_distribution(exact, sampler):
    x = unit(exact.sample(16, labels="light", sampler=sampler, steps=100, seed=0))
    assert x.mean() == pytest.approx(0.3, abs=0.015) and x.std() == pytest.approx(SPREAD, rel=0.1)


@pytest.mark.parametrize("scale", [0, 1.5])
def test_guidance_extrapolates_from_no_label(exact, scale):
    x = unit(exact.sample(16, labels=0, guidance_scale=scale, seed=0))
    assert x.mean() == pytest.approx(-0.3 * scale, abs=0.02)


def test_missing_labels_are_drawn_at_random(exact):
    assert 0.3 < np.mean(unit(exact.sample(64, seed=0)).mean(axis=(1, 2, 3)) > 0) < 0.7


def test_the_bound_is_just_above_the_entropy(exact):
    images = np.uint8(
        np.clip(np.round((np.random.normal(0.3, SPREAD, (16, 16, 16, 1)) + 1) * 127.5), 0, 255)
    )
    wide = kerasgen.DDPM.from_config({**exact.get_config(), "variance": "large"})
    entropy = np.log2(SPREAD * 127.5 * np.sqrt(2 * np.pi * np.e))
    assert entropy - 0.05 < wide.bits_per_dim(images, 1).mean() < entropy + 0.15
    assert wide.bits_per_dim(images, 0, steps=30).mean() > entropy + 3


def test_inpainting_keeps_known_pixels_and_ignores_hidden_ones(exact):
    images, mask = np.random.randint(0, 256, (4, 16, 16, 1), np.uint8), np.tri(16, dtype=bool)
    filled = exact.inpaint(images, mask, labels=1, seed=0)
    np.testing.assert_array_equal(filled[:, ~mask], images[:, ~mask])
    assert unit(filled[:, mask]).mean() == pytest.approx(0.3, abs=0.04)
    np.testing.assert_array_equal(
        exact.inpaint(images * ~mask[..., None], mask, labels=1, seed=0), filled
    )


def test_image_to_image_changes_more_from_a_later_step(exact):
    images = exact.sample(4, labels=1, seed=0)
    changes = [
        np.abs(unit(exact.image_to_image(images, t, seed=1)) - unit(images)).mean()
        for t in (0, 10, 90)
    ]
    assert changes == sorted(changes) and changes[0] < 0.03 < 0.2 < changes[2]


def test_interpolation_and_strips_end_on_the_samples(exact):
    first, last = (exact.sample(1, seed=seed)[0].astype(int) for seed in (3, 4))
    path = exact.interpolate(3, 4, count=4)
    np.testing.assert_allclose(path[[0, -1]], [first, last], atol=1)
    np.testing.assert_allclose(
        plots.denoising_strip(exact, count=5, seed=3)[:, -16:], first, atol=1
    )
    strip = plots.noising_strip(exact, first, count=4)
    assert (
        strip.shape == (16, 70, 1)
        and np.abs(strip[:, :16] - first).mean() < 5 < 70 < strip[:, -16:].std()
    )


def test_a_network_of_your_own_trains_and_saves(tmp_path):
    x, t = keras.Input((None, None, 3)), keras.Input(())
    network = keras.Model([x, t], keras.layers.Conv2D(3, 1)(x) * t[:, None, None, None] / 1000)
    model = kerasgen.DDPM(tiny.SHAPE, network=network)
    model.compile(keras.optimizers.Adam(0.05))
    losses = model.fit(tiny.IMAGES, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "own.keras")
    np.testing.assert_array_equal(
        kerasgen.zoo.load(tmp_path / "own.keras").sample(seed=0), model.sample(seed=0)
    )


@pytest.mark.once
@pytest.mark.parametrize("shape", [(28, 28, 1), (16, 32, 3), (9, 7, 2)])
def test_any_shape_fits_and_samples(shape):
    model = kerasgen.DDPM(shape, widths=(8, 8, 8), attention_levels=(1,))
    model.compile()
    model.fit(np.random.randint(0, 256, (4, *shape)), verbose=0)
    assert model.sample(2, steps=2).shape == (2, *shape)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_keeps_the_first_noise_level(policy):
    model = kerasgen.DDPM((32, 32, 1), schedule="linear", widths=(8,), dtype=policy)
    black = np.zeros((4, 32, 32, 1), np.uint8)
    noise = (model.add_noise(black, 0, seed=0) + 1) / 0.01
    np.testing.assert_allclose(noise, model.add_noise(black, 999, seed=0), atol=0.02, rtol=0.01)


def test_fifty_steps_in_float16_stay_finite():
    model = tiny.CASES["ddpm"](dtype="mixed_float16")
    model.compile()
    assert np.isfinite(tiny.train(model, steps_per_epoch=50)["loss"]).all()
    assert to_numpy(model.network.head.kernel).any()


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": 2}, "from 0 to 1, or one of: dark, light"),
        ({"labels": 0.5}, "Unknown label"),
        ({"labels": [0, 1]}, "one label or 3"),
        ({"steps": 101}, "from 1 to 100"),
        ({"sampler": "euler"}, "'ddim'"),
        ({"noise": np.zeros((3, 1, 16, 16))}, r"\(n, 16, 16, 1\)"),
    ],
)
def test_bad_settings_name_the_fix(exact, options, message):
    with pytest.raises(ValueError, match=message):
        exact.sample(3, **options)
