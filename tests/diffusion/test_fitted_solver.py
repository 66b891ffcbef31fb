import keras
import numpy as np
import pytest
import scipy.fft
import tiny

import kerasgen
from kerasgen import zoo
from kerasgen.diffusion import fitted_solver, samplers
from kerasgen.diffusion.reverse import ReverseStep


def test_it_follows_the_exact_path_of_gaussian_images_whose_brightness_and_colour_differ():
    shape, random = (4, 6, 3), np.random.default_rng(0)
    variances, mean = np.array([2.0, 0.1, 0.1]), np.float32(random.normal(size=shape))

    def scaled(x, gains):
        return np.float32(scipy.fft.idct(scipy.fft.dct(x, norm="ortho") * gains, norm="ortho"))

    def exact(start, kept):
        return kept**0.5 * mean + scaled(start, np.sqrt(kept * variances + 1 - kept))

    def predict_noise(x, kept):
        return scaled(x - kept**0.5 * mean, np.sqrt(1 - kept) / (kept * variances + 1 - kept))

    start, other = np.float32(random.normal(size=(2, 8, *shape)))
    fitted = fitted_solver.fit(start, [0.5], [exact(start, 0.5), exact(start, 1)], predict_noise)
    solver = fitted_solver.FittedSolver.from_config(fitted.get_config())
    state, step = solver.begin(other), samplers.ddim(np.zeros(1), np.array([0.5])).at(0)
    epsilon = keras.ops.array(predict_noise(kerasgen.backend.to_numpy(state.noisy), 0.5))
    clean, _ = ReverseStep("noise", None, solver)(
        state, kerasgen.backend.to_tensors(step), epsilon, 0
    )
    np.testing.assert_allclose(kerasgen.backend.to_numpy(clean), exact(other, 1), atol=1e-3)


@pytest.mark.once
def test_a_solver_is_saved_with_its_model_until_the_model_changes(tmp_path):
    without_offsets = {"shape": tiny.SHAPE, "t": [20], "weights": [0.1] * 72}  # As 0.8.0 stored it.
    model = kerasgen.DDPM(tiny.SHAPE, solver=without_offsets, widths=(8,), timesteps=50)
    assert not model.solver.offsets.any()
    zoo.save(model, tmp_path, sample=False)
    np.testing.assert_array_equal(zoo.load(tmp_path).sample(seed=0), model.sample(seed=0))
    assert len(model.trajectory()) == 2 and len(model.trajectory(sampler="dpm++")) == 13
    assert zoo.load(tmp_path, image_shape=(4, 4, 3)).solver is None
    assert zoo.load(tmp_path, num_classes=2).solver is None
    model.compile()
    model.fit(tiny.IMAGES, verbose=0)
    assert len(model.trajectory()) == 13 and not model.get_config()["solver"]


@pytest.mark.once
def test_the_default_of_ddpm_cifar10_lands_near_a_long_run():
    try:
        model = zoo.load("ddpm_cifar10")
    except ConnectionError as error:
        pytest.skip(str(error))
    error = model.sample(4, seed=7) - model.sample(4, seed=7, steps=30).astype(float)
    assert np.sqrt(np.mean(error**2)) < 5
