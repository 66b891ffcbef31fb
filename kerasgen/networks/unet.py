"""The U-Net of Ho et al. 2020, appendix B."""

import dataclasses
import math
import zlib
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasgen import noise
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import cast, pad, same_conv, silu
from kerasgen.checks import MOST_FEATURES, MOST_LAYERS, require_integer
from kerasgen.layers.group_norm import GroupNorm
from kerasgen.layers.module import Module, project
from kerasgen.layers.pixel_shuffle import fold_pixels, unfold_pixels
from kerasgen.layers.step_embedding import StepEmbedding, sinusoids

_MOST_LEVELS = 12
Taps = tuple[int, int]  # (3, 3) for images. A signal is an image of one column, with (3, 1).


@dataclasses.dataclass(frozen=True)
class UNetConfig:
    """The shape of a U-Net.

    Attributes:
        widths: The channels of each level. Each level after the first halves the image.
        blocks_per_level: Residual blocks on the way down. The way up has one more.
        attention_levels: The levels, from 0, whose blocks are followed by self-attention.
        middle_attention: Whether the bottom of the U has self-attention.
        head_width: The width of an attention head; `None` means one head.
        dropout: The rate inside residual blocks.
        norm_groups: The groups of each normalisation. They must divide every width.
        norm_epsilon: Added to each variance.
        pad_before_halving: Pad all sides before a strided convolution, not just the far ones.
        frequency_shift: Step frequency k is 10000^(-k / (widths[0] / 2 - frequency_shift)).
        patch: The network sees squares of this many pixels a side as single positions.
    """

    widths: tuple[int, ...] = (32, 64, 64)
    blocks_per_level: int = 1
    attention_levels: tuple[int, ...] = ()
    middle_attention: bool = True
    head_width: int | None = None
    dropout: float = 0.0
    norm_groups: int = 8
    norm_epsilon: float = 1e-6
    pad_before_halving: bool = False
    frequency_shift: float = 1
    patch: int = 1

    def __post_init__(self) -> None:
        if not self.widths or min(self.widths) < 4 or self.widths[0] % 2:
            raise ValueError(f"`widths` must be 4 or more, the first even, not {self.widths}.")
        require_integer("widths", max(self.widths), 4, MOST_FEATURES)
        require_integer("patch", self.patch, 1, 16)
        require_integer("len(widths)", len(self.widths), 1, _MOST_LEVELS)
        most_blocks = MOST_LAYERS // (2 * len(self.widths))
        require_integer("blocks_per_level", self.blocks_per_level, 1, most_blocks)
        if not set(self.attention_levels) <= set(range(len(self.widths))):
            raise ValueError(
                f"`attention_levels` is {self.attention_levels}, but the levels run from 0 to "
                f"{len(self.widths) - 1}."
            )


def default_widths(*size: int) -> tuple[int, ...]:
    """Enough levels to bring the image down to about 8 x 8."""
    levels = max(2, math.ceil(math.log2(max(size) / 8)) + 1)
    return tuple((32, 64, 64, 128)[min(level, 3)] for level in range(levels))


class Attention(Module):
    """Self-attention over all positions, added to its input."""

    def __init__(self, width: int, config: UNetConfig, name: str) -> None:
        super().__init__(name)
        self.head_width = config.head_width or width
        if width % self.head_width:
            raise ValueError(f"`head_width={self.head_width}` does not divide a width of {width}.")
        self.norm = _norm(self, "norm", width, config)
        self.query, self.key, self.value = (
            self.dense(part, width, width) for part in ("query", "key", "value")
        )
        self.mix = self.dense("mix", width, width, zero=True)

    def call(self, x: Tensor) -> Tensor:
        _, height, width, channels = x.shape
        normed = self.norm(x)
        shape = (-1, height * width, channels // self.head_width, self.head_width)
        query, key, value = (
            ops.transpose(ops.reshape(project(part, normed), shape), (0, 2, 1, 3))
            for part in (self.query, self.key, self.value)
        )
        scores = (query * self.head_width**-0.5) @ ops.swapaxes(key, -1, -2)
        attended = ops.transpose(ops.softmax(scores) @ value, (0, 2, 1, 3))
        return x + project(self.mix, ops.reshape(attended, (-1, height, width, channels)))


class ResidualBlock(Module):
    """Two convolutions with the step added between them, then attention if asked for."""

    def __init__(
        self, inputs: int, width: int, attend: bool, taps: Taps, config: UNetConfig, name: str
    ) -> None:
        super().__init__(name)
        self.rate, self.stream = config.dropout, zlib.crc32(name.encode()) % 2**24
        self.norm_1 = _norm(self, "norm_1", inputs, config)
        self.conv_1 = self.conv2d("conv_1", inputs, width, taps)
        self.step = self.dense("step", 4 * config.widths[0], width)
        self.norm_2 = _norm(self, "norm_2", width, config)
        self.conv_2 = self.conv2d("conv_2", width, width, taps, zero=True)
        self.shortcut = self.conv2d("shortcut", inputs, width, 1) if inputs != width else None
        self.attention = Attention(width, config, self.child_name("attention")) if attend else None

    def call(self, x: Tensor, step: Tensor, dropout_key: noise.Key | None) -> Tensor:
        offset = project(self.step, step)[:, None, None]
        h = _convolve(self.conv_1, self.norm_1(x, silu=True), offset)
        h = self.norm_2(h, silu=True)
        if self.rate and dropout_key is not None:
            h = noise.dropout(h, self.rate, dropout_key, self.stream)
        x = _convolve(self.conv_2, h) + (x if self.shortcut is None else project(self.shortcut, x))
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


class UNet(Module):
    """Maps noisy images of any size, their steps and their labels to images of that size.

    The input may have `more_channels` than the output, and a `vector_width` adds a condition to the
    step. With `rank=1`, the data is signals, `(batch, length, channels)`.
    """

    def __init__(
        self,
        channels: int,
        num_classes: int | None,
        config: UNetConfig,
        name: str,
        more_channels: int = 0,
        vector_width: int = 0,
        rank: int = 2,
    ) -> None:
        super().__init__(name)
        self.config, self.rank, widths = config, rank, config.widths
        taps, area = (3, 3 if rank == 2 else 1), config.patch**2
        if rank == 1 and area > 1:
            raise ValueError("`patch` is for images. Drop it.")
        half = widths[0] // 2
        frequencies = np.exp(-math.log(10000) * np.arange(half) / (half - config.frequency_shift))
        features = partial(sinusoids, frequencies=frequencies)
        self.step = StepEmbedding(features, widths[0], 4 * widths[0], self.child_name("step"))
        # The extra row stands for "no label".
        self.labels = self.label_table(num_classes + 1, 4 * widths[0]) if num_classes else None
        self.vector = None
        if vector_width:
            self.vector = StepEmbedding(
                ops.copy, vector_width, 4 * widths[0], self.child_name("vector")
            )
        self.stem = self.conv2d("stem", (channels + more_channels) * area, widths[0], taps)

        def block(name: str, inputs: int, width: int, attend: bool) -> ResidualBlock:
            return ResidualBlock(inputs, width, attend, taps, config, self.child_name(name))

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
            for i in (0, 1)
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
        self.head = self.conv2d("head", widths[0], channels * area, taps, zero=True)

    def call(
        self,
        x: Tensor,
        t: Tensor,
        labels: Tensor = None,
        dropout_key: Any = None,
        vector: Any = None,
    ) -> Tensor:
        """Dropout is on if there is a `dropout_key`."""
        step = self.step(t) if self.vector is None else self.step(t) + self.vector(vector)
        x = x if self.rank == 2 else x[:, :, None]
        step = silu(step if self.labels is None else step + self.labels(labels))
        _, height, width, _ = x.shape
        patch, per_level = self.config.patch, self.config.blocks_per_level
        multiple, is_image = patch * 2 ** len(self.halvings), self.rank - 1
        x = pad(x, ((0, 0), (0, -height % multiple), (0, -width % multiple * is_image), (0, 0)))
        x = self.stem(fold_pixels(x, patch))
        margin = (int(self.config.pad_before_halving), 1)
        margins = ((0, 0), margin, margin if is_image else (0, 0), (0, 0))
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
        x = unfold_pixels(_convolve(self.head, self.norm(x, silu=True)), patch)
        return cast(x[:, :height, :width] if is_image else x[:, :height, 0], "float32")


def _norm(parent: Module, name: str, width: int, config: UNetConfig) -> GroupNorm:
    return GroupNorm(width, config.norm_groups, config.norm_epsilon, parent.child_name(name))


def _convolve(layer: keras.layers.Conv2D, x: Tensor, offset: Tensor = 0) -> Tensor:
    return same_conv(x, cast(layer.kernel, x.dtype)) + (cast(layer.bias, x.dtype) + offset)


def _fold(kernel: Tensor, phase: int, axis: int) -> Tensor:
    """Merge the two of three taps that fall on one source pixel, for even or odd outputs."""
    first, centre, last = ops.split(kernel, 3, axis=axis)
    return ops.concatenate([first + centre, last] if phase else [first, centre + last], axis=axis)
