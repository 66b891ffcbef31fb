"""Mel recipes: every choice that stands between a waveform and a vocoder's input."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from keras import ops

from kerasgen import backend
from kerasgen.audio.stft import STFT
from kerasgen.backend import Tensor
from kerasgen.checks import require_choice

_TILE_FRAMES = 256
_NEPERS_PER_DECIBEL = math.log(10) / 20


class _Compression(NamedTuple):
    """A band's natural log is `zero + unit * value`, and values are clipped to `limits`."""

    unit: float = 1.0
    zero: float = 0.0
    limits: tuple[float, float] = (-math.inf, math.inf)
    per_window_norm: bool = False


_COMPRESSIONS = {
    "log": _Compression(),
    "log10": _Compression(math.log(10)),
    "unit": _Compression(100 * _NEPERS_PER_DECIBEL, -80 * _NEPERS_PER_DECIBEL, (0, 1), True),
    "symmetric": _Compression(12.5 * _NEPERS_PER_DECIBEL, -30 * _NEPERS_PER_DECIBEL, (-4, 4)),
}


@dataclasses.dataclass(frozen=True)
class MelRecipe:
    """How a mel spectrogram is computed. The defaults are Tacotron 2's.

    The signal is padded by reflection, and bands sum magnitudes, not powers.

    Attributes:
        sample_rate: Samples per second.
        hop: Samples between frames.
        fft_size: Samples in each Fourier transform.
        window_size: Samples in the Hann window; `None` means `fft_size`.
        bands: The number of mel bands.
        min_frequency: Where the lowest band starts, in Hz.
        max_frequency: Where the highest band ends. `None` means half the sample rate, as in
            librosa. "auto" means 8,000 Hz, or half the sample rate if that is less.
        scale: "slaney" has filters of equal area, "htk" of equal height.
        compression: "log" is the natural log of each band's magnitude m, and "log10" the common
            one. "unit" divides m by the window's norm and maps -80 to 20 dB onto [0, 1].
            "symmetric" maps -80 to 20 dB of m itself onto [-4, 4].
        min_magnitude: The least m, before compression.
        frames: "centred" puts frame k on sample k * hop. "shifted", as in HiFi-GAN, puts it half a
            hop later, and gives one frame fewer.
    """

    sample_rate: int = 22050
    hop: int = 256
    fft_size: int = 1024
    window_size: int | None = None
    bands: int = 80
    min_frequency: float = 0.0
    max_frequency: float | Literal["auto"] | None = "auto"
    scale: Literal["slaney", "htk"] = "slaney"
    compression: Literal["log", "log10", "unit", "symmetric"] = "log"
    min_magnitude: float = 1e-5
    frames: Literal["centred", "shifted"] = "centred"

    def __post_init__(self) -> None:
        if self.max_frequency is None:  # Stored as a number: in files, null means "auto".
            object.__setattr__(self, "max_frequency", self.sample_rate / 2)
        low, high = self.frequency_range
        rules = {
            "`fft_size` may be at most 16,384, and `bands` 1,024": (
                self.fft_size <= 2**14 and self.bands <= 2**10
            ),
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
            '`max_frequency` must be a number, None or "auto"': (
                self.max_frequency in (high, "auto")
            ),
            '`scale` must be "slaney" or "htk"': self.scale in ("slaney", "htk"),
            f"`compression` must be one of {list(_COMPRESSIONS)}": (
                self.compression in _COMPRESSIONS
            ),
            "`min_magnitude` must lie between 1e-12 and 1": 1e-12 <= self.min_magnitude < 1,
            '`frames` must be "centred" or "shifted"': self.frames in ("centred", "shifted"),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"In a mel recipe, {rule}. Got {self}.")
        if not self.filters.any(axis=0).all():
            raise ValueError(f"Some bands are empty. Lower `bands` or raise `fft_size` in {self}.")

    @cached_property
    def stft(self) -> STFT:
        offset = self.hop // 2 if self.frames == "shifted" else 0
        return STFT(self.fft_size, self.hop, self.window_size or self.fft_size, offset)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop

    @property
    def frequency_range(self) -> tuple[float, float]:
        if isinstance(self.max_frequency, numbers.Real):
            return self.min_frequency, float(self.max_frequency)
        return self.min_frequency, min(8000, self.sample_rate / 2)

    @cached_property
    def edges(self) -> np.ndarray:
        """The frequencies at which the filters start, peak and end: `bands + 2` of them."""
        to_mel, to_hertz = _SCALES[self.scale]
        first, last = to_mel(np.array(self.frequency_range))
        return to_hertz(np.linspace(first, last, self.bands + 2))

    @cached_property
    def filters(self) -> np.ndarray:
        """The triangular filters, `(bins, bands)`."""
        low, centre, high = self.edges[:-2], self.edges[1:-1], self.edges[2:]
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

    @cached_property
    def _compression(self) -> _Compression:
        plain = _COMPRESSIONS[self.compression]
        extra = math.log(self.stft.window_norm) if plain.per_window_norm else 0
        return plain._replace(zero=plain.zero + extra)

    @property
    def limits(self) -> tuple[float, float]:
        """The values to which the compression clips. A plain log has infinite ones."""
        return self._compression.limits

    @property
    def floor(self) -> float:
        """The value of a silent band."""
        return float(max(self.from_log(math.log(self.min_magnitude)), self.limits[0]))

    @property
    def log_floor(self) -> float:
        """The natural log of a silent band's magnitude."""
        return self.to_log(self.floor)

    def to_log(self, mel: Any) -> Any:
        """The natural log of each band's magnitude, whatever the compression."""
        return mel * self._compression.unit + self._compression.zero

    def from_log(self, log: Any) -> Any:
        """The inverse of `to_log`. It does not clip."""
        return (log - self._compression.zero) / self._compression.unit

    def from_magnitude(self, magnitude: Tensor) -> Tensor:
        """The mel of STFT magnitudes, `(batch, frames, bins)`."""
        return self.from_bands(ops.matmul(magnitude, self.filters))

    def from_bands(self, bands: Tensor) -> Tensor:
        """The mel of the bands' magnitudes."""
        log = ops.log(ops.maximum(bands, self.min_magnitude))
        return ops.clip(self.from_log(log), *map(float, self.limits))

    def frame_count(self, samples: Any) -> Any:
        return samples // self.hop + int(self.frames == "centred")

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        """The mel of `(samples,)`: `(frame_count(samples), bands)`, or no frames for no samples."""
        frames = self.frame_count(len(wave))
        if not len(wave) or not frames:
            return np.zeros((0, self.bands), np.float32)
        tile = _TILE_FRAMES * self.hop
        span = tile + sum(self.stft.padding)
        padded = np.pad(wave, self.stft.padding[0], mode="reflect")
        tiles = []
        for start in range(0, frames * self.hop, tile):
            piece = padded[start : start + span]
            piece = np.pad(piece, (0, span - len(piece)))
            tiles.append(backend.to_numpy(_compiled_mel(self)(piece[None]))[0])
        return np.concatenate(tiles)[:frames]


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

_ESPNET = MelRecipe(min_frequency=80, max_frequency=7600, compression="log10", min_magnitude=1e-10)
_FULL_BAND = MelRecipe(sample_rate=24000, bands=100, max_frequency=None)

RECIPES = {
    **dict.fromkeys(("tacotron2", "fastspeech2", "speechbrain", "philsyn"), MelRecipe()),
    **dict.fromkeys(("hifigan", "matcha"), MelRecipe(frames="shifted")),
    "espnet": _ESPNET,
    "speecht5": dataclasses.replace(_ESPNET, sample_rate=16000),
    "vocos": dataclasses.replace(_FULL_BAND, scale="htk", min_magnitude=1e-7),
    "f5tts": dataclasses.replace(_FULL_BAND, scale="htk"),
    "bigvgan": dataclasses.replace(_FULL_BAND, frames="shifted"),
    "coqui": MelRecipe(max_frequency=None, compression="symmetric"),
    "lmnt": MelRecipe(min_frequency=20, max_frequency=11025, scale="htk", compression="unit"),
}


type RecipeLike = str | dict[str, Any] | MelRecipe


def resolve_recipe(recipe: RecipeLike) -> MelRecipe:
    """A recipe from its name, its fields or itself."""
    if isinstance(recipe, str):
        require_choice("recipe", recipe, RECIPES)
        return RECIPES[recipe]
    return MelRecipe(**recipe) if isinstance(recipe, dict) else recipe
