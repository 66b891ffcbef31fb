"""The short-time Fourier transform, in `keras.ops` and float32.

`ops.stft` and `ops.istft` disagree between backends near the ends of a signal, so framing and
overlap-add are spelled out here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from kerasgen.audio import matrix_dft
from kerasgen.backend import Tensor, map_fft, portable
from kerasgen.backend.kernels import join, pad

_TINY_POWER = 1e-24  # Keeps silence from dividing by zero, in gradients too.


class Spectrum(NamedTuple):
    """A complex spectrogram, `(batch, frames, bins)`. Keras has no portable complex type."""

    real: Tensor
    imag: Tensor

    def power(self) -> Tensor:
        return self.real * self.real + self.imag * self.imag

    def magnitude(self) -> Tensor:
        return ops.sqrt(self.power() + _TINY_POWER)

    def times(self, gain: Tensor) -> "Spectrum":
        return Spectrum(self.real * gain, self.imag * gain)

    def plus(self, other: "Spectrum") -> "Spectrum":
        return Spectrum(self.real + other.real, self.imag + other.imag)

    def turned(self, other: "Spectrum") -> "Spectrum":
        """The complex product."""
        return Spectrum(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def conjugate(self) -> "Spectrum":
        return Spectrum(self.real, -self.imag)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Spectrum":
        return Spectrum(function(self.real), function(self.imag))

    def with_magnitude(self, magnitude: Tensor) -> "Spectrum":
        return self.times(magnitude * ops.rsqrt(self.power() + _TINY_POWER))

    def no_longer_than(self, limit: float) -> "Spectrum":
        return self.times(limit * ops.rsqrt(ops.maximum(self.power(), limit**2)))


@dataclass(frozen=True)
class STFT:
    """A transform with a periodic Hann window, whose frame k is centred on k * hop + offset."""

    fft_size: int
    hop: int
    window_size: int
    offset: int = 0

    @cached_property
    def window(self) -> np.ndarray:
        hann = np.hanning(self.window_size + 1)[:-1]
        spare = self.fft_size - self.window_size
        return np.pad(hann, (spare // 2, spare - spare // 2)).astype(np.float32)

    @cached_property
    def window_norm(self) -> float:
        """The root mean square that unit white noise has in each bin."""
        return float(np.linalg.norm(self.window))

    @property
    def hops_per_frame(self) -> int:
        return -(-self.fft_size // self.hop)

    @property
    def padding(self) -> tuple[int, int]:
        """The samples that `frames * hop` samples need on each side to give `frames` frames."""
        before = self.fft_size // 2 - self.offset
        return before, (self.hops_per_frame - 1) * self.hop - before

    def __call__(self, waves: Tensor) -> Spectrum:
        """Transform `(batch, frames * hop)`, taking it to be zero outside."""
        return self.of_padded(pad(waves, ((0, 0), self.padding)))

    def of_padded(self, waves: Tensor) -> Spectrum:
        """Transform waves that already have their `padding`."""
        batch, samples = ops.shape(waves)
        hops = ops.reshape(waves, (batch, samples // self.hop, self.hop))
        last = self.hops_per_frame - 1
        frames = join([hops[:, i : i - last or None] for i in range(last + 1)])
        return Spectrum(
            *self._by_frame("rfft", ops.multiply(frames[..., : self.fft_size], self.window))
        )

    def inverse(self, spectrum: Spectrum) -> Tensor:
        """The least-squares waves, `(batch, frames * hop)`. They fade out near each end."""
        frames = ops.multiply(self._by_frame("irfft", tuple(spectrum)), self._synthesis_window)
        last = self.hops_per_frame - 1
        if self.fft_size % self.hop:
            frames = pad(frames, ((0, 0), (0, 0), (0, -self.fft_size % self.hop)))
        hops = sum(
            pad(frames[..., i * self.hop : (i + 1) * self.hop], ((0, 0), (i, last - i), (0, 0)))
            for i in range(last + 1)
        )
        before, after = self.padding
        batch, count, _ = ops.shape(hops)
        return ops.reshape(hops, (batch, count * self.hop))[:, before : -after or None]

    def filter(self, waves: Tensor, gain: Tensor) -> Tensor:
        """Apply a gain per frame and bin."""
        return self.inverse(self(waves).times(gain))

    def _by_frame(self, name: str, frames: Any) -> Any:
        if portable.get():
            return getattr(matrix_dft, name)(frames)
        return map_fft(getattr(ops, name), frames, self.fft_size)

    @cached_property
    def _synthesis_window(self) -> np.ndarray:
        squares = np.pad(self.window**2, (0, -self.fft_size % self.hop))
        overlap = squares.reshape(-1, self.hop).sum(axis=0)
        return self.window / np.resize(overlap, self.fft_size)
