"""The forward process, x_t = signal * x_0 + noise * epsilon, and what a network may predict.

`signal` is sqrt(alpha-bar_t) and `noise` is sqrt(1 - alpha-bar_t).
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from kerasgen import noise, streams
from kerasgen.backend import Tensor
from kerasgen.diffusion import schedules


class Level(NamedTuple):
    """The two factors of a noise level, shaped to broadcast over a batch. Always float32."""

    signal: Tensor
    noise: Tensor


# A network predicts a * x_0 + b * epsilon. A parameterisation gives a and b at each level, and
# the functions below work out the rest.
PREDICTIONS: dict[str, Callable[[Level], tuple[Tensor, Tensor]]] = {
    "noise": lambda level: (0.0, 1.0),
    "clean": lambda level: (1.0, 0.0),
    "velocity": lambda level: (-level.noise, level.signal),  # Salimans and Ho 2022.
}

_LARGEST_LOSS_SCALE = 10  # Or the few steps at the schedule's ends would swamp the gradient.


def _velocity_per_output(prediction: str, level: Level) -> Tensor:
    a, b = PREDICTIONS[prediction](level)
    return ops.minimum(1 / ops.abs(b * level.signal - a * level.noise), _LARGEST_LOSS_SCALE)


# What an error of the output is multiplied by, to give the error that the loss is on.
LOSS_SCALES = {"output": lambda prediction, level: 1, "velocity": _velocity_per_output}


@dataclasses.dataclass(frozen=True, eq=False)
class Process:
    """The variances that a network is trained with, and the names of its output and its loss."""

    betas: np.ndarray
    prediction: str
    loss_on: str = "output"

    @property
    def alpha_bars(self) -> np.ndarray:
        return schedules.alpha_bars(self.betas)

    def level(self, t: Tensor, rank: int) -> Level:
        """The level of the fractional steps `t`, `(batch,)`, for data with `rank` axes."""
        # Tabulate the small distance from 1: float32 would round it away in the signal itself.
        signals, shape = np.sqrt(self.alpha_bars), (-1,) + (1,) * (rank - 1)
        signal, lost = (ops.reshape(interpolate(row, t), shape) for row in (signals, 1 - signals))
        return Level(signal, ops.sqrt(lost * (1 + signal)))

    def denoising_error(
        self, denoise: Callable[..., Tensor], clean: Tensor, epsilon: Tensor, key: noise.Key
    ) -> Tensor:
        """The error of `denoise(x_t, t)` at a random step: Ho et al. 2020, Algorithm 1."""
        t = ops.floor(noise.spread_uniform(key, streams.TIME) * len(self.betas))
        level = self.level(t, len(clean.shape))
        output = denoise(add_noise(clean, epsilon, level), t)
        error = output - target(self.prediction, clean, epsilon, level)
        return error * LOSS_SCALES[self.loss_on](self.prediction, level)

    def noise_in(self, noisy: Tensor, t: Tensor, output: Tensor) -> Tensor:
        """The epsilon that a network's `output` at the steps `t` implies."""
        return estimate_noise(self.prediction, output, noisy, self.level(t, len(noisy.shape)))


def interpolate(table: np.ndarray, t: Tensor) -> Tensor:
    """Rows of `table` at the fractional positions `t`, `(batch,)`, blended linearly."""
    rows = ops.convert_to_tensor(table.astype(np.float32))
    below = ops.floor(t)
    low = ops.take(rows, ops.cast(below, "int32"), axis=0)
    high = ops.take(rows, ops.cast(ops.ceil(t), "int32"), axis=0)
    return low + (high - low) * ops.reshape(t - below, (-1,) + (1,) * (table.ndim - 1))


def add_noise(clean: Tensor, epsilon: Tensor, level: Level) -> Tensor:
    """Jump from x_0 to x_t in closed form (Ho et al. 2020, Eq. 4)."""
    return level.signal * clean + level.noise * epsilon


def target(prediction: str, clean: Tensor, epsilon: Tensor, level: Level) -> Tensor:
    """What the network should output."""
    a, b = PREDICTIONS[prediction](level)
    return a * clean + b * epsilon


def estimate_clean(prediction: str, output: Tensor, noisy: Tensor, level: Level) -> Tensor:
    """The x_0 that a network's `output` implies."""
    a, b = PREDICTIONS[prediction](level)
    return (b * noisy - level.noise * output) / (b * level.signal - a * level.noise)


def estimate_noise(prediction: str, output: Tensor, noisy: Tensor, level: Level) -> Tensor:
    """The epsilon that a network's `output` implies."""
    a, b = PREDICTIONS[prediction](level)
    return (level.signal * output - a * noisy) / (b * level.signal - a * level.noise)
