import math

import keras
import numpy as np
import pytest
import tiny
from hypothesis import given, strategies

from kerasgen import audio
from kerasgen.backend import to_numpy
from kerasgen.models.diffwave.sampler_loss import _scales, _spectral_distance


@pytest.mark.slow_on_tensorflow
def test_it_trains_the_denoiser_alone_and_survives_silence_and_saving(tmp_path):
    models = []
    for weight in (0, 50):
        keras.utils.set_random_seed(0)
        model = tiny.scramble(tiny.CASES["diffwave_fast"](sampler_loss=weight), 0.02)
        model.compile(keras.optimizers.SGD(0.01))
        waves = tiny.WAVES[:5, :256] * np.float32([1, 1, 1, 1, 0])[:, None]
        logs = model.train_on_batch(waves, return_dict=True)
        models.append(model)
    assert 0 < logs["sampler_loss"] < math.inf
    plain, sampled = (model.weight_pairs() for model in models)
    for name in plain:
        before, after = plain[name][0].numpy(), sampled[name][0].numpy()
        assert np.isfinite(after).all()
        is_untouched = "prior" in name or "restorer" in name
        if is_untouched or name.endswith("head/kernel"):
            assert np.allclose(before, after, atol=1e-5) == is_untouched
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").sampler_loss == 50


@pytest.mark.once
def test_its_weight_does_not_depend_on_the_batch_size():
    model = tiny.scramble(tiny.CASES["diffwave_fast"](sampler_loss=1), 0.02)
    model.compile()
    one, two = (model.test_on_batch(tiny.WAVES[:n, :256], return_dict=True) for n in (1, 2))
    assert one["sampler_loss"] == pytest.approx(two["sampler_loss"], rel=0.02)


@pytest.mark.once
@given(strategies.floats(0.2, 5))
def test_the_distance_to_a_louder_copy_is_the_log_of_the_gain(gain):
    real = np.random.default_rng(0).normal(size=(2, 4096)).astype(np.float32)
    distance = _spectral_distance(real * np.float32(-gain), real, audio.MelRecipe())
    np.testing.assert_allclose(to_numpy(distance), abs(math.log(gain)), atol=0.01)


@pytest.mark.once
@given(strategies.integers(2000, 96000))
def test_every_sample_rate_has_its_scales(rate):
    assert all(scale.filters.any(axis=0).all() for scale in _scales(rate))


@pytest.mark.once
@pytest.mark.parametrize("name", ["diffwave_base", "diffwave_labels"])
def test_other_networks_refuse_it(name):
    with pytest.raises(ValueError, match="Only a"):
        tiny.CASES[name](sampler_loss=1)
