import numpy as np
import pytest
import tiny

import kerasgen
from kerasgen import images, metrics, zoo
from kerasgen.callbacks import Budget

pytestmark = pytest.mark.once
TIME = np.arange(600)
WAVES = np.stack([280 + 8 * np.sin(TIME * 0.7), 0.004 * np.cos(TIME * 0.7)], axis=1)


@pytest.fixture(scope="module")
def model():
    holed = np.where(np.random.default_rng(0).random(WAVES.shape) < 0.2, np.nan, WAVES)
    model = kerasgen.DDPM(signal_shape=(16, 2), widths=(16, 16), middle_attention=False)
    model.compile()
    model.fit(holed, steps_per_epoch=250, callbacks=[Budget(0.01, 250)])
    return model


@pytest.mark.parametrize(
    "hole",
    [np.s_[20:25], np.s_[-4:], np.s_[10:30, 1]],
    ids=["a gap", "a forecast", "one channel"],
)
def test_training_on_holed_data_learns_to_fill_a_longer_series(model, hole):
    truth, holed = WAVES[:40], WAVES[:40].copy()
    holed[hole] = np.nan
    filled, is_known = model.inpaint(holed, seed=0), ~np.isnan(holed)
    np.testing.assert_array_equal(filled[is_known], np.float32(truth[is_known]))
    errors = ((filled - truth) / [8, 0.004])[hole]
    assert np.sqrt(np.mean(errors**2)) < 0.35  # The mean would be 0.71 off.


def test_masked_values_are_not_read(model):
    mask = np.isin(TIME[:16], (5, 6))
    first, second = (np.where(mask[:, None], value, WAVES[:16]) for value in (0, 1e9))
    np.testing.assert_array_equal(*(model.inpaint(x, mask, seed=0) for x in (first, second)))


def test_nothing_to_fill_and_other_units_are_refused(model):
    with pytest.raises(ValueError, match="Nothing is missing"):
        model.inpaint(WAVES[:16])
    with pytest.raises(ValueError, match="value_range"):
        model.inpaint(WAVES[:16] - 273, TIME[:16] > 8)


@pytest.mark.parametrize(
    ("save", "size", "shape"),
    [
        (lambda to: np.savetxt(f"{to}.csv", WAVES, delimiter=","), None, (128, 2)),
        (lambda to: np.save(to, WAVES[:50, 0]), None, (50, 1)),
        (lambda to: np.save(to, tiny.SIGNALS), (8,), (8, 3)),
        (lambda to: np.savez(to, signals=tiny.SIGNALS), None, (10, 3)),
    ],
)
def test_a_run_takes_signals_from_each_kind_of_file(tmp_path, save, size, shape):
    save(tmp_path / "data")
    (path,) = tmp_path.iterdir()
    kerasgen.train("ddpm", path, tmp_path / "run", size=size, steps=1, widths=(8,), timesteps=3)
    model = zoo.load(tmp_path / "run")
    assert model.sample(2).shape == (2, *shape)
    assert images.read(tmp_path / "run/preset/sample.png").shape[1] == 800  # A chart.
    assert 0 <= metrics.evaluate(model, path, 2)["coverage of the 90% interval"] <= 1
