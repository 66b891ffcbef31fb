"""Predicts STFT magnitudes from a mel, whatever its loudness."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.phase import alternate_projections
from kerasgen.audio.stft import Spectrum
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad
from kerasgen.layers.module import Module
from kerasgen.models.diffwave.networks.residual_stack import ResidualStack

_DILATIONS = (1, 1, 2, 1, 1)
_MOMENTUM = 0.47


class MagnitudePrior(Module):
    """Learns the fine structure that the mel's bands smooth over, as a gain on their envelope."""

    def __init__(self, recipe: MelRecipe, width: int, matches: int, name: str) -> None:
        super().__init__(name)
        self.recipe, self.matches = recipe, matches
        filters = recipe.filters
        bins, bands = filters.shape
        self.covered_bins = int(np.flatnonzero(filters.any(axis=1))[-1]) + 1
        self.covered = (np.arange(bins) < self.covered_bins).astype(np.float32)
        self.log_areas = np.log(filters.sum(axis=0))
        self.spread, self.tiny = recipe.spread, 1e-4 * recipe.min_magnitude
        neighbours = np.abs(np.arange(bands)[:, None] - np.arange(bands)) <= 3
        self.sharpen = (np.eye(bands) - neighbours / neighbours.sum(axis=0)).astype(np.float32)
        self.stack = ResidualStack(
            2 * bands + 1, bins, width, _DILATIONS, name=self.child_name("stack")
        )

    def call(self, log_mel: Tensor) -> dict[str, Tensor]:
        """Analyse a natural-log mel, `(batch, frames, bands)`.

        Returns:
            features: Each frame's shape, and its change in level: `bands + 1` values.
            envelope: The mel, interpolated to the bins.
            log_gain: The predicted log of the magnitude over the envelope.
            magnitude: The prediction, made to agree with the mel. It carries no gradient.
        """
        density = ops.subtract(log_mel, self.log_areas)
        level = ops.logsumexp(density, axis=-1, keepdims=True)
        change = pad(level[:, 1:] - level[:, :-1], ((0, 0), (1, 0), (0, 0)))
        features = ops.concatenate([(density - level + 5.5) / 2, ops.clip(2 * change, -6, 6)], -1)
        detail = 1.5 * ops.matmul(density, self.sharpen)
        log_gain = ops.minimum(self.stack(ops.concatenate([features, detail], axis=-1)), 8.0)
        envelope = ops.exp(ops.matmul(density, self.spread))
        magnitude = envelope * ops.exp(ops.stop_gradient(log_gain))
        for _ in range(self.matches):
            magnitude = magnitude * self.matching_gain(magnitude, log_mel)
        return {
            "features": features,
            "envelope": envelope,
            "log_gain": log_gain,
            "magnitude": magnitude,
        }

    def matching_gain(self, magnitude: Tensor, log_mel: Tensor, overshoot: float = 0.0) -> Tensor:
        """The gain per bin that brings the mel of `magnitude` towards `log_mel`."""
        shortfall = log_mel - ops.log(ops.matmul(magnitude, self.recipe.filters) + self.tiny)
        if overshoot:  # Bounded, or a frame that is far off would end as far off the other way.
            shortfall = shortfall + overshoot * ops.clip(shortfall, -0.5, 0.5)
        return ops.exp(ops.matmul(shortfall, self.spread * self.covered))

    def agreeing(
        self, wave: Tensor, condition: Mapping[str, Tensor], iterations: int, held: int = 0
    ) -> Tensor:
        """A wave near `wave` whose mel is nearer to the condition's. Only the bands are imposed.

        Restored frames are spared: no real sound has their mel, and forcing it adds roughness.
        """

        def project(spectrum: Spectrum) -> Spectrum:
            gain = self.matching_gain(spectrum.magnitude(), condition["log_mel"])
            return spectrum.times(1 + condition["unrestored"] * (gain - 1))

        return alternate_projections(self.recipe.stft, project, wave, iterations, _MOMENTUM, held)
