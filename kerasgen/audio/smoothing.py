"""Makes a recording's mel look like a text-to-speech model's, to train a restorer on."""

import functools

import numpy as np
from keras import ops

from kerasgen import noise
from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.phase import alternate_projections
from kerasgen.audio.stft import STFT
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import join

_SMOOTHED_SHARE, _RENDERED_SHARE = 0.55, 0.65  # The second is a share of the first.
_BLUR_TAPS = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
_GUESSES = 6
_PITCH_DOUBT, _TIMING_DOUBT = 0.09, 1.7  # At full strength: as a share of the pitch, and in frames.
_FARTHEST_BANDS, _FARTHEST_FRAMES = 4, 3
_RENDERING_ITERATIONS, _RENDERING_DECIMATION = 10, 4


def blur(mel: Tensor) -> Tensor:
    """A binomial blur of `(batch, frames, bands)`, one frame and one band wide."""
    across = ops.matmul(mel, _band_blur(mel.shape[-1]))
    return sum(tap * x for tap, x in zip(_BLUR_TAPS, neighbours(across, 1, 2), strict=True))


def smoothed(log_mel: Tensor, recipe: MelRecipe, key: noise.Key, first_stream: int) -> Tensor:
    """Smooth about half of the natural-log mels `(batch, frames, bands)`, each by its own amount.

    A model that is unsure of pitch and timing predicts the mean of its guesses, and lets each
    harmonic wobble on its own. Some mels also get the jitter of a pass through Griffin-Lim.
    """
    draws = _Draws(key, first_stream, ops.shape(log_mel)[1], recipe)
    chosen = draws.amount()
    strength, bands = 0.15 + 0.85 * draws.amount(), recipe.bands

    def guesses(doubt: float) -> Tensor:
        paths = draws.field(_GUESSES, 6, 1)
        paths = paths - ops.mean(paths, axis=-1, keepdims=True)
        return (paths * doubt * strength * (0.3 + draws.amount()))[:, :, None]

    def wobble(size: float, frames: int, width: int) -> Tensor:
        return size * strength * draws.amount() * draws.field(bands, frames, width)

    offsets = ops.multiply(guesses(_PITCH_DOUBT), _bands_per_pitch(recipe)[:, None])
    mel = _mean_of_shifts(log_mel, offsets + wobble(0.3, 3, 5)[..., None], 2, _FARTHEST_BANDS)
    mel = _mean_of_shifts(mel, guesses(_TIMING_DOUBT), 1, _FARTHEST_FRAMES)
    mel = mel + 0.6 * strength * draws.amount() * (blur(mel) - mel)
    # A blur of the magnitudes, unlike one of their logs, fills the valleys between harmonics.
    size = ops.exp(mel)
    mel = ops.log(size + 0.5 * strength * draws.amount() * (blur(size) - size))
    mel = mel + wobble(0.15, 2, 3) + wobble(0.15, 3, 1)
    rendered = _rendered(mel, mel + wobble(0.3, 1, 1), recipe, draws)
    mel = ops.where(chosen < _SMOOTHED_SHARE * _RENDERED_SHARE, rendered, mel + wobble(0.08, 1, 1))
    return ops.where(chosen < _SMOOTHED_SHARE, ops.maximum(mel, recipe.log_floor), log_mel)


class _Draws:
    """Random values for each example. They are drawn at once, as each draw is slow to compile."""

    def __init__(
        self, key: noise.Key, stream: int, frames: int | Tensor, recipe: MelRecipe
    ) -> None:
        self.frames, self.used = frames, 0
        self.amounts = iter(ops.unstack(noise.uniform(key, stream, (16, 1, 1)), 16, axis=1))
        columns = 4 * recipe.bands + recipe.hop // _RENDERING_DECIMATION + 32
        self.normals = noise.normal(key, stream + 1, (frames + 2, columns))

    def amount(self) -> Tensor:
        """Uniform in (0, 1), `(batch, 1, 1)`."""
        return next(self.amounts)

    def normal(self, rows: int | Tensor, columns: int) -> Tensor:
        self.used += columns
        return self.normals[:, :rows, self.used - columns : self.used]

    def field(self, columns: int, frames_apart: int, columns_apart: int) -> Tensor:
        """`(batch, frames, columns)`, interpolated between Gaussians that lie so far apart."""
        knots = self.normal(self.frames // frames_apart + 2, columns // columns_apart + 2)

        def weights(size: int | Tensor, count: int | Tensor, apart: int) -> Tensor:
            places, knots = (ops.cast(ops.arange(n), "float32") for n in (size, count))
            return ops.relu(1 - ops.abs(places[:, None] / apart - knots))

        _, rows, width = ops.shape(knots)
        in_time = ops.einsum("tr,brw->btw", weights(self.frames, rows, frames_apart), knots)
        return ops.matmul(in_time, ops.transpose(weights(columns, width, columns_apart)))


def _mean_of_shifts(mel: Tensor, offsets: Tensor, axis: int, farthest: int) -> Tensor:
    """The mean of `mel` read at each of the fractional `offsets` on their last axis."""
    offsets = ops.clip(offsets, -farthest, farthest)
    return sum(
        ops.mean(ops.relu(1 - ops.abs(offsets - shift)), axis=-1) * moved
        for shift, moved in enumerate(neighbours(mel, axis, farthest), -farthest)
    )


def neighbours(mel: Tensor, axis: int, farthest: int) -> list[Tensor]:
    """`mel` moved by each distance along `axis`, with its ends repeated."""

    def part(x: Tensor, start: int | None, stop: int | None) -> Tensor:
        return x[(slice(None),) * axis + (slice(start, stop),)]

    first, last = [part(mel, None, 1)] * farthest, [part(mel, -1, None)] * farthest
    padded = ops.concatenate([*first, mel, *last], axis=axis)
    return [part(padded, i, i - 2 * farthest or None) for i in range(2 * farthest + 1)]


def _rendered(log_mel: Tensor, upper: Tensor, recipe: MelRecipe, draws: _Draws) -> Tensor:
    """The mel of Griffin-Lim's audio. Only low bands are worth the time; `upper` has the rest."""
    hop = max(recipe.hop // _RENDERING_DECIMATION, 1)
    size = recipe.fft_size // (2 * _RENDERING_DECIMATION) * 2
    stft = STFT(size, hop, min(recipe.stft.window_size // _RENDERING_DECIMATION, size))
    bins = size // 2 + 1
    low = int(np.argmax(recipe.filters[bins:].any(axis=0))) or recipe.bands
    inverse = np.linalg.pinv(recipe.filters)[:, :bins]
    magnitude = ops.relu(ops.matmul(ops.exp(log_mel), inverse))
    guess = ops.reshape(draws.normal(draws.frames, hop), (ops.shape(log_mel)[0], -1))
    wave = alternate_projections(
        stft, lambda x: x.with_magnitude(magnitude), guess, _RENDERING_ITERATIONS, 0.45
    )
    bands = ops.matmul(stft(wave).magnitude(), recipe.filters[:bins, :low])
    return join([ops.log(bands + 1e-12), upper[..., low:]])


def _bands_per_pitch(recipe: MelRecipe) -> np.ndarray:
    """How many bands each band's harmonics move, per share of change in the pitch."""
    centres = recipe.edges[1:-1]
    return (centres / np.gradient(recipe.edges)[1:-1]).astype(np.float32)


@functools.cache
def _band_blur(bands: int) -> np.ndarray:
    eye, band = np.eye(bands, dtype=np.float32), np.arange(bands)
    moved = [tap * eye[:, np.clip(band + i, 0, bands - 1)] for i, tap in enumerate(_BLUR_TAPS, -2)]
    return np.sum(moved, axis=0)
