"""Pictures of what the models make. Each function returns a uint8 image for `images.write`."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasgen.backend import to_numpy
from kerasgen.images import is_picture

if TYPE_CHECKING:
    from kerasgen import DDPM

_HEAT = np.array([(0, 0, 8), (80, 18, 120), (185, 55, 115), (250, 140, 90), (252, 250, 190)])


def grid(images: Any, columns: int | None = None, gap: int = 2) -> np.ndarray:
    """Lay out `(n, height, width, channels)` in rows, by default as a square. It keeps the type."""
    images = to_numpy(images)
    count, height, width, channels = images.shape
    columns = columns or math.ceil(math.sqrt(count))
    white = 255 if images.dtype == np.uint8 else images.max(axis=(0, 1, 2))
    cells = np.empty((count + -count % columns, height + gap, width + gap, channels), images.dtype)
    cells[:] = white
    cells[:count, :height, :width] = images
    rows = cells.reshape(-1, columns, height + gap, width + gap, channels).swapaxes(1, 2)
    sheet = rows.reshape(-1, columns * (width + gap), channels)
    return sheet[: len(sheet) - gap, : sheet.shape[1] - gap]


def preview(samples: np.ndarray) -> np.ndarray:
    """A `grid` of any image model's samples. Three channels of other units are stretched to
    colours, and of any other samples the first channel becomes a heat map."""
    if is_picture(samples.dtype, samples.shape[-1]):
        return grid(samples)
    if samples.shape[-1] != 3:
        return heat_map(grid(samples)[..., 0])
    above = samples - samples.min(axis=(0, 1, 2)).astype(float)
    return grid(np.uint8(np.round(255 * above / np.maximum(above.max(axis=(0, 1, 2)), 1e-300))))


def heat_map(values: Any) -> np.ndarray:
    """Colour a 2-D array from dark, its least value, to bright, its greatest."""
    values = to_numpy(values)
    stops = np.linspace(float(values.min()), float(values.max()), len(_HEAT))
    stops = stops if stops[0] < stops[-1] else stops + np.arange(len(_HEAT))
    return np.stack([np.interp(values, stops, ramp) for ramp in _HEAT.T], axis=-1).astype(np.uint8)


def spectrogram(mel: Any, zoom: int = 3) -> np.ndarray:
    """A mel, `(frames, bands)`, with time to the right and pitch upwards."""
    return heat_map(to_numpy(mel).T[::-1].repeat(zoom, axis=0).repeat(zoom, axis=1))


def noising_strip(model: "DDPM", image: Any, count: int = 10, seed: int | None = 0) -> np.ndarray:
    """One image at `count` steps of the forward process, from clean to noise."""
    t = np.linspace(0, model.timesteps - 1, count).round()
    noisy = model.add_noise(to_numpy(image)[None].repeat(count, axis=0), t, seed=seed)
    return grid(model.space.as_bytes(model.space.from_unit(noisy)), columns=count)


def denoising_strip(
    model: "DDPM", count: int = 10, seed: int | None = 0, **settings: Any
) -> np.ndarray:
    """One sample at up to `count` moments on its way from noise. `settings` are `sample`'s."""
    states = model.space.as_bytes(model.trajectory(seed=seed, **settings))
    count = min(count, len(states))
    return grid(states[np.linspace(0, len(states) - 1, count).round().astype(int)], columns=count)


def lines(signals: Any) -> np.ndarray:
    """A chart per channel, up to eight, with a line for each of `(n, length, channels)`."""
    channels = np.moveaxis(to_numpy(signals), 2, 0)[:8]
    figure = _figure(8, 1 + 1.2 * len(channels))
    for i, channel in enumerate(channels):
        figure.add_subplot(len(channels), 1, i + 1).plot(channel.T, linewidth=0.8)
    return _drawn(figure)


def losses(curves: dict[str, list]) -> np.ndarray:
    """A chart for each name, from rows of step, training loss, and validation loss or `None`."""
    figure = _figure(5 * len(curves), 3.5)
    for i, (name, rows) in enumerate(curves.items()):
        axes = figure.add_subplot(1, len(curves), i + 1, title=name, xlabel="step", ylabel="loss")
        steps, *columns = np.array(rows, float).T
        for label, values in zip(("training", "validation"), columns, strict=True):
            axes.plot(steps, values, marker=".", label=label)
        axes.legend()
    return _drawn(figure)


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _drawn(figure: Any) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
