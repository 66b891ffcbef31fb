"""PixelRNN's two recurrent layers (van den Oord et al. 2016, sections 3.1 and 3.2)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kerasgen.backend import Tensor, scan
from kerasgen.backend.kernels import join, pad
from kerasgen.layers.masked_conv import MaskedConv2D, colour_groups, convolve_rows, split_by_colour
from kerasgen.layers.stepper import RowStart

_GATES = 4


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The paper's Eq. 3: the next hidden and cell states."""
    size = cell.shape[-1]
    switches = ops.sigmoid(gates[..., : 3 * size])
    output, forget, admit = (switches[..., i * size : (i + 1) * size] for i in range(3))
    cell = forget * cell + admit * ops.tanh(gates[..., 3 * size :])
    return output * ops.tanh(cell), cell


class _PixelLSTM(keras.layers.Layer):
    def __init__(self, units: int, colours: int, kernel_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.colours, self.filters = units, colours, _GATES * units
        self.input_conv = MaskedConv2D(
            self.filters,
            (1, kernel_size),
            "B",
            colours,
            _GATES,
            dtype=self.dtype_policy,
            name=f"{self.name}-input",
        )
        self.input_spec = keras.InputSpec(ndim=4)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "colours": self.colours}


@keras.saving.register_keras_serializable("kerasgen")
class RowLSTM(_PixelLSTM):
    """An LSTM that moves down a whole row at a time, and so sees a triangle above each pixel.

    Like mask B, it sees the pixel itself: put a mask A convolution first.

    Args:
        units: The number of output features.
        kernel_size: The odd width of both its convolutions.
        colours: The number of ordered channels, as in `MaskedConv2D`.
    """

    def __init__(self, units: int, kernel_size: int = 3, colours: int = 1, **kwargs: Any) -> None:
        super().__init__(units, colours, kernel_size, **kwargs)
        self.kernel_size = kernel_size

    def build(self, input_shape: tuple) -> None:
        self.input_conv.build(input_shape)
        shape = (1, self.kernel_size, self.units, self.filters)
        self.recurrent_kernel = self.add_weight(shape, "lecun_uniform", name="recurrent_kernel")

    def call(self, x: Tensor, bias: Tensor = None) -> Tensor:
        """`bias`, with `4 * units` features, conditions the gates."""
        kernel = ops.convert_to_tensor(self.recurrent_kernel)

        def next_row(state: tuple[Tensor, Tensor], gates: Tensor) -> tuple[Any, Tensor]:
            state = lstm_update(gates + convolve_rows([state[0]], kernel), state[1])
            return state, state[0]

        gates = ops.transpose(self.input_conv(x, bias), (1, 2, 0, 3))
        blank = ops.zeros_like(gates[0, ..., : self.units])
        return ops.transpose(scan(next_row, (blank, blank), gates)[1], (2, 0, 1, 3))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "kernel_size": self.kernel_size}

    def stepper(self) -> "RowStepper":
        return RowStepper(self)


@keras.saving.register_keras_serializable("kerasgen")
class DiagonalBiLSTM(_PixelLSTM):
    """Two LSTMs that sweep diagonals from the top corners, and together see every earlier pixel.

    Like mask B, it sees the pixel itself: put a mask A convolution first.

    Args:
        units: The number of output features.
        colours: The number of ordered channels, as in `MaskedConv2D`.
    """

    def __init__(self, units: int, colours: int = 1, **kwargs: Any) -> None:
        super().__init__(units, colours, 1, **kwargs)
        # The sweep from the right is used a row later, so it may see all of its own pixel.
        self.mirror_conv = MaskedConv2D(
            self.filters, 1, dtype=self.dtype_policy, name=f"{self.name}-mirror"
        )

    def build(self, input_shape: tuple) -> None:
        self.input_conv.build(input_shape)
        self.mirror_conv.build(input_shape)
        # Each reads the hidden states above and beside a pixel, in that order.
        self.recurrent_kernel, self.mirror_kernel = (
            self.add_weight((2 * self.units, self.filters), "lecun_uniform", name=name)
            for name in ("recurrent_kernel", "mirror_kernel")
        )

    def call(self, x: Tensor, bias: Tensor = None) -> Tensor:
        """`bias`, with `4 * units` features, conditions the gates."""
        from_left = self._sweep(self.input_conv(x, bias), self.recurrent_kernel)
        mirrored = self._sweep(self.mirror_conv(ops.flip(x, axis=2)), self.mirror_kernel)
        from_right = pad(ops.flip(mirrored, axis=2), ((0, 0), (1, 0), (0, 0), (0, 0)))
        return from_left + from_right[:, :-1]

    def _sweep(self, gates: Tensor, kernel: Tensor) -> Tensor:
        """Shift row i right by i, so that each diagonal is a column, and scan the columns."""
        _, height, width, _ = gates.shape
        kernel, diagonals = ops.convert_to_tensor(kernel), height + width - 1
        column = np.arange(diagonals)[:, None] - np.arange(height)
        inside = ops.cast(((column >= 0) & (column < width))[..., None, None], gates.dtype)

        def next_diagonal(state: tuple[Tensor, Tensor], inputs: Any) -> tuple[Any, Tensor]:
            (hidden, cell), (gates, inside) = state, inputs
            above = pad(hidden, ((1, 0), (0, 0), (0, 0)))[:-1]
            hidden, cell = lstm_update(gates + ops.matmul(join([above, hidden]), kernel), cell)
            return (hidden * inside, cell * inside), hidden

        skewed = _reflow(ops.transpose(gates, (1, 2, 0, 3)), diagonals + 1, diagonals)
        skewed = ops.swapaxes(skewed, 0, 1)
        blank = ops.zeros_like(skewed[0, ..., : self.units])
        _, hidden = scan(next_diagonal, (blank, blank), (skewed, inside))
        rows = _reflow(ops.swapaxes(hidden, 0, 1), diagonals, diagonals + 1)
        return ops.transpose(rows[:, :width], (2, 0, 1, 3))

    def stepper(self) -> "DiagonalStepper":
        return DiagonalStepper(self)


def _reflow(rows: Tensor, old: int, new: int) -> Tensor:
    """Pad `(height, width, batch, features)` to `old` columns, and rewrap it at `new` columns."""
    height, width, batch, features = ops.shape(rows)
    rows = pad(rows, ((0, 0), (0, old - width), (0, 0), (0, 0)))
    line = pad(ops.reshape(rows, (height * old, batch, features)), ((0, height), (0, 0), (0, 0)))
    return ops.reshape(line[: height * new], (height, new, batch, features))


class _LSTMStepper:
    def __init__(self, layer: _PixelLSTM) -> None:
        self.conv, self.units = layer.input_conv.stepper(), layer.units
        self.colours = colour_groups(layer.units, layer.colours)
        self.kernel = ops.cast(layer.recurrent_kernel, "float32")

    def first_rows(self, batch: Tensor, width: int) -> Any:
        return tuple(ops.zeros((width, batch, self.units), "float32") for _ in range(2))


class RowStepper(_LSTMStepper):
    """Its rows are the hidden and cell states of the row above."""

    def start_row(self, rows: Any, bias: Tensor) -> RowStart:
        hidden, cell = rows
        gates, left = self.conv.start_row([], bias + convolve_rows([hidden], self.kernel))
        return RowStart((gates, split_by_colour(cell, self.colours)), left)

    def step(self, column: Any, left: Any, inputs: Tensor, group: int) -> tuple[Tensor, Any]:
        gates, _ = self.conv.step(column[0], left, inputs, group)
        state = lstm_update(gates, column[1][group])
        return state[0], state

    def end_pixel(self, left: Any, inputs: Tensor, notes: list[Any]) -> tuple[Any, Any]:
        left, _ = self.conv.end_pixel(left, inputs, notes)
        return left, tuple(join(groups) for groups in zip(*notes, strict=True))

    def end_row(self, rows: Any, records: Any) -> Any:
        return records


class DiagonalStepper(_LSTMStepper):
    """Its rows are both sweeps' hidden states. The sweep from the right runs after each row."""

    def __init__(self, layer: DiagonalBiLSTM) -> None:
        super().__init__(layer)
        self.beside_kernels = self.conv.by_group(self.kernel[self.units :])
        self.mirror_conv = layer.mirror_conv.stepper()
        self.mirror_kernel = ops.cast(layer.mirror_kernel, "float32")

    def start_row(self, rows: Any, bias: Tensor) -> RowStart:
        from_left, from_right = rows
        gates, _ = self.conv.start_row([], bias + ops.matmul(from_left, self.kernel[: self.units]))
        blank = ops.zeros_like(from_left[0])
        columns = (gates, split_by_colour(from_right, self.colours))
        return RowStart(columns, (blank, split_by_colour(blank, self.colours)))

    def step(self, column: Any, left: Any, inputs: Tensor, group: int) -> tuple[Tensor, Any]:
        gates, _ = self.conv.step(column[0], [], inputs, group)
        state = lstm_update(gates + left[0] @ self.beside_kernels[group], left[1][group])
        return state[0] + column[1][group], state

    def end_pixel(self, left: Any, inputs: Tensor, notes: list[Any]) -> tuple[Any, Any]:
        hidden = join([state[0] for state in notes])
        return (hidden, [state[1] for state in notes]), (hidden, inputs)

    def end_row(self, rows: Any, records: Any) -> Any:
        from_left, inputs = records
        above, beside = self.mirror_kernel[: self.units], self.mirror_kernel[self.units :]

        def next_pixel(state: tuple[Tensor, Tensor], gates: Tensor) -> tuple[Any, Tensor]:
            state = lstm_update(gates + state[0] @ beside, state[1])
            return state, state[0]

        gates = ops.matmul(inputs, self.mirror_conv.kernels[0]) + self.mirror_conv.bias
        gates = ops.flip(gates + ops.matmul(rows[1], above), axis=0)
        blank = ops.zeros_like(from_left[0])
        return from_left, ops.flip(scan(next_pixel, (blank, blank), gates)[1], axis=0)
