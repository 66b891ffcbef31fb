"""A quantiser without a codebook (Mentzer et al. 2023)."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import cast
from kerasgen.checks import require_integer
from kerasgen.layers.quantizer import Quantized, Quantizer

_MOST_CODES = 2**24  # Indices are summed in float32, which is exact up to here.
_OVERSHOOT = 1.001  # Lets tanh reach the outermost levels.


@keras.saving.register_keras_serializable("kerasgen")
class FiniteScalarQuantizer(Quantizer):
    """Bounds each feature on the last axis, and rounds it to one of a few values in [-1, 1].

    It has no weights and no losses, and no code can die.

    Args:
        levels: How many values each feature may take, 3 or more. Their product is `num_codes`.
        return_indices: Return `(vectors, indices)`. The first feature is the lowest digit.
    """

    arguments = ("levels",)

    def __init__(
        self, levels: Sequence[int] = (8, 8, 8), return_indices: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(return_indices, **kwargs)
        self.levels = tuple(require_integer("levels", count, 3) for count in levels)
        self.num_codes = math.prod(self.levels)
        require_integer("prod(levels)", self.num_codes, 3, _MOST_CODES)
        self._counts = np.array(self.levels, np.int32)
        self._places = np.cumprod([1, *self.levels[:-1]], dtype=np.int32)
        self._middle = np.float32(self._counts // 2)
        reach = (self._counts - 1) * _OVERSHOOT / 2
        offset = (self._counts % 2 == 0) / 2  # An even count has one more value below 0.
        shift, low = np.arctanh(offset / reach), -reach - offset
        self._table = np.array([shift, 2 * reach, low, self._middle, self._places], np.float32)
        self._index_of_zero = float(self._middle @ self._places)

    def build(self, input_shape: tuple) -> None:
        if input_shape[-1] != len(self.levels):
            raise ValueError(
                f"The input has {input_shape[-1]} features, but there are {len(self.levels)} "
                f"`levels`. Put `Dense({len(self.levels)})` before this layer."
            )

    def quantize(self, x: Tensor, training: bool = False) -> Quantized:
        # PyTorch is slow to broadcast along so short an axis, so the table fills the one before.
        rows = x.shape[-2] if len(x.shape) > 2 and isinstance(x.shape[-2], int) else 1
        table = ops.convert_to_tensor(self._table[:, None].repeat(rows, axis=1))
        shift, span, low, middle, places = (table[i] for i in range(len(self._table)))
        # The paper's tanh, from a sigmoid, which is several times faster on PyTorch.
        bounded = ops.sigmoid(2 * (cast(x, "float32") + shift)) * span + low
        fixed = ops.stop_gradient(bounded)
        rounded = ops.round(fixed)
        indices = ops.cast(ops.sum(rounded * places, axis=-1) + self._index_of_zero, "int32")
        vectors = (rounded + (bounded - fixed)) / middle
        no_loss = ops.zeros(ops.shape(x)[:1], "float32")
        return Quantized(vectors, indices, no_loss, no_loss)

    def decode(self, indices: Tensor) -> Tensor:
        digits = ops.mod(ops.floor_divide(ops.expand_dims(indices, -1), self._places), self._counts)
        return ops.divide(ops.cast(digits, "float32"), self._middle) - 1


def levels_for(num_codes: int) -> tuple[int, ...]:
    """Eights and fours whose product is `num_codes`."""
    bits = require_integer("num_codes", num_codes, 4).bit_length() - 1
    if num_codes != 2**bits:
        raise ValueError(f"`num_codes={num_codes}` is no power of two. Pass `levels` instead.")
    fours = -bits % 3
    return (8,) * ((bits - 2 * fours) // 3) + (4,) * fours
