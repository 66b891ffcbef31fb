"""Gives a text-to-speech model's smooth mel the detail of a recording's."""

import numpy as np
from keras import ops

from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.smoothing import blur, neighbours
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import join
from kerasgen.layers.module import Module
from kerasgen.models.diffwave.networks.residual_stack import ResidualStack

_DILATIONS = (1, 2, 3, 1)
_LOW_HERTZ, _LOW_WEIGHT = 1250, 3  # Roughness is heard mostly in the first few harmonics.
_CONTRAST_FRAMES, _CONTRAST_BANDS = 8, 8
_LEVEL_FRAMES = 3  # On each side.


class MelRestorer(Module):
    """Corrects a natural-log mel, whatever its level. A gate in each frame spares sharp ones."""

    def __init__(self, recipe: MelRecipe, width: int, name: str) -> None:
        super().__init__(name)
        self.silence, bands = recipe.log_floor, recipe.bands
        self.log_areas = np.log(recipe.filters.sum(axis=0))
        centres = recipe.filters.argmax(axis=0) * recipe.sample_rate / recipe.fft_size
        weights = np.where(centres < _LOW_HERTZ, _LOW_WEIGHT, 1)
        self.band_weights = (weights / weights.mean()).astype(np.float32)
        groups = np.eye(bands)[np.arange(bands) // _CONTRAST_BANDS].astype(np.float32)
        groups = groups[:, groups.any(axis=0)]
        self.band_groups = groups / groups.sum(axis=0)
        self.stack = ResidualStack(
            3 * bands, 3 * bands + 1, width, _DILATIONS, name=self.child_name("stack")
        )

    def call(self, log_mel: Tensor) -> Tensor:
        density = ops.subtract(log_mel, self.log_areas)
        soft = blur(density)
        fine, coarse = ops.clip(density - soft, -3, 3), ops.clip(soft - blur(blur(soft)), -3, 3)
        shape = ops.maximum(density - ops.logsumexp(density, axis=-1, keepdims=True), -14)
        output = self.stack(join([shape / 2 + 3, 3 * fine, 3 * ops.abs(fine)]))
        extra, fine_gain, coarse_gain = ops.split(output[..., 1:], 3, axis=-1)
        correction = ops.sigmoid(output[..., :1]) * (
            0.6 * extra + 2 * fine_gain * fine + 2 * coarse_gain * coarse
        )
        audible = ops.cast(log_mel > self.silence + 1e-3, "float32")
        return ops.maximum(log_mel + audible * ops.clip(correction, -4, 3), self.silence)

    def at_level_of(self, given: Tensor, restored: Tensor) -> Tensor:
        """Take back the loudness that sharper peaks add, which is audible in a pure tone."""
        before, after = (
            ops.logsumexp(2 * x, axis=-1, keepdims=True) / 2 for x in (given, restored)
        )
        nearby = neighbours(after - before, 1, _LEVEL_FRAMES)
        levelled = ops.maximum(restored - sum(nearby) / len(nearby), self.silence)
        return ops.where(given > self.silence + 1e-3, levelled, given)

    def errors(self, restored: Tensor, true: Tensor) -> Tensor:
        """The loss of each example. The absolute error alone would smooth what is uncertain."""
        error = ops.mean(ops.multiply(ops.abs(restored - true), self.band_weights), axis=(1, 2))
        flatness = ops.abs(self._contrast(restored) - self._contrast(true))
        return error + ops.mean(flatness, axis=(1, 2))

    def _contrast(self, log_mel: Tensor) -> Tensor:
        power = ops.matmul(ops.square(log_mel - blur(log_mel)), self.band_groups)
        batch, frames, groups = ops.shape(power)
        power = power[:, : frames // _CONTRAST_FRAMES * _CONTRAST_FRAMES]
        patches = ops.reshape(power, (batch, -1, _CONTRAST_FRAMES, groups))
        return ops.sqrt(ops.mean(patches, axis=2) + 1e-4)
