"""The DDPM's architecture on patches, and the process that it learns."""

import numpy as np
import pytest
import tiny
from hypothesis import given, strategies
from keras import ops

import kerasgen
from kerasgen import noise, optimizers
from kerasgen.backend import to_numpy
from kerasgen.callbacks import Budget
from kerasgen.diffusion import process, samplers, schedules
from kerasgen.diffusion.heads import WithSketch
from kerasgen.zoo.weights import rebuilt

pytestmark = pytest.mark.once
SMALL = {"architecture": "fast", "widths": (8, 8), "head_width": 4, "middle_blocks": 2}


@given(strategies.integers(1, 999), strategies.floats(0, 0.999))
def test_a_ddim_step_is_the_euler_step_of_the_straight_path(first, way):
    kept = schedules.alpha_bars(schedules.straight())
    scale = np.sqrt(kept) + np.sqrt(1 - kept)
    share, t = np.sqrt(1 - kept) / scale, np.array([first, int(first * way)])
    x, estimate = 0.7, -0.2
    moved = samplers.advance(samplers.ddim(t, kept[t]).at(0), x * scale[first], estimate, 0)
    velocity = (x - estimate) / share[first]
    assert moved / scale[t[1]] == pytest.approx(x + np.diff(share[t])[0] * velocity, abs=1e-5)
    assert np.median(share) == pytest.approx(0.668, abs=0.005)


@pytest.mark.parametrize("prediction", process.PREDICTIONS)
def test_the_loss_on_velocity_is_the_same_whatever_is_predicted(prediction):
    """Each network is wrong by the same amount about the clean image."""
    betas, key = np.array([0.1, 0.3, 0.6]), noise.key_for_step(0, 0, 8)
    clean, epsilon = (noise.normal(key, stream, (5,)) for stream in (1, 2))

    def error(prediction, loss_on):
        diffusion = process.Process(betas, prediction, loss_on)

        def denoise(noisy, t):
            level = diffusion.level(t, 2)
            implied = process.estimate_noise("clean", clean + 0.1, noisy, level)
            return process.target(prediction, clean + 0.1, implied, level)

        return to_numpy(ops.abs(diffusion.denoising_error(denoise, clean, epsilon, key)))

    np.testing.assert_allclose(
        error(prediction, "velocity"), error("velocity", "output"), atol=1e-5
    )


def test_the_sketch_guides_only_at_noisy_levels_and_edges_weigh_more_than_a_shift():
    heads, output = WithSketch(3.0), ops.array([[[1.0]], [[0.5]]])
    for noise_level, expected in ((0.8, 2.0), (0.3, 1.0)):
        level = process.Level(ops.array((1 - noise_level**2) ** 0.5), ops.array(noise_level))
        assert to_numpy(heads.for_sampling(output, level)).item() == expected
    flat = np.ones((2, 1, 4, 4, 1), np.float32)
    checks = flat * np.float32(-1) ** np.indices((4, 4, 1)).sum(0, dtype=np.float32)
    assert [to_numpy(heads.loss(ops.array(x))).item() for x in (flat, checks)] == [1.5, 1.5 * 17]


@given(strategies.integers(16, 40), strategies.integers(16, 40), strategies.integers(0, 99))
def test_rough_muon_keeps_the_directions_and_evens_their_sizes(rows, columns, seed):
    gradient = np.random.default_rng(seed).standard_normal((rows, 2 * columns + 80), np.float32)
    update = to_numpy(optimizers._orthogonalise(ops.array(gradient), rough=True))
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    assert np.vdot(update, left @ right) > 0.95 * np.linalg.norm(update) * rows**0.5


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((64, 64, 4), {}, ("fast", 16, 3)),
        ((64, 64, 2), {"value_range": "auto"}, ("fast", 16, 1)),
        ((32, 32, 2), {"value_range": "auto"}, ("unet", 32, 1)),
        ((16, 16, 1), {}, ("unet", 32, 1)),
        ((256, 256, 3), {"widths": (8,)}, ("unet", 2, 1)),
        ((32, 32, 3), {"attention_levels": ()}, ("unet", 32, 1)),
        ((32, 32, 3), {"prediction": "noise"}, ("unet", 32, 1)),
    ],
)
def test_defaults_follow_the_data_and_the_u_nets_arguments_still_get_it(shape, options, expected):
    model = kerasgen.DDPM(shape, **options)
    assert (model.architecture, model.default_batch_size, model.self_guidance) == expected


def test_a_config_from_before_the_sketch_keeps_its_one_head_and_its_schedule():
    config = kerasgen.DDPM(tiny.SHAPE, **SMALL | {"head_width": None}).get_config()
    later = ("sketch", "smoothing", "doubling_norm", "top_frequency", "self_guidance")
    model = kerasgen.DDPM.from_config({k: v for k, v in config.items() if k not in later})
    assert (model.head_width, model.sketch, model.self_guidance) == (None, False, 1)
    np.testing.assert_array_equal(model.betas, schedules.straight(centre=1))


def test_it_learns_where_each_class_puts_its_square():
    pictures, labels = np.zeros((64, 8, 8, 1), np.uint8), np.arange(64) % 2
    pictures[0::2, :4, :4] = pictures[1::2, 4:, 4:] = 255
    model = kerasgen.DDPM((8, 8, 1), 2, **SMALL | {"widths": (16, 16), "patch": 2})
    model.compile()
    model.fit(pictures, labels, 16, epochs=99, callbacks=[Budget(0.01, 150)], verbose=0)
    made = model.sample(8, labels=labels[:8], seed=0)
    assert np.abs(made.astype(int) - pictures[:8]).mean() < 20


@pytest.mark.parametrize("case", ["ddpm_given", "ddpm_signals", "ddpm_upsampling"])
def test_every_task_trains_and_samples(case):
    model = tiny.scramble(tiny.CASES[case](**SMALL), 0.1)
    before = [weight.numpy().copy() for weight in model.trainable_weights]
    model.compile("adam")
    tiny.train(model)
    assert all((a != b.numpy()).any() for a, b in zip(before, model.trainable_weights, strict=True))
    assert len(np.unique(tiny.generate(model), axis=0)) == 3


def test_inpainting_keeps_the_known_pixels_and_the_weights_suit_another_size():
    model = rebuilt(tiny.scramble(tiny.CASES["ddpm_fast"]()), {"image_shape": (9, 13, 3)})
    pictures, mask = model.sample(2, seed=0), np.arange(9 * 13).reshape(9, 13) > 50
    made = model.inpaint(pictures, mask, seed=1, repeats=1)
    np.testing.assert_array_equal(made[:, ~mask], pictures[:, ~mask])
    assert (made[:, mask] != pictures[:, mask]).any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"architecture": "quick"}, "fast"),
        ({"norm_groups": 4}, "norm_groups"),
        ({"architecture": "unet", "self_guidance": 2}, "sketch"),
        ({"head_width": 3}, "divide"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        kerasgen.DDPM(tiny.SHAPE, **SMALL | options)
