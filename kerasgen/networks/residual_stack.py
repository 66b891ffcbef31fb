"""DiffWave's stack of gated, dilated, non-causal residual blocks (Kong et al. 2021, Fig. 2)."""

import math
from collections.abc import Sequence

import keras
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.layers.module import Module


class GatedBlock(Module):
    """Adds the step, convolves, adds the conditioner, gates and mixes."""

    def __init__(
        self, width: int, dilation: int, outputs: int, step_width: int, local_width: int, name: str
    ) -> None:
        super().__init__(name)
        self.step = self.dense("step", step_width, width) if step_width else None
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

    def call(self, x: Tensor, step: Tensor, local: Tensor, inside: Tensor) -> Tensor:
        if self.step is not None:
            x = x + self.step(step)[:, None]
        x = self.conv(x if inside is None else x * ops.cast(inside, x.dtype))
        if self.local is not None:
            x = x + self.local(local)
        gate, value = ops.split(x, 2, axis=-1)
        return self.mix(ops.sigmoid(gate) * ops.tanh(value))


class ResidualStack(Module):
    """Maps `(batch, time, inputs)` to `(batch, time, outputs)` in float32, starting at zero.

    With `summed_skips` it is wired as in the paper. Without, each block reads a normalised copy
    of one residual stream, which is cheaper and learns sooner.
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
        local_width: int = 0,
        summed_skips: bool = False,
    ) -> None:
        super().__init__(name)
        self.reach = sum(dilations)
        self.stem = self.dense("stem", inputs, width)
        mixed = 2 * width if summed_skips else width
        self.blocks = [
            GatedBlock(width, d, mixed, step_width, local_width, self.child_name(f"block_{i}"))
            for i, d in enumerate(dilations)
        ]
        self.skip = self.dense("skip", width, width, activation="relu") if summed_skips else None
        self.head = self.dense("head", width, outputs, zero=True)

    def call(
        self, x: Tensor, step: Tensor = None, local: Tensor = None, inside: Tensor = None
    ) -> Tensor:
        """Run the stack.

        Args:
            x: The input.
            step: The step embedding, `(batch, step_width)`.
            local: A conditioner, `(batch, time, local_width)`.
            inside: `(batch, time, 1)`, zero past the signal's ends. The convolutions then see
                there what zero padding would give them.
        """
        x = self.stem(x)
        if self.skip is None:
            for block in self.blocks:
                x = x + block(_standardise(x), step, local, inside)
        else:
            x, skips = ops.relu(x), 0
            for block in self.blocks:
                residual, skip = ops.split(block(x, step, local, inside), 2, axis=-1)
                x, skips = (x + residual) / math.sqrt(2), skips + skip
            x = self.skip(skips / math.sqrt(len(self.blocks)))
        return ops.cast(self.head(x), "float32")


def _standardise(x: Tensor) -> Tensor:
    centred = ops.cast(x, "float32")
    centred = centred - ops.mean(centred, axis=-1, keepdims=True)
    variance = ops.mean(centred * centred, axis=-1, keepdims=True)
    return ops.cast(centred * ops.rsqrt(variance + 1e-5), x.dtype)
