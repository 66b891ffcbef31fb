"""Autoencoders at any size, and diffusion on their latents."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tiny
from click.testing import CliRunner

import kerasgen
from kerasgen import images, zoo
from kerasgen.callbacks import Budget
from kerasgen.models.latent import coding
from kerasgen.zoo.weights import weights_of
from kerasgen_cli.main import main

FIXTURES = Path(__file__).parent.parent / "fixtures"
once = pytest.mark.once
LARGE = np.random.default_rng(0).integers(0, 256, (2, 131, 77, 3), dtype=np.uint8)


@once
@pytest.mark.parametrize("case", ["vqvae", "vqvae_fsq", "vqvae_residual"])
def test_tiles_give_what_the_whole_picture_does(case, monkeypatch):
    model = zoo.load(FIXTURES / case)
    latents, codes, whole = (f(LARGE) for f in (model.latents, model.encode, model.reconstruct))
    assert codes.shape == (2, 66, 39, *model.code_shape[2:]) and whole.shape == LARGE.shape
    assert len(np.unique(codes)) > 2
    np.testing.assert_allclose(model.decode(codes, size=(131, 77)), whole, atol=1)
    assert model.from_latents(latents).shape == (2, 132, 78, 3)
    monkeypatch.setattr(coding, "_TILE_PIXELS", 8)
    np.testing.assert_allclose(model.latents(LARGE), latents, atol=1e-5)
    np.testing.assert_allclose(model.decode(codes, size=(131, 77)), whole, atol=1)
    filled = model.inpaint(tiny.IMAGES, np.tri(5, 6, dtype=bool), seed=0)
    assert (filled != tiny.IMAGES).any()


@once
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quantizer": "lfq"}, "fsq"),
        ({"num_stages": 2}, "no `num_stages`"),
        ({"quantizer": "fsq", "num_codes": 100}, "power of two"),
        ({"quantizer": "fsq", "levels": (5, 5)}, "25 codes"),
        ({"quantizer": "fsq", "levels": (2, 4)}, "levels"),
    ],
)
def test_a_setting_that_the_quantiser_lacks_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        tiny.CASES["vqvae"](**options)


@once
@pytest.mark.parametrize("num_codes", [None, 16])
def test_an_autoencoder_learns_and_reloads(num_codes, tmp_path):
    model = tiny.AUTOENCODER(num_codes=num_codes)
    model.compile()
    flat = np.broadcast_to(tiny.IMAGES[:, :1, :1], tiny.IMAGES.shape)
    losses = model.fit(flat, epochs=20, verbose=0).history["reconstruction_loss"]
    assert losses[-1] < 0.7 * losses[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        loaded.reconstruct(LARGE[:, :21]), model.reconstruct(LARGE[:, :21])
    )
    with pytest.raises(ValueError, match=r"\(n, height, width, 4\)"):
        model.decode(np.zeros((1, 4, 3, 3)))


@pytest.mark.slow_on_tensorflow
def test_stored_files_give_the_same_samples_on_this_backend():
    stored, preset = (zoo.load(FIXTURES / f"latent_ddpm{end}") for end in (".keras", ""))
    np.testing.assert_equal(weights_of(preset), weights_of(stored))
    with pytest.raises(ValueError, match="keeps its own `autoencoder`"):
        type(stored).from_config({**stored.get_config(), "autoencoder": "elsewhere"})
    with np.load(FIXTURES / "expected.npz") as expected:
        tiny.assert_same_samples(stored, stored.sample(4, seed=0), expected["latent_ddpm"])


@once
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"architecture": None}, ("fast", 2.5)),
        ({"self_guidance": 1}, ("fast", 1)),
        ({"condition_shape": (2,)}, ("fast", 1)),
        ({"widths": [8]}, ("unet", 1)),
    ],
)
def test_latents_get_the_self_guided_fast_network_by_default(options, expected):
    prior = kerasgen.LatentDDPM(FIXTURES / "vqvae", **options).prior
    assert (prior.architecture, prior.self_guidance) == expected


@once
def test_it_learns_each_class_of_a_trained_autoencoders_pictures():
    coder = tiny.preset("vqvae_fashion_mnist")
    pictures, labels = np.zeros((32, 8, 8, 1), np.uint8), np.arange(32) % 2
    pictures[0::2, :, :4] = pictures[1::2, :, 4:] = 200
    model = tiny.LATENT_DDPM(coder, (8, 8, 1), 2, widths=(32, 32), guidance_scale=1)
    model.fit(pictures, labels, 16, epochs=99, callbacks=[Budget(0.01, 120)], verbose=0)
    made = model.sample(4, labels=labels[:4], seed=0)
    assert np.abs(made.astype(int) - coder.reconstruct(pictures[:4])).mean() < 20
    np.testing.assert_equal(weights_of(model.autoencoder), weights_of(coder))


@once
def test_one_file_restores_training_and_every_method_takes_pictures(tmp_path):
    model = tiny.LATENT_DDPM(FIXTURES / "vqvae_fsq", condition_shape=(2,))
    given = {"condition": tiny.FIELDS[:, 0, 0, :2]}
    model.compile("adam")
    logs = model.fit(tiny.IMAGES, **given, validation_split=0.25, verbose=0).history
    assert np.isfinite(
        [*logs["val_loss"], model.evaluate(tiny.IMAGES, **given, verbose=0)[0]]
    ).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(iter([{"image": tiny.IMAGES, **given}]), verbose=0)
    np.testing.assert_equal(weights_of(loaded), weights_of(model))
    mask = np.tri(5, 6, dtype=bool)
    filled = model.inpaint(tiny.IMAGES, mask, **given, repeats=1)
    np.testing.assert_array_equal(filled[:, ~mask], tiny.IMAGES[:, ~mask])
    assert model.image_to_image(tiny.IMAGES, 9, **given).shape == tiny.IMAGES.shape
    with pytest.raises(ValueError, match="value_range"):
        model.fit(tiny.IMAGES / 255, **given)


@once
def test_the_command_trains_on_latents_and_later_runs_encode_nothing(tmp_path, monkeypatch):
    for i, picture in enumerate(LARGE.reshape(-1, 1, 7, 3)[:9].repeat(5, axis=1)):
        images.write(tmp_path / f"photos/{i}.png", picture)

    def train(steps, run="run", options=("--flip", "--validation-split", 0)):
        arguments = ["train", "ddpm", tmp_path / "photos", "-o", tmp_path / run, *options]
        arguments += ["--autoencoder", FIXTURES / "vqvae", "--set", "widths=[8]", "--steps", steps]
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    train(1)
    monkeypatch.setattr(kerasgen.VQVAE, "latents", None)
    train(2)
    train(1, "another", ("--validation-split", 0.3))
    model = zoo.load(tmp_path / "run/preset")
    assert isinstance(model, kerasgen.LatentDDPM) and model.sample(2).shape == (2, 5, 7, 3)
