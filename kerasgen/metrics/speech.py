"""Scores of speech. All but `mel_distance` need the `eval` extra, and work at 16 kHz."""

import warnings
from typing import Any

import numpy as np

from kerasgen import audio
from kerasgen.audio.waves import as_waves
from kerasgen.checks import require_extra

_RATE = 16_000


def mel_distance(real: Any, made: Any, recipe: audio.MelRecipe) -> float:
    """The mean absolute difference between two clips' natural-log mels."""
    first, second = (recipe.to_log(recipe(wave)) for wave in _aligned(real, made))
    return float(np.abs(first - second).mean())


def pesq(real: Any, made: Any, sample_rate: int) -> float:
    """Wide-band PESQ (ITU-T P.862.2), from 1 to 4.64. NaN if `real` is too short or silent."""
    require_extra("eval", "pesq")
    import pesq as library

    try:
        return float(
            library.pesq(_RATE, *audio.resample(_aligned(real, made), sample_rate, _RATE), "wb")
        )
    except (library.BufferTooShortError, library.NoUtterancesError):
        return np.nan


def stoi(real: Any, made: Any, sample_rate: int) -> float:
    """Short-time objective intelligibility, up to 1. NaN with under about 0.4 s of speech."""
    require_extra("eval", "pystoi")
    import pystoi

    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            return float(
                pystoi.stoi(*audio.resample(_aligned(real, made), sample_rate, _RATE), _RATE)
            )
        except (RuntimeWarning, np.exceptions.AxisError):
            return np.nan


def dnsmos(made: Any, sample_rate: int) -> tuple[float, float]:
    """The opinion scores that DNSMOS predicts, from 1 to 5: P.835 overall, and P.808."""
    require_extra("eval", "speechmos")
    from speechmos import dnsmos as library

    scores = library.run(np.clip(audio.resample(made, sample_rate, _RATE), -1, 1), _RATE)
    return float(scores["ovrl_mos"]), float(scores["p808_mos"])


def _aligned(real: Any, made: Any) -> np.ndarray:
    length = min(len(real), len(made))  # A vocoder fills up the last frame.
    return np.stack([as_waves(wave)[:length] for wave in (real, made)])
