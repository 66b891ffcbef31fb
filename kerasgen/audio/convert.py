"""Turns a mel of one recipe into the mel that another would have given."""

import math
from typing import Any

import numpy as np

from kerasgen.audio.mel import MelRecipe, resolve_recipe
from kerasgen.audio.mel_checks import as_mel
from kerasgen.backend import to_numpy

_MATCHING_ROUNDS = 12
_PIECE_FRAMES = 4096
_ROLL_OFF = 2  # Above the source's top band, magnitudes fall with this power of the frequency.


def convert_mel(mel: Any, source: str | MelRecipe, target: str | MelRecipe) -> np.ndarray:
    """Convert `(frames, bands)`, or a batch, between recipes or their names in `RECIPES`.

    It finds the smoothest spectrum that has this mel, and takes that spectrum's mel. Frequencies
    that the source lacks are guessed from its nearest band. With another frame rate, the result
    has another number of frames.
    """
    source, target, values = resolve_recipe(source), resolve_recipe(target), to_numpy(mel)
    if values.ndim == 3:
        return np.stack([convert_mel(item, source, target) for item in values])
    values = as_mel(values, source)
    if source == target:
        return values.copy()
    if not len(values):
        return np.zeros((0, target.bands), np.float32)
    filters = _filters_on_source_bins(source, target)
    pieces = (values[i : i + _PIECE_FRAMES] for i in range(0, len(values), _PIECE_FRAMES))
    bands = np.concatenate([_magnitudes(piece, source) @ filters for piece in pieces])
    stride = (target.hop / target.sample_rate) / (source.hop / source.sample_rate)
    if stride != 1:
        times = np.arange(max(round(len(bands) / stride), 1)) * stride
        bands = np.stack([np.interp(times, np.arange(len(bands)), band) for band in bands.T], 1)
    return to_numpy(target.from_bands(bands.astype(np.float32)))


def _magnitudes(mel: np.ndarray, recipe: MelRecipe) -> np.ndarray:
    bands = np.exp(recipe.to_log(np.maximum(mel, recipe.floor)))
    magnitudes = np.exp(np.log(bands / recipe.filters.sum(axis=0)) @ recipe.spread)
    for _ in range(_MATCHING_ROUNDS):
        magnitudes *= (bands / (magnitudes @ recipe.filters)) @ recipe.spread
    return magnitudes * (mel.max(axis=1, keepdims=True) > recipe.floor + 1e-5)


def _filters_on_source_bins(source: MelRecipe, target: MelRecipe) -> np.ndarray:
    """A `(source bins, target bands)` matrix, which also matches the two transforms' scales."""
    ours, theirs = (np.fft.rfftfreq(r.fft_size, 1 / r.sample_rate) for r in (source, target))
    moved = np.stack([np.interp(theirs, ours, row) for row in np.eye(len(ours))])
    roll_off = np.maximum(theirs / ours[source.filters.any(axis=1)][-1], 1) ** -_ROLL_OFF
    scale = target.stft.window_norm / source.stft.window_norm
    scale *= math.sqrt(target.sample_rate / source.sample_rate)
    return (moved * roll_off * scale @ target.filters).astype(np.float32)
