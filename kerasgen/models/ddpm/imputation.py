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
from kerasgen.models.denoiser import Example
from kerasgen.networks.unet import UNetConfig

_MOST_LEVELS = 4
_SCORED_DRAWS = 19  # The least and the greatest of n enclose another (n - 1) / (n + 1) of the time.


class Imputation(Synthesis):
    """The network sees the known values, as in CSDI (Tashiro et al. 2021).

    Training hides a random part, and the loss counts what was hidden and is not NaN.
    """

    clips, usual_steps = False, (24, "quadratic")  # A forecast may pass every value so far.

    @property
    def inpainting(self) -> dict[str, Any]:
        return {}

    @property
    def usual_unet(self) -> UNetConfig:
        levels = min(len(super().usual_unet.widths), _MOST_LEVELS)
        width = max(32, 8 * math.ceil(self.model.space.shape[1] / 4))  # Two per channel, or more.
        return UNetConfig((width,) * levels)

    @property
    def context_channels(self) -> int:
        return 3 * self.model.space.shape[1]

    def for_training(self, batch: Batch, key: noise.Key) -> Example:
        is_absent = ops.isnan(batch.data)
        clean, absent = ops.where(is_absent, 0.0, batch.data), ops.cast(is_absent, "float32")
        hidden = ops.cast(self._hidden(key), "float32")
        known = (1 - hidden) * (1 - absent)
        context = ops.concatenate([known * clean, known, absent], axis=-1)
        return Example(clean, batch.labels, context, hidden * (1 - absent))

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
            return ops.concatenate([nothing] * 3, axis=-1)
        is_known = nothing + 1 - ops.cast(missing, "float32")
        return ops.concatenate([is_known * known, is_known, nothing], axis=-1)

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
