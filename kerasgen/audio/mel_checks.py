"""Catches mels that were made by another recipe, which would otherwise come out as noise."""

from typing import Any

import numpy as np

from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import to_numpy

# Other toolkits floor a natural-log mel as low as ln(1e-10) = -23. Decibels reach -80 or less.
_LOWEST_LOG = -25.0


def as_mel(mel: Any, recipe: MelRecipe) -> np.ndarray:
    """One mel as float32, `(frames, bands)`, or an error that says what was expected."""
    values = to_numpy(mel)
    if values.ndim != 2 or values.shape[1] != recipe.bands:
        swapped = values.ndim == 2 and len(values) == recipe.bands
        fix = "Swap its last two axes." if swapped else "Compute it with `model.mel(wave)`."
        raise ValueError(
            f"The mel has shape {values.shape}, but this vocoder expects (frames, {recipe.bands}): "
            f"{recipe.bands} bands on the last axis. {fix}"
        )
    values = values.astype(np.float32, copy=False)
    if not values.size:
        return values
    if not np.isfinite(values).all():
        raise ValueError(
            "The mel holds NaN or infinite values; expected finite numbers. If you took the log "
            "yourself, floor the magnitudes at 1e-5 first."
        )
    if _has_other_scale(values, recipe):
        expected = {
            "log": "natural-log magnitudes, ln(max(m, 1e-5)), from -11.5 to about 2",
            "unit": "decibels scaled to [0, 1]",
        }[recipe.compression]
        raise ValueError(
            f"The mel runs from {values.min():.3g} to {values.max():.3g}, but this vocoder expects "
            f"{expected}. Convert it with `audio.convert_mel`, or compute it with "
            f"`model.mel(wave)`, which follows {recipe}."
        )
    return values


def _has_other_scale(mel: np.ndarray, recipe: MelRecipe) -> bool:
    low, high = mel.min(), mel.max()
    if recipe.compression == "unit":
        return low < -0.5 or high > 1.5
    # What full-scale audio can reach: in one band, as a tone; over all bands, as white noise.
    areas = recipe.filters.sum(axis=0)
    loudest_band = np.log(areas.max() * recipe.stft.window.sum())
    loudest_frame = np.log(areas * recipe.stft.window_norm).mean()
    # Normalised mels, such as [-4, 4], and log10 ones pile up on a whole number.
    clipped_below = -10 < low == round(low) < high and np.mean(mel == low) > 0.01
    return bool(
        not _LOWEST_LOG < low < loudest_frame
        or high > loudest_band + 1
        or mel.mean(axis=1).max() > loudest_frame + 0.7
        or clipped_below
    )
