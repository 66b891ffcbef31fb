"""The DDPM's "fast" network: a transformer on a coarse grid, inside a thin U of convolutions.

Most of its work is in dense layers, which run near a processor's limit. Larger pictures take
larger patches, and so cost little more.
"""

import functools
import math
from typing import Any

import numpy as np
from keras import ops

from kerasgen import noise
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import affine, cast, silu
from kerasgen.backend.norms import standardise
from kerasgen.layers.module import Module, project
from kerasgen.layers.pixel_shuffle import fold_pixels, unfold_pixels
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

_PATCHES_PER_SIDE, _LARGEST_PATCH = 16, 16
_POSITION_WAVES = 8  # Along each axis: enough to tell the rows of an 8 x 8 grid apart.


def default_config(*size: int) -> UNetConfig:
    """Convolutions on about 16 x 16 patches, and attention on 8 x 8. Signals have no patches."""
    patch = min(math.ceil(max(size) / _PATCHES_PER_SIDE), _LARGEST_PATCH) if len(size) == 2 else 1
    parts: Any = {"sketch": True, "smoothing": 1.0, "doubling_norm": False, "top_frequency": 0.1}
    return UNetConfig((48, 128), head_width=32, patch=patch, middle_blocks=4, **parts)


class NearbyMixer(Module):
    """Lets each position read its neighbours."""

    def __init__(self, width: int, taps: Taps, name: str) -> None:
        super().__init__(name)
        self.conv = self.conv2d("conv", width, width, taps)

    def call(self, x: Tensor) -> Tensor:
        return silu(convolve(self.conv, x))


class GlobalMixer(Module):
    """Lets each position read all others. Normed queries and keys keep long runs stable."""

    def __init__(self, width: int, config: UNetConfig, name: str) -> None:
        super().__init__(name)
        self.head_width, self.epsilon = head_width_for(width, config), config.norm_epsilon
        self.parts = self.dense("parts", width, 3 * width)
        self.sharpness = self.weight("sharpness", (width // self.head_width, 1, 1), "ones")

    def call(self, x: Tensor) -> Tensor:
        query, key, value = ops.split(in_heads(project(self.parts, x), self.head_width), 3, axis=1)
        query = _normed(query, self.epsilon) * cast(self.sharpness, x.dtype)
        return attended(query, _normed(key, self.epsilon), value, x.shape[1:])


class MixingBlock(Block):
    """A `mixer` across positions, then a gated dense layer. The step scales the input of both."""

    def __init__(
        self, width: int, mixer: Module, step_width: int, config: UNetConfig, name: str
    ) -> None:
        super().__init__(config, name)
        self.mixer, self.epsilon = mixer, config.norm_epsilon
        self.step = self.dense("step", step_width, 2 * width, zero=True)
        self.mixed = self.dense("mixed", width, width, zero=True)
        self.wide = self.dense("wide", width, 4 * width)
        self.narrow = self.dense("narrow", 2 * width, width, zero=True)

    def call(self, x: Tensor, step: Tensor, dropout_key: noise.Key | None) -> Tensor:
        gain, shift = ops.split(project(self.step, step)[:, None, None], 2, axis=-1)
        x = x + project(self.mixed, self.mixer(_normed(x, self.epsilon) * (1 + gain) + shift))
        wide = project(self.wide, _normed(x, self.epsilon) * (1 + gain))
        gate, value = ops.split(wide, 2, axis=-1)
        return x + project(self.narrow, self.dropped(silu(gate) * value, dropout_key))


class PatchNetwork(DenoisingNetwork):
    """Each level but the last has `blocks_per_level` on the way down, and one more on the way up.
    The last has the `middle_blocks`, all but the first with attention."""

    foreign_fields, step_widening = ("norm_groups", "pad_before_halving"), 2

    def make_layers(self, inputs: int, outputs: int) -> None:
        config, widths = self.config, self.config.widths

        def block(name: str, level: int, attend: bool = False) -> MixingBlock:
            name, width = self.child_name(name), widths[level]
            mixer = (
                GlobalMixer(width, config, f"{name}-attention")
                if attend or level in config.attention_levels
                else NearbyMixer(width, self.taps, f"{name}-nearby")
            )
            return MixingBlock(width, mixer, self.step_width, config, name)

        levels, count, area = range(len(widths) - 1), config.blocks_per_level, 2**self.rank
        self.stem = self.dense("stem", inputs, widths[0])
        self.down = [block(f"down_{k}_{i}", k) for k in levels for i in range(count)]
        self.halvings = [self.dense(f"halve_{k}", area * widths[k], widths[k + 1]) for k in levels]
        self.positions = self.dense("position_stem", _POSITION_WAVES**2, widths[-1])
        self.middle = [
            block(f"middle_{i}", len(levels), config.middle_attention and i > 0)
            for i in range(config.middle_blocks)
        ]
        self.doublings = [
            self.dense(f"double_{k}", widths[k + 1], area * widths[k]) for k in levels
        ]
        self.up = [block(f"up_{k}_{i}", k) for k in levels for i in range(count + 1)]
        self.head = self.dense("head", widths[0], outputs, zero=True)
        if config.sketch:
            coarse = outputs * area ** len(levels)
            self.sketch_head = self.dense("sketch_head", widths[-1], coarse, zero=True)

    def on_patches(self, x: Tensor, step: Tensor, dropout_key: noise.Key | None) -> list[Tensor]:
        def through(blocks: list[MixingBlock], x: Tensor) -> Tensor:
            for block in blocks:
                x = block(x, step, dropout_key)
            return x

        x, skips, count = self._read(x), [], self.config.blocks_per_level
        for level, halving in enumerate(self.halvings):
            skips.append(through(self.down[level * count :][:count], x))
            x = project(halving, fold_pixels(skips[-1], 2, self.rank))
        x = x + project(self.positions, _position_features(*x.shape[1:3]))
        early = through(self.middle[:1], x)
        x = through(self.middle[1:], early)
        for level, doubling in reversed(list(enumerate(self.doublings))):
            x = _normed(x, self.config.norm_epsilon) if self.config.doubling_norm else x
            x = skips.pop() + unfold_pixels(project(doubling, x), 2, self.rank)
            x = through(self.up[level * (count + 1) :][: count + 1], x)
        if not self.config.sketch:
            return [self._drawn(self.head, x)]
        sketch, levels = self._drawn(self.sketch_head, early), len(self.halvings)
        return [self._drawn(self.head, x), unfold_pixels(sketch, 2**levels, self.rank**levels)]

    def _read(self, patches: Tensor) -> Tensor:
        kernel, dtype = self.stem.kernel, self.stem.compute_dtype
        kernel = self._smoothed(kernel, math.prod(kernel.shape) // self.config.patch**2)
        return affine(*(cast(x, dtype) for x in (patches, kernel, self.stem.bias)))

    def _drawn(self, head: Any, x: Tensor) -> Tensor:
        channels = self.head.units // self.config.patch**2
        weights = (self._smoothed(weight, channels) for weight in (head.kernel, head.bias))
        return affine(*(cast(each, head.compute_dtype) for each in (x, *weights)))

    def _smoothed(self, weight: Any, inner: int) -> Tensor:
        """`weight`, filtered across the pixels of a patch, each of which has `inner` values."""
        patch, power = self.config.patch, self.config.smoothing
        if patch == 1 or not power:
            return weight
        pixels = ops.reshape(ops.cast(weight, "float32"), (-1, patch**2, inner))
        return ops.reshape(ops.einsum("pq,nqc->npc", _low_pass(patch, power), pixels), weight.shape)


@functools.cache
def _low_pass(side: int, power: float) -> np.ndarray:
    """Scales a patch's cosines as pictures do. Learning then starts where their energy is."""
    index = np.arange(side)
    waves = np.cos(np.pi * np.outer(index + 0.5, index) / side)
    waves = np.kron(*[waves / np.linalg.norm(waves, axis=0)] * 2)
    gains = (1 + 2 * np.hypot(index[:, None], index).ravel()) ** -power
    return np.float32(waves * gains / np.sqrt(np.mean(gains**2)) @ waves.T)  # type: ignore


def _normed(x: Tensor, epsilon: float) -> Tensor:
    return cast(standardise(cast(x, "float32"), epsilon), x.dtype)


def _position_features(height: int, width: int) -> Tensor:
    """Cosines of each position's share of the two sides, so that the weights suit any size."""
    rows, columns = (
        np.cos(np.pi * np.outer((np.arange(side) + 0.5) / side, np.arange(_POSITION_WAVES)))
        for side in (height, width)
    )
    waves = np.einsum("ia,jb->ijab", rows, columns).reshape(1, height, width, -1)
    return ops.convert_to_tensor(waves.astype(np.float32))
