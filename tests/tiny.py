"""A tiny case of every family, and helpers that tests share."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

import kerasgen
from kerasgen import audio, zoo
from kerasgen.data.batches import Batching
from kerasgen.models import feeding

sys.path.append(str(Path(__file__).parent.parent / "docs/examples"))
import vae

RECIPE = audio.MelRecipe(sample_rate=8000, hop=16, fft_size=64, bands=8)
SHAPE = (5, 6, 3)
_random = np.random.default_rng(0)
IMAGES = _random.integers(0, 256, (8, *SHAPE), dtype=np.uint8)
LABELS = np.arange(8) % 3
FIELDS = np.float32((IMAGES / 255 - 0.5) * [30, 0.01, 3000] + [280, 0, 500])
SIGNALS = np.where(IMAGES > 20, FIELDS, np.nan).reshape(8, 30, 3)[:, :10]
_phases = np.arange(1024) * _random.uniform(0.1, 1, (8, 1))
WAVES = (0.3 * np.sin(_phases) + 0.02 * _random.normal(size=(8, 1024))).astype(np.float32)

_VOCODER = {"mel_recipe": RECIPE, "channels": 4, "num_blocks": 2}
_PIXEL = {"width": 6, "num_layers": 1}
_VQ = {"width": 8, "num_blocks": 1, "num_codes": 8, "prior_width": 4, "prior_layers": 1}
_UNET = {"widths": (16,), "dropout": 0.1, "timesteps": 50}
_PATCHES = {"widths": (8, 8), "patch": 2, "head_width": 4, "middle_blocks": 2}
CASES = {
    "diffwave_fast": functools.partial(kerasgen.DiffWave, **_VOCODER),
    "diffwave_base": functools.partial(kerasgen.DiffWave, architecture="base", **_VOCODER),
    "diffwave_labels": functools.partial(
        kerasgen.DiffWave, 2000, num_classes=3, length=200, channels=8, num_blocks=2
    ),
    "ddpm": functools.partial(kerasgen.DDPM, SHAPE, num_classes=3, **_UNET),
    "ddpm_fast": functools.partial(
        kerasgen.DDPM, SHAPE, 3, architecture="fast", **_PATCHES, timesteps=50
    ),
    "ddpm_given": functools.partial(kerasgen.DDPM, SHAPE, 3, condition_shape=(3, 3, 2), **_UNET),
    "ddpm_signals": functools.partial(
        kerasgen.DDPM, signal_shape=(10, 3), condition_shape=(2,), widths=(8, 8), timesteps=50
    ),
    "ddpm_upsampling": functools.partial(kerasgen.DDPM, (4, 4, 3), upsampling=2, **_UNET),
    "pixelcnn": functools.partial(kerasgen.PixelCNN, SHAPE, 3, mixtures=2, **_PIXEL),
    "pixelrnn": functools.partial(kerasgen.PixelRNN, SHAPE, cell="diagonal", **_PIXEL),
    "multiscale": functools.partial(kerasgen.MultiScalePixelRNN, SHAPE, levels=4, **_PIXEL),
    "vqvae": functools.partial(kerasgen.VQVAE, SHAPE, 3, downsampling=2, **_VQ),
    "vqvae_fsq": functools.partial(
        kerasgen.VQVAE, SHAPE, 3, quantizer="fsq", downsampling=2, **_VQ | {"num_codes": 16}
    ),
    "vqvae_residual": functools.partial(
        kerasgen.VQVAE, SHAPE, 3, quantizer="residual", num_stages=2, downsampling=2, **_VQ
    ),
    "vae": functools.partial(vae.VAE, SHAPE, width=8, latents=2),  # The manual's example.
}
# These are trained and used in other ways, which `test_latent.py` holds them to.
AUTOENCODER = functools.partial(kerasgen.LatentAutoencoder, SHAPE, widths=(8, 8), norm_groups=2)
LATENT_DDPM = functools.partial(
    kerasgen.LatentDDPM, architecture="fast", **_PATCHES | {"patch": 1}, timesteps=50
)
# Each stored model, and the case that made it. The paper's vocoder is too large even at its
# smallest, and "diffwave_fast" is of version 1, with a Griffin-Lim start and hints.
STORED = {name: name for name in CASES if name not in ("diffwave_base", "vae")}
STORED["diffwave_fast_2"] = "diffwave_fast"
STORED["ddpm_fast_2"] = "ddpm_fast"  # The first has no sketch and no smoothing.

preset = functools.cache(zoo.load)


def conditions(model):
    shape = model.condition.space.shape
    return np.random.default_rng(1).uniform(0, 255, (8, *shape)).astype(np.float32)


def examples(model):
    if isinstance(model, kerasgen.DiffWave):
        return (WAVES, LABELS) if model.num_classes else (WAVES,)
    if getattr(model, "condition_shape", None):
        given = {"label": LABELS if model.num_classes else None, "condition": conditions(model)}
        return SIGNALS if model.signal_shape else IMAGES, given
    return (IMAGES, LABELS) if model.num_classes else (IMAGES,)


def train(model, **options):
    """One epoch of every stage. Returns the first stage's logs."""
    options = {"batch_size": 4, "steps_per_epoch": 3, "verbose": 0, **options}
    history = model.fit(*examples(model), **options).history
    if isinstance(model, kerasgen.VQVAE):
        model.fit_prior(IMAGES, LABELS, batch_size=4, verbose=0)
    return history


def batches(model, x, y, size=8, augment=None):
    """What `fit` would train on."""
    return feeding.batches_of(model, feeding.Data(x, y), Batching(size, None, 0, 0, True, augment))


def generate(model, count=3, seed=0):
    if "vocode" in model.verbs:
        return model.vocode(np.stack([RECIPE(WAVES[0])] * count), seed=seed)
    if model.condition.has_arrays:
        return model.sample(count, condition=conditions(model)[0], seed=seed)
    return model.sample(count, seed=seed)


def scramble(model, scale=0.2):
    """Move every weight off its start: outputs that start at zero would hide faults."""
    random = np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + scale * random.normal(size=weight.shape))
    model.reset_average()
    return model


def decibels(signal, reference):
    """How far the error lies below the reference."""
    return 10 * np.log10(np.sum(reference**2) / (np.sum((signal - reference) ** 2) + 1e-30))


def assert_same_samples(model, made, expected):
    """Equal up to rounding, in the sense that the docs promise."""
    assert made.shape == expected.shape and made.dtype == expected.dtype
    if isinstance(model, kerasgen.DiffWave):
        assert decibels(made, expected) > 30
    elif made.dtype.kind == "f":
        assert np.all(np.abs(made - expected) <= model.space.span / 255)
    else:
        close = np.abs(made.astype(int) - expected).max(axis=(1, 2, 3)) <= 1
        assert close.mean() >= (1 if isinstance(model, kerasgen.DDPM) else 0.8)


def gradients(function, inputs):
    """The backend's own gradients of a scalar `function` with respect to each array."""
    inputs, name = [keras.ops.convert_to_tensor(x) for x in inputs], keras.backend.backend()
    if name == "jax":
        import jax

        found = jax.grad(lambda xs: function(*xs))(inputs)
    elif name == "torch":
        import torch

        inputs = [x.detach().clone().requires_grad_() for x in inputs]
        value = function(*inputs) + 0 * sum(x.sum() for x in inputs)
        found = torch.autograd.grad(value, inputs)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(inputs)
            value = function(*inputs)
        found = tape.gradient(value, inputs, unconnected_gradients="zero")
    return [keras.ops.convert_to_numpy(keras.ops.convert_to_tensor(g, sparse=False)) for g in found]


def run_python(code, *args, **env):
    process = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout
