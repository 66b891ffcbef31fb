"""Turns a mel of one recipe into the mel that another would have given."""

import functools
import math
from typing import Any

import numpy as np

from kerasgen.audio.mel import MelRecipe, RecipeLike, resolve_recipe
from kerasgen.audio.mel_checks import as_mel
from kerasgen.backend import to_numpy

_MATCHING_ROUNDS = 12
_PIECE_FRAMES = 4096
_ROLL_OFF = 2  # Above the source's top band, magnitudes fall with this power of the frequency.
_LOW_ROLL_OFF = 6  # Likewise below the centre of its lowest band.


def convert_mel(mel: Any, source: RecipeLike, target: RecipeLike) -> np.ndarray:
    """Convert `(frames, bands)`, or a batch, between recipes or their names in `RECIPES`.

    It finds the smoothest spectrum that has this mel, and takes that spectrum's mel. Frequencies
    that the source lacks are guessed from its nearest band. Frames at other times are interpolated,
    which blurs them: to make audio, `vocode(mel, recipe=source)` is better.
    """
    source, target, values = resolve_recipe(source), resolve_recipe(target), to_numpy(mel)
    if values.ndim == 3:
        return np.stack([convert_mel(item, source, target) for item in values])
    mel = convert_frames(as_mel(values, source), source, target)
    stride = source.frame_rate / target.frame_rate
    first = target.stft.offset / target.hop * stride - source.stft.offset / source.hop
    if not len(mel) or (first, stride) == (0, 1):
        return mel.copy()
    times = first + np.arange(max(round(len(mel) / stride), 1)) * stride
    bands = [np.interp(times, np.arange(len(mel)), band) for band in np.exp(target.to_log(mel)).T]
    return _compressed(np.stack(bands, axis=1), target)


def convert_frames(
    mel: np.ndarray, source: MelRecipe, target: MelRecipe, speed: float = 1.0
) -> np.ndarray:
    """Each frame of a checked mel in the bands of `target`, were its audio played at `speed`."""
    if source == target:
        return mel
    if not len(mel):
        return np.zeros((0, target.bands), np.float32)
    if _have_same_bands(source, target, speed):
        return _compressed(np.exp(source.to_log(mel)) * (mel > source.floor + 1e-5), target)
    filters = _filters_on_source_bins(source, target, speed)
    pieces = (mel[i : i + _PIECE_FRAMES] for i in range(0, len(mel), _PIECE_FRAMES))
    return _compressed(np.concatenate([_magnitudes(x, source) @ filters for x in pieces]), target)


def _have_same_bands(source: MelRecipe, target: MelRecipe, speed: float) -> bool:
    return (
        (speed, source.sample_rate) == (1, target.sample_rate)
        and np.array_equal(source.stft.window, target.stft.window)
        and np.array_equal(source.filters, target.filters)
    )


def _compressed(bands: np.ndarray, recipe: MelRecipe) -> np.ndarray:
    log = np.log(np.maximum(bands, recipe.min_magnitude))
    return np.clip(recipe.from_log(log), *recipe.limits).astype(np.float32)


def _magnitudes(mel: np.ndarray, recipe: MelRecipe) -> np.ndarray:
    bands = np.exp(recipe.to_log(np.maximum(mel, recipe.floor)))
    magnitudes = np.exp(np.log(bands / recipe.filters.sum(axis=0)) @ recipe.spread)
    magnitudes *= _low_cut(recipe)
    for _ in range(_MATCHING_ROUNDS):
        magnitudes *= (bands / (magnitudes @ recipe.filters)) @ recipe.spread
    return magnitudes * (mel.max(axis=1, keepdims=True) > recipe.floor + 1e-5)


def _low_cut(recipe: MelRecipe) -> np.ndarray:
    """Fades the bins below a raised lowest band: a copy of it there would be a rumble."""
    hertz = np.fft.rfftfreq(recipe.fft_size, 1 / recipe.sample_rate)
    is_raised = recipe.min_frequency > hertz[1]
    fade = np.clip((hertz / recipe.edges[1]) ** _LOW_ROLL_OFF, 0.005, 1) if is_raised else 1
    return np.asarray(fade, np.float32)


@functools.lru_cache(16)
def _filters_on_source_bins(source: MelRecipe, target: MelRecipe, speed: float) -> np.ndarray:
    """A `(source bins, target bands)` matrix, which also matches the two transforms' scales."""
    rate = source.sample_rate * speed
    ours = np.fft.rfftfreq(source.fft_size, 1 / rate)
    theirs = np.fft.rfftfreq(target.fft_size, 1 / target.sample_rate)
    moved = np.stack([np.interp(theirs, ours, row) for row in np.eye(len(ours))])
    covered = ours[source.filters.any(axis=1)]
    roll_off = np.maximum(theirs / covered[-1], 1) ** -_ROLL_OFF
    scale = target.stft.window_norm / source.stft.window_norm
    scale *= math.sqrt(target.sample_rate / rate)
    return (moved * roll_off * scale @ target.filters).astype(np.float32)
