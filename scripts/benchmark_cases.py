"""The benchmark's work. Each function yields (size, work, how many such calls make up the job)."""

import functools
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
FRAMES_PER_SECOND = 22050 / 256


def load(name):
    from kerasgen import zoo

    return zoo.load(name)


def speech(seconds):
    mel = np.load(Path(__file__).resolve().parent.parent / "zoo/diffwave_ljspeech/demo_mel.npy")
    return np.resize(mel, (round(seconds * FRAMES_PER_SECOND), 80)).astype(np.float32)


def vocoder():
    model = load("diffwave_ljspeech")
    for seconds in (2, 60):
        yield f"{seconds} s", functools.partial(model.vocode, speech(seconds)), 1


def vocoder_export():
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        load("diffwave_ljspeech").export(folder)
        serve = tf.saved_model.load(folder).signatures["serving_default"]
        for seconds in (2, 60):
            yield f"{seconds} s", functools.partial(serve, mel=speech(seconds)[None], seed=0), 1


def vocoder_command():
    with tempfile.TemporaryDirectory() as folder:
        for seconds in (2, 60):
            np.save(Path(folder, "mel.npy"), speech(seconds))
            command = ["kerasgen", "vocode", "diffwave_ljspeech", "mel.npy", "-o", "out.wav"]
            yield (
                f"{seconds} s",
                functools.partial(subprocess.run, command, cwd=folder, check=True),
                1,
            )


def base(side):
    import peers

    _, predict, ours = peers.diffwave_pair("base")
    mel = np.random.default_rng(0).random((round(2 * FRAMES_PER_SECOND), 80), np.float32)
    yield "2 s", lambda: predict(mel, fast=True) if side == "peer" else ours.vocode(mel), 1


def unet_step():
    model = load("ddpm_cifar10")
    for count in (1, 16):
        x = np.random.default_rng(0).standard_normal((count, 32, 32, 3), np.float32)
        yield f"batch {count}", functools.partial(model.predict_noise, x, 500), 1


def unet_step_peer():
    import diffusers
    import torch

    unet = diffusers.UNet2DModel.from_pretrained("google/ddpm-cifar10-32")
    torch.set_grad_enabled(False)
    for count in (1, 16):
        yield f"batch {count}", functools.partial(unet, torch.randn(count, 3, 32, 32), 500), 1


def sampling(name, count):
    yield f"{count} images", functools.partial(load(name).sample, count), 1


def textbook(name, count):
    """The textbook loop costs one compiled likelihood pass per value."""
    model = load(name)
    model = getattr(model, "prior", model)
    labels = 0 if model.num_classes else None
    images = np.zeros((count, *model.image_shape), np.uint8)
    work = functools.partial(model.log_prob, images, labels)
    yield f"{count} images", work, math.prod(model.image_shape)


def pixel_count():
    from kerasgen import zoo

    for side in (28, 56):
        model = zoo.load("pixelcnn_mnist", image_shape=(side, side, 1))
        yield f"16 of {side} x {side}", functools.partial(model.sample, 16), 1


def cached_against_textbook(name, count):
    return {
        "ours": functools.partial(sampling, name, count),
        "textbook": functools.partial(textbook, name, count),
    }


base_peer = functools.partial(base, "peer")
CASES = {
    "diffwave_ljspeech": {
        "peer": base_peer,
        "ours": vocoder,
        "export": vocoder_export,
        "command": vocoder_command,
    },
    "diffwave_base": {"peer": base_peer, "ours": functools.partial(base, "ours")},
    "ddpm_cifar10_step": {"peer": unet_step_peer, "ours": unet_step},
    "ddpm_fashion_mnist": {"ours": functools.partial(sampling, "ddpm_fashion_mnist", 16)},
    "pixelcnn_mnist": cached_against_textbook("pixelcnn_mnist", 16),
    "pixelcnn_size": {"ours": pixel_count},
    "vqvae_cifar10": cached_against_textbook("vqvae_cifar10", 64),
}
