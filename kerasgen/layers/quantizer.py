"""What the three quantisers share."""

from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from kerasgen.backend import Tensor


class Quantized(NamedTuple):
    vectors: Tensor  # The nearest codes, through which the gradient passes to the input.
    indices: Tensor
    codebook_loss: Tensor  # Per example. It moves only the codes.
    commitment_loss: Tensor  # Per example, times `commitment`. It moves only the input.


class Quantizer(keras.layers.Layer):
    """Replaces each vector on the last axis by a code, and adds its losses to the model."""

    arguments: ClassVar[tuple[str, ...]]  # Of the constructor, each kept under its own name.
    num_codes: int
    index_shape: tuple[int, ...] = ()  # Of one vector's indices.

    def __init__(self, return_indices: bool, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.return_indices = return_indices

    def quantize(self, x: Tensor, training: bool = False) -> Quantized:
        """Like calling the layer, but it returns the losses instead of adding them."""
        raise NotImplementedError

    def encode(self, x: Tensor) -> Tensor:
        """The int32 indices of each vector's code."""
        return self.quantize(x).indices

    def decode(self, indices: Tensor) -> Tensor:
        """The codes with these indices."""
        raise NotImplementedError

    def call(self, x: Tensor, training: bool = False) -> Any:
        result = self.quantize(x, training)
        self.add_loss(ops.mean(result.codebook_loss + result.commitment_loss))
        return (result.vectors, result.indices) if self.return_indices else result.vectors

    def compute_output_spec(self, x: Any, training: bool = False) -> Any:
        vectors = keras.KerasTensor(x.shape, "float32")
        indices = keras.KerasTensor((*x.shape[:-1], *self.index_shape), "int32")
        return (vectors, indices) if self.return_indices else vectors

    def get_config(self) -> dict[str, Any]:
        names = (*self.arguments, "return_indices")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
