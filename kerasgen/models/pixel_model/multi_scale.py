"""The multi-scale PixelRNN's network (van den Oord et al. 2016, section 3.6)."""

import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.layers.module import Module
from kerasgen.layers.pixel_shuffle import unfold_pixels
from kerasgen.models.pixel_model.pixel_stacks import PixelSpec, RecurrentPixelStack


class MultiScaleStack(Module):
    """One PixelRNN models every `factor`-th pixel, and a second the rest, given those.

    Each value is modelled once, so the two together give an exact likelihood.
    """

    def __init__(self, spec: PixelSpec, cell: str, factor: int, name: str) -> None:
        super().__init__(name)
        self.spec, self.factor = spec, factor
        self.small = RecurrentPixelStack(spec, cell, self.child_name("small"))
        self.large = RecurrentPixelStack(spec, cell, self.child_name("large"))
        self.stem = self.conv2d("stem", self.small.features, spec.width, 5, activation="relu")
        self.conv = self.conv2d("conv", spec.width, 2 * spec.width, activation="relu")
        self.unfold = self.dense("unfold", 2 * spec.width, factor**2 * spec.width)
        self.to_biases = self.dense("to_biases", spec.width, self.large.bias_width)

    def call(self, values: Tensor, labels: Tensor = None) -> Tensor:
        small, size = self.subsample(values), values.shape[1:3]
        large = self.large(values, labels, self.context(small, size))
        coarse = self.enlarge(self.small(small, labels), size)
        return ops.where(self.grid(size)[..., None, None], coarse, large)

    def subsample(self, images: Tensor) -> Tensor:
        return images[:, :: self.factor, :: self.factor]

    def enlarge(self, small: Tensor, size: tuple[int, ...]) -> Tensor:
        """Repeat each pixel up to `size`."""
        repeated = ops.repeat(ops.repeat(small, self.factor, axis=1), self.factor, axis=2)
        return repeated[:, : size[0], : size[1]]

    def grid(self, size: tuple[int, ...]) -> np.ndarray:
        """True at the pixels that make up the small image."""
        return (np.indices(size) % self.factor == 0).all(axis=0)

    def context(self, small: Tensor, size: tuple[int, ...]) -> Tensor:
        """The large stack's biases: the small image through a learned upsampling."""
        cells = self.unfold(self.conv(self.stem(self.small.encode(small))))
        full = unfold_pixels(cells, self.factor)
        return self.to_biases(full[:, : size[0], : size[1]])
