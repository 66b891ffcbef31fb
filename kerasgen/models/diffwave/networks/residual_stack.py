"""DiffWave's stack of gated, dilated, non-causal residual blocks (Kong et al. 2021, Fig. 2)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import affine, cast, dilated_conv, gated, pad
from kerasgen.backend.norms import standardise
from kerasgen.checks import MOST_FEATURES, MOST_LAYERS, require_integer
from kerasgen.layers.module import Module, project


class StackSize(NamedTuple):
    channels: Any
    num_blocks: Any
    dilation_cycle: Any  # Dilations double for this many blocks, then start again at 1.

    def or_else(self, *usual: int) -> "StackSize":
        """The checked sizes, with the `usual` one for each `None`."""
        rows = zip(self._fields, self, usual, (MOST_FEATURES, MOST_LAYERS, 24), strict=True)
        return StackSize(
            *(require_integer(k, u if n is None else n, 1, most) for k, n, u, most in rows)
        )

    @property
    def dilations(self) -> list[int]:
        return [2 ** (i % self.dilation_cycle) for i in range(self.num_blocks)]


class GatedBlock(Module):
    """Adds the step, convolves, adds the conditioner, gates and mixes."""

    def __init__(
        self, width: int, dilation: int, outputs: int, step_width: int, local_width: int, name: str
    ) -> None:
        super().__init__(name)
        self.dilation = dilation
        self.step: Any = self.dense("step", step_width, width) if step_width else None
        self.conv = self.child(
            keras.layers.Conv1D,
            "conv",
            (None, width),
            2 * width,
            3,
            dilation_rate=dilation,
            padding="same",
        )
        self.local = self.dense("local", local_width, 2 * width) if local_width else None
        self.mix = self.dense("mix", width, outputs)

    def call(self, x: Tensor, step: Tensor) -> Tensor:
        if self.step is not None:
            x = x + project(self.step, step)[:, None]
        return self.of_padded(pad(x, ((0, 0), (self.dilation, self.dilation), (0, 0))))

    def of_padded(self, x: Tensor, local: Tensor = None) -> Tensor:
        """The block on an input that has its step added, and `dilation` more on each side."""
        x = dilated_conv(x, cast(self.conv.kernel, x.dtype), self.dilation)
        bias = cast(self.conv.bias, x.dtype)
        if self.local is None:
            return self._gate(x + bias)
        kernel, more = (cast(weight, x.dtype) for weight in (self.local.kernel, self.local.bias))
        return self._gate(x + affine(cast(local, x.dtype), kernel, bias + more))

    def _gate(self, x: Tensor) -> Tensor:
        gate, value = ops.split(x, 2, axis=-1)
        return project(self.mix, gated(value, gate))


class ResidualStack(Module):
    """Maps `(batch, time, inputs)` to `(batch, time, outputs)` in float32, starting at zero.

    Each block reads a normalised copy of one residual stream, which is cheaper than the paper's
    summed skips and learns sooner.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int,
        dilations: Sequence[int],
        *,
        name: str,
        step_width: int = 0,
    ) -> None:
        super().__init__(name)
        self.reach = sum(dilations)
        self.stem = self.dense("stem", inputs, width)
        self.blocks = [
            GatedBlock(width, d, width, step_width, 0, self.child_name(f"block_{i}"))
            for i, d in enumerate(dilations)
        ]
        self.head = self.dense("head", width, outputs, zero=True)

    def call(self, x: Tensor, step: Tensor = None) -> Tensor:
        """`step` is the step embedding, `(batch, step_width)`."""
        x = project(self.stem, x)
        for block in self.blocks:
            x = x + block(cast(standardise(cast(x, "float32"), 1e-5), x.dtype), step)
        return cast(project(self.head, x), "float32")


def stretch(frames: Tensor, factor: int) -> Tensor:
    """Interpolate `(batch, frames, features)` linearly to `factor` positions per frame."""
    following = ops.concatenate([frames[:, 1:], frames[:, -1:]], axis=1)
    share = (np.arange(factor, dtype=np.float32)[:, None] + 0.5) / factor
    positions = frames[:, :, None] + ops.multiply((following - frames)[:, :, None], share)
    return ops.reshape(positions, (ops.shape(frames)[0], -1, frames.shape[-1]))
