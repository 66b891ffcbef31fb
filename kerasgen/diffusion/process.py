"""The forward process, x_t = signal * x_0 + noise * epsilon, and what a network may predict.

`signal` is sqrt(alpha-bar_t) and `noise` is sqrt(1 - alpha-bar_t).
"""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.diffusion import schedules

Prediction: TypeAlias = Literal["noise", "velocity", "clean"]


class Level(NamedTuple):
    """The two factors of a noise level, shaped to broadcast over a batch. Always float32."""

    signal: Tensor
    noise: Tensor


def interpolate(table: np.ndarray, t: Tensor) -> Tensor:
    """Rows of `table` at the fractional positions `t`, `(batch,)`, blended linearly."""
    rows = ops.convert_to_tensor(table.astype(np.float32))
    below = ops.floor(t)
    low = ops.take(rows, ops.cast(below, "int32"), axis=0)
    high = ops.take(rows, ops.cast(ops.ceil(t), "int32"), axis=0)
    return low + (high - low) * ops.reshape(t - below, (-1,) + (1,) * (table.ndim - 1))


def level_at(betas: np.ndarray, t: Tensor, rank: int) -> Level:
    """The level of the fractional steps `t`, `(batch,)`, for data with `rank` axes."""
    # Tabulate the small distance from 1: float32 would round it away in the signal itself.
    signals = np.sqrt(schedules.alpha_bars(betas))
    shape = (-1,) + (1,) * (rank - 1)
    signal, lost = (ops.reshape(interpolate(row, t), shape) for row in (signals, 1 - signals))
    return Level(signal, ops.sqrt(lost * (1 + signal)))


def add_noise(clean: Tensor, epsilon: Tensor, level: Level) -> Tensor:
    """Jump from x_0 to x_t in closed form (Ho et al. 2020, Eq. 4)."""
    return level.signal * clean + level.noise * epsilon


def target(prediction: Prediction, clean: Tensor, epsilon: Tensor, level: Level) -> Tensor:
    """What the network should output: epsilon, x_0, or the velocity of Salimans and Ho 2022."""
    if prediction == "clean":
        return clean
    return epsilon if prediction == "noise" else level.signal * epsilon - level.noise * clean


def estimate_clean(prediction: Prediction, output: Tensor, noisy: Tensor, level: Level) -> Tensor:
    """The x_0 that a network's `output` implies."""
    if prediction == "clean":
        return output
    if prediction == "noise":
        return (noisy - level.noise * output) / level.signal
    return level.signal * noisy - level.noise * output


def estimate_noise(prediction: Prediction, output: Tensor, noisy: Tensor, level: Level) -> Tensor:
    """The epsilon that a network's `output` implies."""
    if prediction == "clean":
        return (noisy - level.signal * output) / level.noise
    return output if prediction == "noise" else level.noise * noisy + level.signal * output
