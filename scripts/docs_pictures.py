"""Redraw the manual's pictures and the gallery's audio, in docs/pictures.

python scripts/docs_pictures.py --data FOLDER
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import preset_data
from vocoder_data import ljspeech_clips

import kerasgen
from kerasgen import audio, images, plots, zoo
from kerasgen.backend import to_numpy

FOLDER = Path(__file__).resolve().parent.parent / "docs/pictures"


def write(name: str, picture: np.ndarray, zoom: int) -> None:
    images.write(FOLDER / f"{name}.png", picture.repeat(zoom, axis=0).repeat(zoom, axis=1))


def receptive_field(model: kerasgen.PixelCNN, row: int = 17, column: int = 10) -> np.ndarray:
    """Changes each pixel in turn, and marks those that move the prediction."""
    random, size = np.random.default_rng(0), model.image_shape[0]
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + random.normal(0, 0.1, weight.shape))
    picture = np.full((size, size, 3), 225, np.uint8)
    for _ in range(4):
        image = random.integers(256, size=model.image_shape)
        changed = image ^ (128 * np.eye(size**2, dtype=int).reshape(-1, size, size, 1))
        logits = to_numpy(model(changed.astype(np.float32)))[:, row, column]
        # The last pixel comes after the marked one, so changing it changes nothing.
        picture[(logits != logits[-1]).any(axis=(1, 2)).reshape(size, size)] = (70, 110, 190)
    picture[row, column] = (220, 40, 40)
    return picture


def pixel_pictures(data: Path) -> None:
    size = {"image_shape": (21, 21, 1), "levels": 2, "width": 16, "num_layers": 4}
    models = [kerasgen.PixelCNN(architecture=name, **size) for name in ("residual", "gated")]
    models += [kerasgen.PixelRNN(cell=cell, **size) for cell in ("row", "diagonal")]
    write("receptive_fields", plots.grid([receptive_field(m) for m in models], columns=4), 7)
    real, mask = preset_data.binarised_mnist(data, "test")[0][:4], np.zeros((28, 28), bool)
    mask[14:] = True
    rows = zoo.load("pixelcnn_mnist").inpaint(real.repeat(10, axis=0), mask, seed=0)
    rows[::10] = np.where(mask[..., None], 128, real)
    write("completions", plots.grid(rows, columns=10), 2)


def code_picture(data: Path) -> None:
    model, real = zoo.load("vqvae_cifar10_v2"), preset_data.cifar10(data, "test")[0][:10]
    codes = model.encode(real)
    coloured = [plots.heat_map(grid.repeat(4, axis=0).repeat(4, axis=1)) for grid in codes]
    write("codes", plots.grid([*real, *coloured, *model.decode(codes)], columns=10), 2)


def diffusion_strips(data: Path) -> None:
    model, real = zoo.load("ddpm_fashion_mnist"), preset_data.fashion_mnist(data, "test")[0][0]
    strips = [plots.noising_strip(model, real), plots.denoising_strip(model, labels="bag")]
    write("strips", plots.grid(strips, columns=1), 2)


def speech(data: Path) -> None:
    """A test sentence in each way of vocoding, and 40 ms of its loudest vowel."""
    model = zoo.load("diffwave_ljspeech")
    rate = model.sample_rate
    real = ljspeech_clips(data, "test", rate)[1]
    mel, loudest = model.mel(real), np.abs(real).argmax()
    waves = {
        "Warm start": model.vocode(mel, steps=0, seed=0),
        "Default": model.vocode(mel, seed=0),
        "From noise": model.vocode(mel, warm_start=False, seed=0),
    }
    for name, wave in waves.items():
        audio.write(FOLDER / f"{name.lower().replace(' ', '_')}.flac", wave, rate)
    layout = [["Mel"] * 3, ["Warm start", "Default", "Recording"]]
    figure, axes = plt.subplot_mosaic(layout, figsize=(8, 3.4), layout="constrained")
    axes["Mel"].imshow(plots.spectrogram(mel), aspect="auto")
    for name in layout[1]:
        axes[name].plot(waves.get(name, real)[loudest:][: rate // 25], linewidth=0.7)
    for name, each in axes.items():
        each.set(title=name, xticks=[], yticks=[])
    figure.savefig(FOLDER / "vocoding.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    for draw in (pixel_pictures, diffusion_strips, speech, code_picture):
        draw(data)
