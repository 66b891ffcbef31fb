"""The residual stack as published (Kong et al. 2021, Fig. 2), on a whole signal or in pieces."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.layers.module import Module, project
from kerasgen.models.diffwave.networks.residual_stack import GatedBlock


class Tails(NamedTuple):
    """What the blocks keep of one piece for the next, joined in time: `(batch, time, width)`."""

    inputs: Tensor  # For each block, twice its dilation.
    skips: Tensor  # For each block, its dilation.


class PaperStack(Module):
    """Maps `(batch, time)` to the same in float32, through blocks whose skips are summed.

    Args:
        width: The residual width.
        dilations: One per block.
        step_width: Of the step embedding.
        local_width: Of the conditioner, or 0 for none.
        reflect: Convolutions mirror the signal at its ends, instead of seeing zeros.
        keep_step: The step is added to the residual path too, not only to the convolution's input.
    """

    def __init__(
        self,
        width: int,
        dilations: Sequence[int],
        step_width: int,
        local_width: int,
        *,
        name: str,
        reflect: bool = False,
        keep_step: bool = False,
    ) -> None:
        super().__init__(name)
        self.width, self.reach = width, sum(dilations)
        self.reflect, self.keep_step = reflect, keep_step
        self.stem = self.dense("stem", 1, width)
        self.blocks = [
            GatedBlock(width, d, 2 * width, step_width, local_width, self.child_name(f"block_{i}"))
            for i, d in enumerate(dilations)
        ]
        self.skip = self.dense("skip", width, width, activation="relu")
        self.head = self.dense("head", width, 1, zero=True)

    def call(self, x: Tensor, step: Tensor, conditioners: Sequence[Tensor]) -> Tensor:
        """`conditioners` has, for each block, `(batch, time or 1, local_width)` or `None`."""
        x, skips = ops.relu(self.stem(x[..., None])), 0
        for block, local in zip(self.blocks, conditioners, strict=True):
            bias = project(block.step, step)[:, None]
            margins = ((0, 0), (block.dilation,) * 2, (0, 0))
            padded = ops.pad(x + bias, margins, "reflect" if self.reflect else "constant")
            x, skips = self._merge(block.of_padded(padded, local), x, bias, skips)
        return self._output(skips)

    def first_tails(self) -> Tails:
        return Tails(*(np.zeros((1, n * self.reach, self.width), np.float32) for n in (2, 1)))

    def advance(
        self,
        x: Tensor,
        step: Tensor,
        conditioners: Sequence[Tensor],
        tails: Tails,
        bounds: tuple[Tensor, Tensor],
    ) -> tuple[Tensor, Tails]:
        """Take the next piece of a signal. The output lies `reach` samples behind it.

        Each block lags its input by its dilation, so nothing is computed twice. `conditioners`
        start `reach` samples before `x`. `bounds` are where the whole signal starts and ends,
        counted from the start of `x`.
        """
        size, lag, kept = x.shape[1], 0, Tails([], [])
        x = ops.relu(self.stem(x[..., None]))
        skips = ops.zeros_like(x)
        tails = Tails(*(ops.cast(tail, x.dtype) for tail in tails))
        for block, local in zip(self.blocks, conditioners, strict=True):
            bias, d = project(block.step, step)[:, None], block.dilation
            wide = ops.concatenate([tails.inputs[:, 2 * lag : 2 * (lag + d)], x], axis=1)
            skips = ops.concatenate([tails.skips[:, lag : lag + d], skips], axis=1)
            kept.inputs.append(wide[:, size:])
            kept.skips.append(skips[:, size:])
            lag += d
            padded = self._ended(wide + bias, *(bound + lag + d for bound in bounds))
            output = block.of_padded(padded, local[:, self.reach - lag :][:, :size])
            x, skips = self._merge(output, wide[:, d:-d], bias, skips[:, :size])
        joined = (ops.cast(ops.concatenate(parts, axis=1), "float32") for parts in kept)
        return self._output(skips), Tails(*joined)

    def _ended(self, x: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """Put the padding in place outside `start` to `end`."""
        places = ops.arange(x.shape[1], dtype="int32")
        mirrored = (
            places + 2 * ops.maximum(start - places, 0) - 2 * ops.maximum(places - end + 1, 0)
        )
        if self.reflect:
            return ops.take(x, ops.clip(mirrored, 0, x.shape[1] - 1), axis=1)
        return x * ops.cast(ops.logical_and(places >= start, places < end), x.dtype)[:, None]

    def _merge(
        self, output: Tensor, x: Tensor, bias: Tensor, skips: Tensor
    ) -> tuple[Tensor, Tensor]:
        residual, skip = ops.split(output, 2, axis=-1)
        x = x + bias if self.keep_step else x
        return (x + residual) * math.sqrt(0.5), skips + skip

    def _output(self, skips: Tensor) -> Tensor:
        return ops.cast(
            self.head(self.skip(skips / math.sqrt(len(self.blocks))))[..., 0], "float32"
        )
