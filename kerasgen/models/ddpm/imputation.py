"""The task of a DDPM of signals."""

import math
from typing import Any

import numpy as np
from keras import ops

from kerasgen import noise, streams
from kerasgen.backend import Tensor
from kerasgen.models.base import Batch
from kerasgen.models.ddpm import tiling
from kerasgen.models.ddpm.synthesis import Synthesis
from kerasgen.models.denoiser import Example, Given
from kerasgen.networks.denoising import UNetConfig

_MOST_LEVELS = 4
_PATTERN_GAIN = 4.0  # A window varies less than the whole series does.
_SCORED_DRAWS = 19  # The least and the greatest of n enclose another (n - 1) / (n + 1) of the time.


class Imputation(Synthesis):
    """The network sees the known values, as in CSDI (Tashiro et al. 2021).

    Training hides a random part, and the loss counts what was hidden and is not NaN. What is
    diffused is each value less the mean of the known ones, so that a pattern is learned once for
    all levels of a drifting series.
    """

    diffuses_the_data, usual_steps = False, (24, "quadratic")
    usual_architecture = "unet"

    @property
    def inpainting(self) -> dict[str, Any]:
        return {}

    @property
    def usual_unet(self) -> UNetConfig:
        levels = min(len(super().usual_unet.widths), _MOST_LEVELS)
        width = max(32, 8 * math.ceil(self.model.space.shape[1] / 4))  # Two per channel, or more.
        return UNetConfig(
            (width,) * levels, dropout=0.3
        )  # A short series is soon learned by heart.

    @property
    def context_channels(self) -> int:
        return 4 * self.model.space.shape[1]

    def for_training(self, batch: Batch, key: noise.Key) -> Example:
        is_absent = ops.isnan(batch.data)
        clean, absent = ops.where(is_absent, 0.0, batch.data), ops.cast(is_absent, "float32")
        hidden = ops.cast(self._hidden(key), "float32")
        known = (1 - hidden) * (1 - absent)
        centred = (clean - _level(clean, known)) * (1 - absent)
        return Example(centred, batch.labels, _context(clean, known, absent), hidden * (1 - absent))

    def _hidden(self, key: noise.Key) -> Tensor:
        """Everything, the end, the start or a gap; in all channels or some; and single values."""
        length, channels = self.model.space.shape
        draws = noise.uniform(key, streams.HIDDEN_GAP, (5, 1, 1))
        kind, size, start, share, scatter = ops.unstack(draws, 5, axis=1)
        size = ops.where(kind < 0.25, 1.0, 0.75 * size)
        start = (1 - size) * ops.where(kind < 0.45, 1.0, ops.where(kind < 0.5, 0.0, start))
        place = (ops.arange(length, dtype="float32")[:, None] + 0.5) / length
        in_gap = ops.logical_and(place >= start, place <= start + size)
        others = noise.uniform(key, streams.HIDDEN_VALUES, (length + 1, channels))
        in_channel = others[:, :1] < ops.maximum(3 * share, 0.4)
        is_scattered = others[:, 1:] < ops.maximum(2 * scatter - 1.3, 0.02)
        return ops.logical_or(ops.logical_and(in_gap, in_channel), is_scattered)

    def context(self, noisy: Tensor, labels: Any, known: Tensor, missing: Tensor) -> Tensor:
        nothing = ops.zeros_like(noisy)
        if known is None:
            return _context(nothing, nothing, nothing)
        return _context(known, _is_known(known, missing), nothing)

    def diffused(self, known: Tensor, missing: Tensor) -> Tensor:
        return known - _level(known, _is_known(known, missing))

    def finished(self, diffused: Tensor, given: Given) -> Tensor:
        if given.known is None:
            return diffused
        known = self.model.space.to_unit(given.known)
        return diffused + _level(known, _is_known(known, given.missing))

    def to_score(self, x: Any, y: Any, count: int) -> tuple[np.ndarray, Any]:
        return tiling.some_windows(x, y, self.model.space.shape[:-1], count)

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        """Hide the middle quarter of each window, and score some imputations of it."""
        length, holed, span = x.shape[1], x.astype(np.float32), self.model.space.span
        holed[:, length * 3 // 8 : -(-length * 5 // 8)] = np.nan
        is_scored = np.isnan(holed) & ~np.isnan(x)
        made = [self.model.inpaint(holed, labels=y, seed=seed + i) for i in range(_SCORED_DRAWS)]
        is_inside = (np.min(made, axis=0) <= x) & (x <= np.max(made, axis=0))
        errors = ((np.mean(made, axis=0) - x) / np.where(span > 0, span, 1))[is_scored]
        return {
            "imputation error, as a share of the range": float(np.sqrt(np.mean(errors**2))),
            "coverage of the 90% interval": float(is_inside[is_scored].mean()),
        }


def _is_known(values: Tensor, missing: Tensor) -> Tensor:
    return ops.ones_like(values) - ops.cast(missing, "float32")


def _level(values: Tensor, is_known: Tensor) -> Tensor:
    """The mean of each channel's known values, or 0 if it has none."""
    count = ops.maximum(ops.sum(is_known, axis=1, keepdims=True), 1)
    return ops.sum(values * is_known, axis=1, keepdims=True) / count


def _context(values: Tensor, is_known: Tensor, is_absent: Tensor) -> Tensor:
    level = _level(values, is_known) + ops.zeros_like(values)
    pattern = (values - level) * is_known * _PATTERN_GAIN
    return ops.concatenate([pattern, level, is_known, is_absent], axis=-1)
