"""Models that take and give the data's own units."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tiny

from kerasgen import metrics, plots

FIXTURES = Path(__file__).parent.parent / "fixtures"
LOW, HIGH = tiny.FIELDS.min(axis=(0, 1, 2)), tiny.FIELDS.max(axis=(0, 1, 2))


@pytest.mark.once
@pytest.mark.parametrize("name", ["ddpm", "vqvae", "pixelcnn"])
def test_the_first_fit_measures_each_channel_and_results_have_those_units(name, tmp_path):
    model = tiny.scramble(tiny.CASES[name](value_range="auto"), 0.05)
    with pytest.raises(ValueError, match=r"first `fit` measures|no prior"):
        model.sample()
    model.compile()
    model.fit(tiny.FIELDS, tiny.LABELS, verbose=0)
    model.fit(tiny.FIELDS[:2], tiny.LABELS[:2], verbose=0)
    if name == "vqvae":
        model.fit_prior(tiny.FIELDS, tiny.LABELS, verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(model.value_range, [LOW, HIGH])
    made = model.sample(32, seed=0)
    assert made.dtype == np.float32 and np.all((made >= LOW) & (made <= HIGH))
    assert (len(np.unique(made[..., 0])) > 256) == (name != "pixelcnn")
    mask = np.tri(5, 6, dtype=bool)
    filled = model.inpaint(tiny.FIELDS, mask[..., None], labels=0)
    np.testing.assert_array_equal(filled[:, ~mask], tiny.FIELDS[:, ~mask])
    assert plots.preview(made).dtype == np.uint8
    assert np.isfinite(list(metrics.evaluate(model, (tiny.FIELDS, tiny.LABELS)).values())).all()


@pytest.mark.once
def test_other_units_give_the_same_samples_in_those_units():
    plain = tiny.scramble(tiny.CASES["ddpm"]())
    kelvin = tiny.CASES["ddpm"](value_range=(250, 301))
    kelvin.set_weights(plain.get_weights())
    np.testing.assert_allclose((kelvin.sample(seed=0) - 250) * 5, plain.sample(seed=0), atol=0.51)


@pytest.mark.once
def test_a_dataset_is_measured_whole_and_a_generator_is_refused():
    import torch

    fields = tiny.FIELDS.copy()
    fields[..., 2] = 7  # A constant channel.
    model = tiny.CASES["ddpm"](num_classes=None, value_range="auto")
    model.compile()
    with pytest.raises(ValueError, match=r"value_range=\(low, high\)"):
        model.fit(iter([fields]))
    model.fit(torch.utils.data.DataLoader(fields, batch_size=2), verbose=0)
    np.testing.assert_array_equal(model.value_range, [[*LOW[:2], 7], [*HIGH[:2], 7]])
    assert (model.sample(seed=0)[..., 2] == 7).all()


@pytest.mark.once
@pytest.mark.parametrize("value_range", [(1, 0), (0, np.inf), ([0, 0], [1, 1]), "full", (1, 2, 3)])
def test_a_range_that_is_none_is_refused(value_range):
    with pytest.raises(ValueError, match="`value_range` must be"):
        tiny.CASES["ddpm"](value_range=value_range)


def test_a_stored_model_with_a_range_per_channel_gives_the_same_samples():
    model = keras.saving.load_model(FIXTURES / "ddpm_fields.keras")
    made = model.sample(4, seed=0, steps=12, spacing="trailing")
    with np.load(FIXTURES / "expected.npz") as expected:
        assert np.all(np.abs(made - expected["ddpm_fields"]) < (HIGH - LOW) / 255)
