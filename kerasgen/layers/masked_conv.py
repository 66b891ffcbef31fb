"""A convolution that sees only earlier pixels and colours (van den Oord et al. 2016, Fig. 2)."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import add_product, join, pad
from kerasgen.checks import require_choice
from kerasgen.layers.stepper import RowStart


def colour_groups(features: int, colours: int, parts: int = 1) -> np.ndarray:
    """The colour of each feature: each of `parts` blocks is split evenly, in order."""
    size = features // parts
    return np.tile(np.arange(size) * colours // size, parts)


@keras.saving.register_keras_serializable("kerasgen")
class MaskedConv2D(keras.layers.Layer):
    """Maps `(batch, height, width, features)` to `filters` features, causally in raster order.

    Args:
        filters: The number of output features.
        kernel_size: An odd number, or two.
        mask: Within a pixel, "A" lets a colour see only earlier colours, as the first layer must.
            "B" also lets it see itself.
        colours: The number of ordered channels, 3 for RGB. Input and output features are each
            split into that many runs.
        parts: The output is this many blocks, such as gates, each split among the colours.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        mask: str = "B",
        colours: int = 1,
        parts: int = 1,
        kernel_initializer: Any = "lecun_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_choice("mask", mask, ("A", "B"))
        self.kernel_size = tuple(np.broadcast_to(kernel_size, 2).tolist())
        if any(size < 1 or size % 2 == 0 for size in self.kernel_size):
            raise ValueError(f"`kernel_size` must be odd, to have a centre, not {kernel_size}.")
        if filters % parts or filters // parts < colours:
            raise ValueError(f"{filters} filters cannot hold {parts} parts of {colours} colours.")
        self.filters, self.mask, self.colours, self.parts = filters, mask, colours, parts
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        above, side = (size // 2 for size in self.kernel_size)
        # Rows below the centre, and in a single row the taps right of it, are not even stored.
        shape = (above + 1, 2 * side + 1 if above else side + 1, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")
        self.input_colours = colour_groups(input_shape[-1], self.colours)
        self.output_colours = colour_groups(self.filters, self.colours, self.parts)

    @functools.cached_property
    def allowed(self) -> np.ndarray:
        """The mask. It is as large as the kernel, so it waits until the layer is used."""
        allowed, side = np.ones(self.kernel.shape, bool), self.kernel_size[1] // 2
        allowed[-1, side + 1 :] = False
        sees = np.less if self.mask == "A" else np.less_equal
        allowed[-1, side] = sees(self.input_colours[:, None], self.output_colours)
        return allowed

    def masked_kernel(self) -> Tensor:
        kernel = ops.convert_to_tensor(self.kernel)
        return kernel if self.allowed.all() else ops.where(self.allowed, kernel, 0.0)

    def call(self, x: Tensor, bias: Tensor = None) -> Tensor:
        """`bias`, which broadcasts to the output, conditions it."""
        kernel, (above, side) = self.masked_kernel(), (size // 2 for size in self.kernel_size)
        if above or side:
            x = pad(x, ((0, 0), (above, 0), (side, side if above else 0), (0, 0)))
            x = ops.conv(x, kernel, data_format="channels_last")
        else:
            x = ops.matmul(x, kernel[0, 0])
        return x + self.bias if bias is None else x + self.bias + ops.cast(bias, x.dtype)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "mask", "colours", "parts")
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in names},
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }

    def stepper(self) -> "ConvStepper":
        return ConvStepper(self)


class ConvStepper:
    """Convolves the rows above once per row, and the taps in this row by one product per value."""

    def __init__(self, layer: MaskedConv2D) -> None:
        kernel = ops.cast(layer.masked_kernel(), "float32")
        self.above, self.side = (size // 2 for size in layer.kernel_size)
        self.features, self.bias = kernel.shape[2], ops.cast(layer.bias, "float32")
        self.above_kernel = kernel[:-1]
        self.colours = layer.output_colours
        row_taps = ops.reshape(kernel[-1, : self.side + 1], (-1, layer.filters))
        self.kernels = []
        for group, taps in enumerate(self.by_group(row_taps)):
            # Mask B is given the groups up to this one; mask A, the whole pixel as drawn so far.
            unseen = int(np.sum(layer.input_colours > group)) if layer.mask == "B" else 0
            self.kernels.append(taps[: taps.shape[0] - unseen])

    def by_group(self, values: Tensor) -> list[Tensor]:
        return split_by_colour(values, self.colours)

    def first_rows(self, batch: Tensor, width: int) -> Any:
        return [ops.zeros((width, batch, self.features), "float32") for _ in range(self.above)]

    def start_row(self, rows: Any, bias: Tensor) -> RowStart:
        columns = bias + self.bias
        if self.above:
            columns = columns + convolve_rows(rows, self.above_kernel)
        batch = ops.shape(bias)[1]
        left = [ops.zeros((batch, self.features), "float32") for _ in range(self.side)]
        return RowStart(self.by_group(columns), left)

    def step(self, column: Any, left: Any, inputs: Tensor, group: int) -> tuple[Tensor, Any]:
        return add_product(column[group], join([*left, inputs]), self.kernels[group]), None

    def end_pixel(self, left: Any, inputs: Tensor, notes: list[Any]) -> tuple[Any, Any]:
        return [*left, inputs][1:], [inputs] if self.above else []

    def end_row(self, rows: Any, records: Any) -> Any:
        return [*rows[1:], *records]


def convolve_rows(rows: Sequence[Tensor], kernel: Tensor) -> Tensor:
    """One output row from as many `(width, batch, features)` rows as the kernel is high."""
    width, taps = rows[0].shape[0], kernel.shape[1]
    padded = [pad(row, ((taps // 2, taps // 2), (0, 0), (0, 0))) for row in rows]
    patches = join([row[tap : tap + width] for row in padded for tap in range(taps)])
    return ops.matmul(patches, ops.reshape(kernel, (-1, kernel.shape[-1])))


def split_by_colour(values: Tensor, colours: np.ndarray) -> list[Tensor]:
    """The features of each colour, given the colour of each."""
    if not colours.any():
        return [values]
    return [
        ops.take(values, np.flatnonzero(colours == c), axis=-1) for c in range(colours.max() + 1)
    ]


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    middle = x.shape[-1] // 2
    return x[..., :middle], x[..., middle:]
