"""Catches mels that were made by another recipe, which would otherwise come out as noise."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kerasgen.audio.mel import RECIPES, MelRecipe
from kerasgen.backend import to_numpy

# Other toolkits floor a natural-log mel as low as ln(1e-10) = -23. Decibels reach -80 or less.
_LOWEST_LOG = -25.0
# Telling the base of a log takes this many frames. A stream is judged by its opening.
_TELLING_FRAMES, _OPENING_FRAMES = 32, 128
_SCALES = {
    "log": "natural-log magnitudes",
    "log10": "log10 magnitudes",
    "unit": "decibels scaled to [0, 1]",
    "symmetric": "decibels scaled to [-4, 4]",
}


def as_mel(mel: Any, recipe: MelRecipe, is_named: bool = True) -> np.ndarray:
    """One mel as float32, `(frames, bands)`, or an error that says what was expected.

    Unless the user has named the recipe, the mel must also not look like log10 speech.
    """
    values = to_numpy(mel)
    if values.ndim != 2 or values.shape[1] != recipe.bands:
        swapped = values.ndim == 2 and len(values) == recipe.bands
        raise ValueError(
            f"The mel has shape {values.shape}, but this vocoder expects (frames, {recipe.bands}): "
            f"{recipe.bands} bands on the last axis. "
            + ("Swap its last two axes." if swapped else recipe_advice(values))
        )
    values = values.astype(np.float32, copy=False)
    if not values.size:
        return values
    if not np.isfinite(values).all():
        raise ValueError(
            "The mel holds NaN or infinite values; expected finite numbers. If you took the log "
            "yourself, floor the magnitudes at 1e-5 first."
        )
    # Batches are padded with zeros, which as logs would be a roar. No sound gives such a frame.
    if not (has_sound := values.any(axis=1, keepdims=True)).all():
        values = np.where(has_sound, values, np.float32(recipe.floor))
    is_impossible = _has_other_scale(values, recipe)
    if is_impossible or (not is_named and _is_log10_speech(values, recipe)):
        raise ValueError(
            f"The mel runs from {values.min():.3g} to {values.max():.3g}, but this vocoder expects "
            f"{_SCALES[recipe.compression]}, by {recipe}. {recipe_advice(values, unlike=recipe)}"
            + ("" if is_impossible else " If it is only very loud, name the vocoder's own recipe.")
        )
    return values


def oriented(mel: Any, bands: int) -> np.ndarray:
    """One mel with its bands last, from either axis order and maybe a batch of one."""
    values = to_numpy(mel)
    values = values[0] if values.ndim == 3 and len(values) == 1 else values
    is_swapped = values.ndim == 2 and values.shape[1] != bands and len(values) == bands
    return values.T if is_swapped else values


def checked_chunks(
    chunks: Iterable[Any], recipe: MelRecipe, is_named: bool
) -> Iterator[np.ndarray]:
    """`as_mel` for the chunks of one mel. A loud stretch in the middle is not taken for log10."""
    opening = np.zeros((0, recipe.bands), np.float32)
    for chunk in chunks:
        chunk = as_mel(chunk, recipe)
        if not is_named and len(opening) < _OPENING_FRAMES:
            opening = as_mel(np.concatenate([opening, chunk]), recipe, is_named)
        yield chunk


def recipe_advice(*readings: np.ndarray, unlike: MelRecipe | None = None) -> str:
    """What to do with a mel that does not fit, given one or more ways to read it."""
    mels = [mel for mel in readings if mel.ndim == 2 and mel.size and np.isfinite(mel).all()]
    if names := [name for mel in mels for name in _likely_recipes(mel, unlike)]:
        options = " or ".join(f'`recipe="{name}"`' for name in names)
        return f"It looks like another toolkit's: try {options} (`--recipe` in the command)."
    return "Pass its `recipe`, undo any standardising, or compute it with `model.mel(wave)`."


def _likely_recipes(mel: np.ndarray, unlike: MelRecipe | None) -> list[str]:
    """The first name of each recipe that could have given `mel`, on the likeliest scale."""
    fitting: dict[MelRecipe, str] = {}
    for name, recipe in RECIPES.items():
        if recipe != unlike and recipe.bands == mel.shape[1]:
            low, high = np.add(recipe.limits, (-0.01, 0.01))
            if low <= mel.min() and mel.max() <= high and not _has_other_scale(mel, recipe):
                fitting.setdefault(recipe, name)
    plain = MelRecipe()
    is_log10 = mel.shape[1] == plain.bands and _is_log10_speech(mel, plain)
    for compression in ("unit", "log10") if is_log10 else ("unit", "symmetric", "log"):
        if names := [name for r, name in fitting.items() if r.compression == compression]:
            return names
    return []


def _has_other_scale(mel: np.ndarray, recipe: MelRecipe) -> bool:
    low, high = mel.min(), mel.max()
    least, most = recipe.limits
    if np.isfinite(least):
        slack = (most - least) / 2 if recipe.compression == "unit" else 1.5
        return low < least - slack or high > most + slack
    # What full-scale audio can reach: in one band, as a tone; over all bands, as white noise.
    areas = recipe.filters.sum(axis=0)
    loudest_band = np.log(areas.max() * recipe.stft.window.sum())
    loudest_frame = np.log(areas * recipe.stft.window_norm).mean()
    # Normalised mels, such as [-4, 4], and log10 ones pile up on a whole number.
    piles_up = low == round(low) < high and np.sum(mel == low) > (
        2 if low == -4 else mel.size / 100
    )
    return bool(
        not _LOWEST_LOG < recipe.to_log(low) < loudest_frame
        or recipe.to_log(high) > loudest_band + 1
        or recipe.to_log(mel.mean(axis=1).max()) > loudest_frame + 0.7
        or (piles_up and low >= -10 and recipe.compression == "log")
    )


def _is_log10_speech(mel: np.ndarray, recipe: MelRecipe) -> bool:
    """Whether a mel that should be in natural logs is in common ones, and so 2.3 times too flat.

    It would be a din that swells like speech, never falls quiet, and lacks the flicker of noise.
    """
    mel = mel[mel.max(axis=1) > -10]  # Digital silence tells nothing.
    if recipe.compression != "log" or recipe.scale != "slaney" or len(mel) < _TELLING_FRAMES:
        return False
    quietest, typical, loudest = np.percentile(mel, (2, 50, 100))
    if loudest - quietest > 6.2 or typical < -4 or loudest > 1.5:
        return False
    flicker = np.median(np.abs(np.diff(mel[:, : recipe.bands // 2], 2, axis=0)))
    return bool(mel.mean(axis=1).std() > 0.25 and flicker < 0.3)
