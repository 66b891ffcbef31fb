"""Distributions over one value's levels, from the `size` numbers that a network gives for it."""

from dataclasses import dataclass

import numpy as np
from keras import ops

from kerasgen.backend import Tensor


@dataclass(frozen=True)
class Softmax:
    """One logit per level, as in the paper."""

    levels: int

    @property
    def size(self) -> int:
        return self.levels

    def logits(self, outputs: Tensor) -> Tensor:
        return outputs

    def log_prob(self, outputs: Tensor, values: Tensor) -> Tensor:
        chosen = ops.equal(values[..., None], ops.arange(self.levels, dtype="int32"))
        return ops.sum(ops.where(chosen, ops.log_softmax(outputs), 0.0), axis=-1)


@dataclass(frozen=True)
class LogisticMixture:
    """Discretised logistics (Salimans et al. 2017): `components` means, weights and log scales."""

    levels: int
    components: int

    @property
    def size(self) -> int:
        return 3 * self.components

    def logits(self, outputs: Tensor) -> Tensor:
        return self.log_prob(outputs[..., None, :], ops.arange(self.levels, dtype="int32"))

    def log_prob(self, outputs: Tensor, values: Tensor) -> Tensor:
        means, weights, log_scales = ops.split(outputs, 3, axis=-1)
        # Components that start at different widths do not stay copies of each other.
        log_scales = ops.add(log_scales, np.linspace(-1, -4, self.components, dtype=np.float32))
        sharpness = ops.exp(-ops.clip(log_scales, -8.0, 3.0))
        half_bin, values = 1 / (self.levels - 1), values[..., None]
        offset = ops.cast(values, "float32") * (2 * half_bin) - 1 - means
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which never underflows.
        # The lowest bin has no a, and the highest no b.
        lowest, highest = ops.equal(values, 0), ops.equal(values, self.levels - 1)
        mass = (
            ops.where(highest, 0.0, ops.log_sigmoid((offset + half_bin) * sharpness))
            + ops.where(lowest, 0.0, ops.log_sigmoid((half_bin - offset) * sharpness))
            + ops.where(lowest | highest, 0.0, ops.log(-ops.expm1(-2 * half_bin * sharpness)))
        )
        return ops.logsumexp(mass + ops.log_softmax(weights), axis=-1)


def draw(logits: Tensor, uniform: Tensor, temperature: Tensor) -> Tensor:
    """The level at which the cumulative probability passes `uniform`."""
    cumulative = ops.cumsum(ops.softmax(logits / temperature), axis=-1)
    passed = cumulative < uniform[..., None] * cumulative[..., -1:]
    # NaN logits give -1, which no caller takes for a level.
    return ops.where(cumulative[..., -1] > 0, ops.sum(ops.cast(passed, "int32"), axis=-1), -1)
