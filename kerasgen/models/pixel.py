"""PixelCNN, PixelRNN and the multi-scale PixelRNN (van den Oord et al. 2016)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.checks import require_choice, require_integer
from kerasgen.models.pixel_model import PixelModel
from kerasgen.networks.multi_scale import MultiScaleStack
from kerasgen.networks.pixel_cache import CachedSampler, Canvas
from kerasgen.networks.pixel_stacks import GatedPixelStack, RecurrentPixelStack, ResidualPixelStack

_STACKS = {"gated": GatedPixelStack, "residual": ResidualPixelStack}
_CELLS = ("row", "diagonal")
_LOSSES = ("bits_per_dim",)


@keras.saving.register_keras_serializable("kerasgen")
class PixelCNN(PixelModel):
    """An autoregressive image model of masked convolutions. See `PixelModel` for the rest.

    Args:
        architecture: "gated", with two stacks and no blind spot, or the first paper's "residual".
    """

    default_size = (40, 6)

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        architecture: str = "gated",
        **kwargs: Any,
    ) -> None:
        super().__init__(image_shape, num_classes, **kwargs)
        require_choice("architecture", architecture, _STACKS)
        self.architecture = architecture
        with self.policy_scope():
            self.adopt(_STACKS[architecture](self.spec, "network"), _LOSSES)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "architecture": self.architecture}


@keras.saving.register_keras_serializable("kerasgen")
class PixelRNN(PixelModel):
    """An autoregressive image model of LSTMs. See `PixelModel` for the rest.

    Args:
        cell: "row", or "diagonal", which sees every earlier pixel and is slower.
    """

    default_size = (32, 3)

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        cell: str = "row",
        **kwargs: Any,
    ) -> None:
        super().__init__(image_shape, num_classes, **kwargs)
        require_choice("cell", cell, _CELLS)
        self.cell = cell
        with self.policy_scope():
            self.adopt(RecurrentPixelStack(self.spec, cell, "network"), _LOSSES)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "cell": self.cell}


@keras.saving.register_keras_serializable("kerasgen")
class MultiScalePixelRNN(PixelModel):
    """Draws a small image, then the large one around it. See `PixelModel` for the rest.

    Args:
        cell: "row" or "diagonal".
        factor: The small image is `images[:, ::factor, ::factor]`.
    """

    default_size = (32, 2)

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        cell: str = "row",
        factor: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(image_shape, num_classes, **kwargs)
        require_choice("cell", cell, _CELLS)
        self.cell, self.factor = cell, require_integer("factor", factor, 2)
        with self.policy_scope():
            self.adopt(MultiScaleStack(self.spec, cell, self.factor, "network"), _LOSSES)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "cell": self.cell, "factor": self.factor}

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
        small = self.space.checked(
            small_images, (-(-height // self.factor), -(-width // self.factor), channels)
        )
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
