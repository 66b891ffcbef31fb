"""The U-Net of Ho et al. 2020, appendix B."""

import math

from keras import ops

from kerasgen import noise
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import cast, pad
from kerasgen.layers.group_norm import GroupNorm
from kerasgen.layers.module import Module, project
from kerasgen.networks.denoising import (
    Block,
    DenoisingNetwork,
    Taps,
    UNetConfig,
    attended,
    convolve,
    head_width_for,
    in_heads,
)


def default_widths(*size: int) -> tuple[int, ...]:
    """Enough levels to bring the image down to about 8 x 8."""
    levels = max(2, math.ceil(math.log2(max(size) / 8)) + 1)
    return tuple((32, 64, 64, 128)[min(level, 3)] for level in range(levels))


class Attention(Module):
    """Self-attention over all positions, added to its input."""

    def __init__(self, width: int, config: UNetConfig, name: str) -> None:
        super().__init__(name)
        self.head_width = head_width_for(width, config)
        self.norm = _norm(self, "norm", width, config)
        self.query, self.key, self.value = (
            self.dense(part, width, width) for part in ("query", "key", "value")
        )
        self.mix = self.dense("mix", width, width, zero=True)

    def call(self, x: Tensor) -> Tensor:
        normed, parts = self.norm(x), (self.query, self.key, self.value)
        query, key, value = (in_heads(project(part, normed), self.head_width) for part in parts)
        return x + project(self.mix, attended(query, key, value, x.shape[1:]))


class ResidualBlock(Block):
    """Two convolutions with the step added between them, then attention if asked for.

    With a `step_width` of 0 it takes no step.
    """

    def __init__(
        self,
        inputs: int,
        width: int,
        attend: bool,
        taps: Taps,
        config: UNetConfig,
        name: str,
        step_width: int,
    ) -> None:
        super().__init__(config, name)
        self.norm_1 = _norm(self, "norm_1", inputs, config)
        self.conv_1 = self.conv2d("conv_1", inputs, width, taps)
        self.step = self.dense("step", step_width, width) if step_width else None
        self.norm_2 = _norm(self, "norm_2", width, config)
        self.conv_2 = self.conv2d("conv_2", width, width, taps, zero=True)
        self.shortcut = self.conv2d("shortcut", inputs, width, 1) if inputs != width else None
        self.attention = Attention(width, config, self.child_name("attention")) if attend else None

    def call(self, x: Tensor, step: Tensor = None, dropout_key: noise.Key | None = None) -> Tensor:
        offset = 0 if self.step is None else project(self.step, step)[:, None, None]
        h = convolve(self.conv_1, self.norm_1(x, silu=True), offset)
        h = self.dropped(self.norm_2(h, silu=True), dropout_key)
        x = convolve(self.conv_2, h) + (x if self.shortcut is None else project(self.shortcut, x))
        return x if self.attention is None else self.attention(x)


class Doubling(Module):
    """Nearest-neighbour upsampling and a 3 x 3 convolution, at half the cost.

    Each output sees only 2 x 2 source pixels, so the kernel is folded into four of that size.
    """

    def __init__(self, width: int, taps: Taps, name: str) -> None:
        super().__init__(name)
        self.conv = self.conv2d("conv", width, width, taps)

    def call(self, x: Tensor) -> Tensor:
        _, height, width, channels = x.shape
        kernel = cast(self.conv.kernel, x.dtype)
        side = kernel.shape[1] // 2
        padded = pad(x, ((0, 0), (1, 1), (side, side), (0, 0)))
        rows = []
        for row in (0, 1):
            phases = []
            for column in range(side + 1):
                folded = _fold(kernel, row, axis=0)
                folded = _fold(folded, column, axis=1) if side else folded
                source = padded[:, row : row + height + 1, column : column + width + side]
                phases.append(ops.conv(source, folded, data_format="channels_last"))
            rows.append(ops.stack(phases, axis=3))
        doubled = ops.reshape(
            ops.stack(rows, axis=2), (-1, 2 * height, (side + 1) * width, channels)
        )
        return doubled + cast(self.conv.bias, x.dtype)


class UNet(DenoisingNetwork):
    """Residual blocks of convolutions, with a skip from each on the way down to the way up."""

    foreign_fields, step_widening = ("sketch", "smoothing", "doubling_norm"), 4

    def make_layers(self, inputs: int, outputs: int) -> None:
        config, widths, taps, rank = self.config, self.config.widths, self.taps, self.rank
        self.stem = self.conv2d("stem", inputs, widths[0], taps)

        def block(name: str, inputs: int, width: int, attend: bool) -> ResidualBlock:
            return ResidualBlock(
                inputs, width, attend, taps, config, self.child_name(name), self.step_width
            )

        down, halvings, skips = [], [], [widths[0]]
        for level, width in enumerate(widths):
            attend = level in config.attention_levels
            for i in range(config.blocks_per_level):
                down.append(block(f"down_{level}_{i}", skips[-1], width, attend))
                skips.append(width)
            if level < len(widths) - 1:
                halvings.append(
                    self.conv2d(
                        f"halve_{level}", width, width, taps, strides=(2, rank), padding="valid"
                    )
                )
                skips.append(width)
        current = widths[-1]
        middle = [
            block(f"middle_{i}", current, current, config.middle_attention and not i)
            for i in range(config.middle_blocks)
        ]
        up, doublings = [], []
        for level, width in reversed(list(enumerate(widths))):
            attend = level in config.attention_levels
            for i in range(config.blocks_per_level + 1):
                up.append(block(f"up_{level}_{i}", current + skips.pop(), width, attend))
                current = width
            if level:
                doublings.append(Doubling(width, taps, self.child_name(f"double_{level}")))
        self.down, self.halvings, self.middle = down, halvings, middle
        self.up, self.doublings = up, doublings
        self.norm = _norm(self, "norm", widths[0], config)
        self.head = self.conv2d("head", widths[0], outputs, taps, zero=True)

    def on_patches(self, x: Tensor, step: Tensor, dropout_key: noise.Key | None) -> list[Tensor]:
        x, per_level = self.stem(x), self.config.blocks_per_level
        margin = (int(self.config.pad_before_halving), 1)
        margins = ((0, 0), margin, margin if self.rank == 2 else (0, 0), (0, 0))
        skips = [x]
        for i, block in enumerate(self.down):
            if i and i % per_level == 0:
                x = self.halvings[i // per_level - 1](pad(x, margins))
                skips.append(x)
            x = block(x, step, dropout_key)
            skips.append(x)
        for block in self.middle:
            x = block(x, step, dropout_key)
        for i, block in enumerate(self.up):
            if i and i % (per_level + 1) == 0:
                x = self.doublings[i // (per_level + 1) - 1](x)
            x = block(ops.concatenate([x, skips.pop()], axis=-1), step, dropout_key)
        return [convolve(self.head, self.norm(x, silu=True))]


def _norm(parent: Module, name: str, width: int, config: UNetConfig) -> GroupNorm:
    return GroupNorm(width, config.norm_groups, config.norm_epsilon, parent.child_name(name))


def _fold(kernel: Tensor, phase: int, axis: int) -> Tensor:
    """Merge the two of three taps that fall on one source pixel, for even or odd outputs."""
    first, centre, last = ops.split(kernel, 3, axis=axis)
    return ops.concatenate([first + centre, last] if phase else [first, centre + last], axis=axis)
