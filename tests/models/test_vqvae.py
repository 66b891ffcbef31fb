from pathlib import Path

import keras
import numpy as np
import pytest
import tiny

import kerasgen
from kerasgen import zoo
from kerasgen.backend import to_numpy

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize("update", ["ema", "gradient"])
def test_one_step_moves_the_codebook_and_the_encoder_but_not_the_prior(update):
    model = tiny.CASES["vqvae"](update=update)
    model.network.quantizer.revive = False
    model.compile("sgd")

    def state():
        parts = (
            model.network.quantizer.codebook,
            model.network.downs[0].kernel,
            model.prior.network.stem.kernel,
        )
        return [to_numpy(keras.ops.convert_to_tensor(part)).copy() for part in parts]

    before = state()
    model.fit(tiny.IMAGES, verbose=0)
    assert [bool((a != b).any()) for a, b in zip(before, state(), strict=True)] == [
        True,
        True,
        False,
    ]


def test_the_loss_and_the_codes_are_the_same_on_every_backend():
    model = keras.saving.load_model(FIXTURES / "vqvae.keras")
    with np.load(FIXTURES / "expected.npz") as expected:
        loss = model.evaluate(tiny.IMAGES, verbose=0, return_dict=True)["loss"]
        assert loss == pytest.approx(expected["vqvae_loss"], abs=1e-5)
        np.testing.assert_array_equal(model.encode(tiny.IMAGES), expected["vqvae_codes"])
        np.testing.assert_allclose(
            model.decode(expected["vqvae_codes"]), expected["vqvae_decoded"], atol=1
        )


def test_sampling_needs_a_prior_that_is_up_to_date(tmp_path):
    with pytest.raises(ValueError, match=r"no prior yet.*fit_prior"):
        tiny.CASES["vqvae"]().sample()
    model = zoo.load(FIXTURES / "vqvae.keras")
    model.fit(tiny.IMAGES, verbose=0)
    zoo.save(model, tmp_path)
    for each in (model, zoo.load(tmp_path)):
        with pytest.raises(ValueError, match=r"trained since.*fit_prior"):
            each.sample()
    data = (tiny.IMAGES, tiny.LABELS)
    logs = model.fit_prior(iter([data, data]), validation_data=data, verbose=0).history
    assert logs["val_bits_per_dim"][0] == pytest.approx(3, abs=0.1)
    mask = np.tri(5, 6, dtype=bool)
    filled = model.inpaint(tiny.IMAGES, mask, seed=0)
    np.testing.assert_array_equal(filled[:, ~mask], tiny.IMAGES[:, ~mask])
    np.testing.assert_array_equal(
        model.inpaint(tiny.IMAGES * ~mask[..., None], mask, seed=0), filled
    )


@pytest.mark.once
@pytest.mark.parametrize(
    ("downsampling", "grid"), [(2, (7, 5)), (4, (4, 3)), (8, (2, 2)), (16, (1, 1))]
)
def test_any_size_and_downsampling(downsampling, grid):
    model = kerasgen.VQVAE((13, 9, 1), downsampling=downsampling, width=8)
    images = np.random.randint(0, 256, (2, 13, 9, 1))
    assert model.encode(images).shape == (2, *grid)
    np.testing.assert_allclose(
        model.reconstruct(images), model.predict(images, verbose=0).clip(0, 255), atol=0.51
    )
    with pytest.raises(ValueError, match="from 0 to 511"):
        model.decode(np.full((1, *grid), 512))


@pytest.mark.once
def test_samples_have_the_requested_class_in_a_new_process(tmp_path):
    labels = np.arange(32) % 2
    images = np.uint8(
        40 + 170 * labels[:, None, None, None] + np.random.randint(0, 9, (32, 8, 8, 1))
    )
    options = {"num_codes": 4, "width": 8, "prior_width": 8, "prior_layers": 1}
    model = kerasgen.VQVAE((8, 8, 1), class_names=["dark", "light"], **options)
    model.compile()
    model.fit(images, steps_per_epoch=250, verbose=0)
    model.fit_prior(
        images, labels, steps_per_epoch=150, optimizer=keras.optimizers.Adam(0.02), verbose=0
    )
    model.save(tmp_path / "model.keras")
    code = """
import sys, keras, kerasgen
model = keras.saving.load_model(sys.argv[1])
print(*(model.sample(16, labels=name, seed=0).mean() for name in ("dark", "light")))
"""
    dark, light = map(
        float, tiny.run_python(code, tmp_path / "model.keras", KERAS_BACKEND="torch").split()
    )
    assert dark < 60 and light > 190


@pytest.mark.once
def test_a_saved_default_temperature_applies_until_another_is_given():
    plain, cold = (zoo.load(FIXTURES / "vqvae", temperature=t) for t in (1, 0))
    assert type(cold).from_config(cold.get_config()).prior.temperature == 0
    np.testing.assert_array_equal(cold.sample(4, seed=0), plain.sample(4, seed=0, temperature=0))
    np.testing.assert_array_equal(cold.sample(4, seed=0, temperature=1), plain.sample(4, seed=0))
    assert not np.array_equal(cold.sample(4, seed=0), plain.sample(4, seed=0))
