"""Pictures of what the models make. Each function returns a uint8 image for `images.write`."""

import math
from typing import Any

import numpy as np

from kerasgen.backend import to_numpy
from kerasgen.models.ddpm import DDPM

_HEAT = np.array([(0, 0, 8), (80, 18, 120), (185, 55, 115), (250, 140, 90), (252, 250, 190)])


def grid(images: Any, columns: int | None = None, gap: int = 2) -> np.ndarray:
    """Lay out `(n, height, width, channels)` in rows, by default as a square."""
    images = to_numpy(images)
    count, height, width, channels = images.shape
    columns = columns or math.ceil(math.sqrt(count))
    cells = np.pad(images, ((0, -count % columns), (0, gap), (0, gap), (0, 0)), constant_values=255)
    rows = cells.reshape(-1, columns, height + gap, width + gap, channels).swapaxes(1, 2)
    sheet = rows.reshape(-1, columns * (width + gap), channels)
    return sheet[: len(sheet) - gap, : sheet.shape[1] - gap]


def preview(samples: np.ndarray) -> np.ndarray:
    """A `grid` of any image model's samples. Codes and odd channel counts become a heat map."""
    is_picture = samples.dtype == np.uint8 and samples.shape[-1] in (1, 3, 4)
    return grid(samples) if is_picture else heat_map(grid(samples)[..., 0])


def heat_map(values: Any) -> np.ndarray:
    """Colour a 2-D array from dark, its least value, to bright, its greatest."""
    values = to_numpy(values)
    stops = np.linspace(values.min(), values.max() + 1e-6, len(_HEAT))
    return np.stack([np.interp(values, stops, ramp) for ramp in _HEAT.T], axis=-1).astype(np.uint8)


def spectrogram(mel: Any, zoom: int = 3) -> np.ndarray:
    """A mel, `(frames, bands)`, with time to the right and pitch upwards."""
    return heat_map(to_numpy(mel).T[::-1].repeat(zoom, axis=0).repeat(zoom, axis=1))


def noising_strip(model: DDPM, image: Any, count: int = 10, seed: int | None = 0) -> np.ndarray:
    """One image at `count` steps of the forward process, from clean to noise."""
    t = np.linspace(0, model.timesteps - 1, count).round()
    noisy = model.add_noise(to_numpy(image)[None].repeat(count, axis=0), t, seed=seed)
    return grid(model.to_output(model.to_pixels(noisy)), columns=count)


def denoising_strip(
    model: DDPM, count: int = 10, seed: int | None = 0, **settings: Any
) -> np.ndarray:
    """One sample at up to `count` moments on its way from noise. `settings` are `sample`'s."""
    states = model.trajectory(seed=seed, **settings)
    count = min(count, len(states))
    return grid(states[np.linspace(0, len(states) - 1, count).round().astype(int)], columns=count)


def losses(curves: dict[str, list]) -> np.ndarray:
    """A chart for each name, from rows of step, training loss, and validation loss or `None`."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(curves), 3.5), layout="constrained")
    for i, (name, rows) in enumerate(curves.items()):
        axes = figure.add_subplot(1, len(curves), i + 1, title=name, xlabel="step", ylabel="loss")
        steps, *columns = np.array(rows, float).T
        for label, values in zip(("training", "validation"), columns, strict=True):
            axes.plot(steps, values, marker=".", label=label)
        axes.legend()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())
