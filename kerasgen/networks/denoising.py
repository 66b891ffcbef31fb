"""What a DDPM's networks share: their config, their inputs and two operations."""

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
from kerasgen.checks import MOST_FEATURES, MOST_LAYERS, require_integer, require_number
from kerasgen.layers.module import Module
from kerasgen.layers.pixel_shuffle import fold_pixels, unfold_pixels
from kerasgen.layers.step_embedding import StepEmbedding, sinusoids

Taps = tuple[int, int]  # (3, 3) for images. A signal is an image of one column, with (3, 1).
_MOST_LEVELS = 12


@dataclasses.dataclass(frozen=True)
class UNetConfig:
    """The shape of a DDPM's network, in either architecture.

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
        middle_blocks: The blocks at the bottom of the U.
        sketch: Whether the "fast" network also predicts from its first blocks, to guide itself.
        smoothing: How strongly its stem and heads favour a patch's low frequencies, from 0.
        doubling_norm: Whether it normalises before each doubling, which loses exact colours.
        top_frequency: Scales all step frequencies.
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
    middle_blocks: int = 2
    sketch: bool = False
    smoothing: float = 0.0
    doubling_norm: bool = True
    top_frequency: float = 1.0

    def __post_init__(self) -> None:
        if not self.widths or min(self.widths) < 4 or self.widths[0] % 2:
            raise ValueError(f"`widths` must be 4 or more, the first even, not {self.widths}.")
        require_integer("widths", max(self.widths), 4, MOST_FEATURES)
        require_integer("patch", self.patch, 1, 16)
        require_integer("len(widths)", len(self.widths), 1, _MOST_LEVELS)
        require_integer("middle_blocks", self.middle_blocks, 1, MOST_LAYERS)
        require_number("smoothing", self.smoothing, 0, 4)
        most_blocks = MOST_LAYERS // (2 * len(self.widths))
        require_integer("blocks_per_level", self.blocks_per_level, 1, most_blocks)
        if not set(self.attention_levels) <= set(range(len(self.widths))):
            raise ValueError(
                f"`attention_levels` is {self.attention_levels}, but the levels run from 0 to "
                f"{len(self.widths) - 1}."
            )


class DenoisingNetwork(Module):
    """Maps noisy images of any size, their steps and their labels to images of that size.

    The input may have `more_channels` than the output, and a `vector_width` adds a condition to the
    step. With `rank=1`, the data is signals, `(batch, length, channels)`.
    """

    foreign_fields: tuple[str, ...]  # Of the config, which only the other architecture has.
    step_widening: int  # The width of the step's embedding, over that of the first level.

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
        self.config, self.rank, first = config, rank, config.widths[0]
        self.taps, area = (3, 3 if rank == 2 else 1), config.patch**2
        for field in self.foreign_fields:
            if getattr(config, field) != getattr(UNetConfig, field):
                raise ValueError(f"Only the other `architecture` has `{field}`. Drop it.")
        if rank == 1 and area > 1:
            raise ValueError("`patch` is for images. Drop it.")
        self.step_width, half = self.step_widening * first, first // 2
        frequencies = np.exp(-math.log(10000) * np.arange(half) / (half - config.frequency_shift))
        features = partial(sinusoids, frequencies=config.top_frequency * frequencies)
        self.step = StepEmbedding(features, first, self.step_width, self.child_name("step"))
        # The extra row stands for "no label".
        self.labels = self.label_table(num_classes + 1, self.step_width) if num_classes else None
        self.vector = None
        if vector_width:
            self.vector = StepEmbedding(
                ops.copy, vector_width, self.step_width, self.child_name("vector")
            )
        self.make_layers((channels + more_channels) * area, channels * area)

    def make_layers(self, inputs: int, outputs: int) -> None:
        """`inputs` and `outputs` count the values of one patch."""
        raise NotImplementedError

    def on_patches(self, x: Tensor, step: Tensor, dropout_key: noise.Key | None) -> list[Tensor]:
        """The network itself, on a grid that each level can halve: its output, and any sketch."""
        raise NotImplementedError

    def call(
        self,
        x: Tensor,
        t: Tensor,
        labels: Tensor = None,
        dropout_key: Any = None,
        vector: Any = None,
    ) -> Tensor:
        """Dropout is on if there is a `dropout_key`. A sketch is stacked behind the output."""
        step = self.step(t) if self.vector is None else self.step(t) + self.vector(vector)
        x = x if self.rank == 2 else x[:, :, None]
        step = silu(step if self.labels is None else step + self.labels(labels))
        (_, height, width, _), patch = x.shape, self.config.patch
        multiple, is_image = patch * 2 ** (len(self.config.widths) - 1), self.rank - 1
        x = pad(x, ((0, 0), (0, -height % multiple), (0, -width % multiple * is_image), (0, 0)))

        def finished(x: Tensor) -> Tensor:
            x = unfold_pixels(x, patch)
            return cast(x[:, :height, :width] if is_image else x[:, :height, 0], "float32")

        outputs = list(map(finished, self.on_patches(fold_pixels(x, patch), step, dropout_key)))
        return ops.stack(outputs) if self.config.sketch else outputs[0]


class Block(Module):
    """A block with dropout, whose noise follows from its name."""

    def __init__(self, config: UNetConfig, name: str) -> None:
        super().__init__(name)
        self.rate, self.stream = config.dropout, zlib.crc32(name.encode()) % 2**24

    def dropped(self, x: Tensor, key: noise.Key | None) -> Tensor:
        return x if key is None or not self.rate else noise.dropout(x, self.rate, key, self.stream)


def head_width_for(width: int, config: UNetConfig) -> int:
    if width % (head_width := config.head_width or width):
        raise ValueError(f"`head_width={head_width}` does not divide a width of {width}.")
    return head_width


def in_heads(x: Tensor, head_width: int) -> Tensor:
    """From `(batch, height, width, channels)` to `(batch, heads, positions, head_width)`."""
    _, height, width, channels = x.shape
    shape = (-1, height * width, channels // head_width, head_width)
    return ops.transpose(ops.reshape(x, shape), (0, 2, 1, 3))


def attended(query: Tensor, key: Tensor, value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Attention of three tensors `in_heads`, as images of `shape` again."""
    scores = (query * query.shape[-1] ** -0.5) @ ops.swapaxes(key, -1, -2)
    return ops.reshape(ops.transpose(ops.softmax(scores) @ value, (0, 2, 1, 3)), (-1, *shape))


def convolve(layer: keras.layers.Conv2D, x: Tensor, offset: Tensor = 0) -> Tensor:
    return same_conv(x, cast(layer.kernel, x.dtype)) + (cast(layer.bias, x.dtype) + offset)
