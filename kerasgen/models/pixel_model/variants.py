"""PixelCNN, PixelRNN and the multi-scale PixelRNN (van den Oord et al. 2016)."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import families
from kerasgen.backend import Tensor
from kerasgen.checks import require_choice, require_integer
from kerasgen.models.pixel_model.model import PixelModel
from kerasgen.models.pixel_model.multi_scale import MultiScaleStack
from kerasgen.models.pixel_model.pixel_cache import CachedSampler, Canvas
from kerasgen.models.pixel_model.pixel_stacks import (
    GatedPixelStack,
    RecurrentPixelStack,
    ResidualPixelStack,
)
from kerasgen.models.spaces.pixels import image_space
from kerasgen.models.spaces.values import ValueRange

_STACKS = {"gated": GatedPixelStack, "residual": ResidualPixelStack}
_CELLS = ("row", "diagonal")


@families.register("pixelcnn")
class PixelCNN(PixelModel):
    """An autoregressive image model of masked convolutions.

    Args:
        image_shape: `(height, width, channels)`.
        num_classes: The number of labels, for a conditional model.
        architecture: "gated", with two stacks and no blind spot, or the first paper's "residual".
        levels: The values that a channel can take. With 2, images are rounded to black and white.
        mixtures: Predict a mixture of this many logistics, such as 5, instead of a softmax over
            the levels. It learns photographs much sooner.
        categorical: The values are codes, 0 to `levels - 1`, in no order, and are returned as
            int32. By default that holds for more than 256 levels.
        width: The features of a layer. By default 40.
        num_layers: The number of residual layers. By default 6.
        temperature: The default of `sample` and `inpaint`.
        value_range: The images' `(low, high)`, or "auto" to measure it at the first `fit`.
        **kwargs: Those of every model: `class_names`, `seed`, `average_decay` and Keras's own.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        architecture: str = "gated",
        levels: int = 256,
        mixtures: int | None = None,
        categorical: bool | None = None,
        width: int | None = None,
        num_layers: int | None = None,
        temperature: float = 1.0,
        value_range: ValueRange = (0, 255),
        **kwargs: Any,
    ) -> None:
        super().__init__(image_space(image_shape, value_range), num_classes, **kwargs)
        self.architecture = require_choice("architecture", architecture, _STACKS)
        self.set_values(levels, mixtures, categorical)
        size = (40 if width is None else width, 6 if num_layers is None else num_layers)
        self.set_network(_STACKS[architecture], *size, temperature)


@families.register("pixelrnn")
class PixelRNN(PixelModel):
    """An autoregressive image model of LSTMs.

    Args:
        image_shape: `(height, width, channels)`.
        num_classes: The number of labels, for a conditional model.
        cell: "row", or "diagonal", which sees every earlier pixel and is slower.
        levels: The values that a channel can take. With 2, images are rounded to black and white.
        mixtures: Predict a mixture of this many logistics, such as 5, instead of a softmax over
            the levels. It learns photographs much sooner.
        categorical: The values are codes, 0 to `levels - 1`, in no order, and are returned as
            int32. By default that holds for more than 256 levels.
        width: The features of a layer. By default 32.
        num_layers: The number of residual layers. By default 3.
        temperature: The default of `sample` and `inpaint`.
        value_range: The images' `(low, high)`, or "auto" to measure it at the first `fit`.
        **kwargs: Those of every model: `class_names`, `seed`, `average_decay` and Keras's own.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        cell: str = "row",
        levels: int = 256,
        mixtures: int | None = None,
        categorical: bool | None = None,
        width: int | None = None,
        num_layers: int | None = None,
        temperature: float = 1.0,
        value_range: ValueRange = (0, 255),
        **kwargs: Any,
    ) -> None:
        super().__init__(image_space(image_shape, value_range), num_classes, **kwargs)
        self.cell = require_choice("cell", cell, _CELLS)
        self.set_values(levels, mixtures, categorical)
        size = (32 if width is None else width, 3 if num_layers is None else num_layers)
        self.set_network(functools.partial(RecurrentPixelStack, cell=cell), *size, temperature)


@families.register("multiscale")
class MultiScalePixelRNN(PixelModel):
    """Two PixelRNNs: one draws a small image, and the other the large one around it.

    Args:
        image_shape: `(height, width, channels)`.
        num_classes: The number of labels, for a conditional model.
        cell: "row", or "diagonal", which sees every earlier pixel and is slower.
        factor: The small image is `images[:, ::factor, ::factor]`.
        levels: The values that a channel can take. With 2, images are rounded to black and white.
        mixtures: Predict a mixture of this many logistics, such as 5, instead of a softmax over
            the levels. It learns photographs much sooner.
        categorical: The values are codes, 0 to `levels - 1`, in no order, and are returned as
            int32. By default that holds for more than 256 levels.
        width: The features of a layer. By default 32.
        num_layers: The number of residual layers. By default 2.
        temperature: The default of `sample` and `inpaint`.
        value_range: The images' `(low, high)`, or "auto" to measure it at the first `fit`.
        **kwargs: Those of every model: `class_names`, `seed`, `average_decay` and Keras's own.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        cell: str = "row",
        factor: int = 2,
        levels: int = 256,
        mixtures: int | None = None,
        categorical: bool | None = None,
        width: int | None = None,
        num_layers: int | None = None,
        temperature: float = 1.0,
        value_range: ValueRange = (0, 255),
        **kwargs: Any,
    ) -> None:
        super().__init__(image_space(image_shape, value_range), num_classes, **kwargs)
        self.cell = require_choice("cell", cell, _CELLS)
        self.factor = require_integer("factor", factor, 2, 64)
        self.set_values(levels, mixtures, categorical)
        size = (32 if width is None else width, 2 if num_layers is None else num_layers)
        make = functools.partial(MultiScaleStack, cell=cell, factor=factor)
        self.set_network(make, *size, temperature)

    def upsample(
        self,
        small_images: Any,
        *,
        seed: int | None = None,
        labels: Any = None,
        temperature: float | None = None,
    ) -> np.ndarray:
        """Draw full-size images whose every `factor`-th pixel is that of `small_images`."""
        height, width, channels = self.image_shape
        small_shape = (-(-height // self.factor), -(-width // self.factor), channels)
        small = self.space.checked(small_images, small_shape)
        large = small.repeat(self.factor, axis=1).repeat(self.factor, axis=2)[:, :height, :width]
        between = ~self.network.grid((height, width))
        return self.inpaint(large, between, seed=seed, labels=labels, temperature=temperature)

    def draw_cached(self, canvas: Canvas, labels: Tensor, temperature: Tensor) -> Tensor:
        network, size = self.network, self.image_shape[:2]
        coarse = Canvas(*map(network.subsample, canvas))
        biases = network.small.biases(labels, None)
        small = CachedSampler(network.small, temperature)(coarse, biases)[0]
        grid = network.grid(size)[..., None]
        canvas = canvas._replace(
            known=ops.where(grid, network.enlarge(small, size), canvas.known),
            missing=ops.logical_and(canvas.missing, ~grid),
        )
        biases = network.large.biases(labels, network.context(small, size))
        return CachedSampler(network.large, temperature)(canvas, biases)[0]

    def drawing_order(self) -> np.ndarray:
        later = ~self.network.grid(self.image_shape[:2])
        return np.argsort(later.repeat(self.image_shape[2]), kind="stable")
