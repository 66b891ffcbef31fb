"""Mel recipes: every choice that stands between a waveform and a vocoder's input."""

import dataclasses
import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from keras import ops

from kerasgen import backend
from kerasgen.audio.stft import STFT
from kerasgen.backend import Tensor
from kerasgen.checks import require_choice

_TILE_FRAMES = 256
_NEPERS_PER_DECIBEL = math.log(10) / 20


@dataclasses.dataclass(frozen=True)
class MelRecipe:
    """How a mel spectrogram is computed. The defaults are Tacotron 2's.

    Frames are centred, with reflect padding, and bands sum magnitudes, not powers.

    Attributes:
        sample_rate: Samples per second.
        hop: Samples between frames.
        fft_size: Samples in each Fourier transform.
        window_size: Samples in the Hann window; `None` means `fft_size`.
        bands: The number of mel bands.
        min_frequency: Where the lowest band starts, in Hz.
        max_frequency: Where the highest band ends; `None` means 8,000 Hz, or half the sample
            rate if that is less.
        scale: "slaney" has filters of equal area, "htk" of equal height.
        compression: "log" is ln(max(m, 1e-5)). "unit" divides m by the window's norm and maps
            -80 to 20 dB onto [0, 1].
    """

    sample_rate: int = 22050
    hop: int = 256
    fft_size: int = 1024
    window_size: int | None = None
    bands: int = 80
    min_frequency: float = 0.0
    max_frequency: float | None = None
    scale: Literal["slaney", "htk"] = "slaney"
    compression: Literal["log", "unit"] = "log"

    def __post_init__(self) -> None:
        low, high = self._frequency_range
        rules = {
            "`sample_rate`, `hop` and `bands` must be positive integers": all(
                isinstance(n, int) and n > 0 for n in (self.sample_rate, self.hop, self.bands)
            ),
            "`window_size` must lie between twice the `hop` and `fft_size`": (
                2 * self.hop <= self.stft.window_size <= self.fft_size
            ),
            "`fft_size` must be even": self.fft_size % 2 == 0,
            "the frequencies must rise from 0 or more to at most half the `sample_rate`": (
                0 <= low < high <= self.sample_rate / 2
            ),
            '`scale` must be "slaney" or "htk"': self.scale in ("slaney", "htk"),
            '`compression` must be "log" or "unit"': self.compression in ("log", "unit"),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"In a mel recipe, {rule}. Got {self}.")
        if not self.filters.any(axis=0).all():
            raise ValueError(f"Some bands are empty. Lower `bands` or raise `fft_size` in {self}.")

    @cached_property
    def stft(self) -> STFT:
        return STFT(self.fft_size, self.hop, self.window_size or self.fft_size)

    @cached_property
    def filters(self) -> np.ndarray:
        """The triangular filters, `(bins, bands)`."""
        to_mel, to_hertz = _SCALES[self.scale]
        first, last = to_mel(np.array(self._frequency_range))
        edges = to_hertz(np.linspace(first, last, self.bands + 2))
        low, centre, high = edges[:-2], edges[1:-1], edges[2:]
        hertz = np.fft.rfftfreq(self.fft_size, 1 / self.sample_rate)[:, None]
        rising, falling = (hertz - low) / (centre - low), (high - hertz) / (high - centre)
        height = 2 / (high - low) if self.scale == "slaney" else 1
        return (np.maximum(0, np.minimum(rising, falling)) * height).astype(np.float32)

    @cached_property
    def spread(self) -> np.ndarray:
        """A `(bands, bins)` matrix that interpolates. Bins outside all bands copy the nearest."""
        filters = self.filters
        spread = (filters / filters.max(axis=0)).T.copy()
        distances = np.abs(filters.argmax(axis=0)[:, None] - np.arange(len(filters)))
        outside = np.flatnonzero(~spread.any(axis=0))
        spread[distances.argmin(axis=0)[outside], outside] = 1
        return spread / spread.sum(axis=0)

    @property
    def floor(self) -> float:
        """The value of a silent band."""
        return math.log(1e-5) if self.compression == "log" else 0.0

    def to_log(self, mel: Any) -> Any:
        """The natural log of each band's magnitude, whatever the compression."""
        if self.compression == "log":
            return mel
        return (100 * mel - 80) * _NEPERS_PER_DECIBEL + math.log(self.stft.window_norm)

    def from_magnitude(self, magnitude: Tensor) -> Tensor:
        """The mel of STFT magnitudes, `(batch, frames, bins)`."""
        return self.from_bands(ops.matmul(magnitude, self.filters))

    def from_bands(self, bands: Tensor) -> Tensor:
        """The mel of the bands' magnitudes."""
        log = ops.log(ops.maximum(bands, 1e-5))
        if self.compression == "log":
            return log
        return ops.clip((log - self.to_log(0.0)) / (100 * _NEPERS_PER_DECIBEL), 0.0, 1.0)

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        """The mel of `(samples,)`: `(samples // hop + 1, bands)`, or no frames for no samples."""
        if not len(wave):
            return np.zeros((0, self.bands), np.float32)
        frames = len(wave) // self.hop + 1
        tile = _TILE_FRAMES * self.hop
        span = tile + sum(self.stft.padding)
        padded = np.pad(wave, self.fft_size // 2, mode="reflect")
        tiles = []
        for start in range(0, frames * self.hop, tile):
            piece = padded[start : start + span]
            piece = np.pad(piece, (0, span - len(piece)))
            tiles.append(backend.to_numpy(_compiled_mel(self)(piece[None]))[0])
        return np.concatenate(tiles)[:frames]

    @property
    def _frequency_range(self) -> tuple[float, float]:
        return self.min_frequency, self.max_frequency or min(8000, self.sample_rate / 2)


@cache
def _compiled_mel(recipe: MelRecipe) -> Callable[[np.ndarray], Tensor]:
    return backend.jit(
        lambda waves: recipe.from_magnitude(recipe.stft.of_padded(waves).magnitude())
    )


# Slaney's scale is linear up to 1 kHz, which is mel 15, and logarithmic above.
_SLANEY_STEP = math.log(6.4) / 27
_SCALES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], ...]] = {
    "slaney": (
        lambda f: np.minimum(f, 1000) * 0.015 + np.log(np.maximum(f, 1000) / 1000) / _SLANEY_STEP,
        lambda m: np.minimum(m, 15) / 0.015 * np.exp(np.maximum(m - 15, 0) * _SLANEY_STEP),
    ),
    "htk": (lambda f: np.log1p(f / 700), lambda m: 700 * np.expm1(m)),
}

RECIPES = {
    **dict.fromkeys(("tacotron2", "fastspeech2", "speechbrain", "philsyn"), MelRecipe()),
    "lmnt": MelRecipe(min_frequency=20, max_frequency=11025, scale="htk", compression="unit"),
}


def resolve_recipe(recipe: str | dict[str, Any] | MelRecipe) -> MelRecipe:
    """A recipe from its name, its fields or itself."""
    if isinstance(recipe, str):
        require_choice("mel_recipe", recipe, RECIPES)
        return RECIPES[recipe]
    return MelRecipe(**recipe) if isinstance(recipe, dict) else recipe
