"""The base of our composite layers."""

from typing import Any

import keras

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import affine, cast


class Module(keras.layers.Layer):
    """A layer that has all its weights once it is constructed, under names that never change.

    Loading therefore needs no forward pass, and presets can store weights by name. Inputs are
    not cast under mixed precision: steps, levels and spectra have to stay in float32.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.built = True

    def child_name(self, name: str) -> str:
        return f"{self.name}-{name}"

    def weight(self, name: str, shape: tuple, initializer: Any, **kwargs: Any) -> keras.Variable:
        with keras.name_scope(self.name):
            return self.add_weight(shape, initializer, name=name, **kwargs)

    def child(self, kind: type, name: str, input_shape: tuple, *args: Any, **kwargs: Any) -> Any:
        """A built Keras layer. `input_shape` leaves out the batch."""
        layer = kind(*args, name=self.child_name(name), **kwargs)
        layer.build((None, *input_shape))
        return layer

    def dense(self, name: str, inputs: int, outputs: int, zero: bool = False, **kwargs: Any) -> Any:
        """A built `Dense`. With `zero`, its output starts at zero."""
        initializer = "zeros" if zero else "lecun_uniform"
        return self.child(
            keras.layers.Dense, name, (inputs,), outputs, kernel_initializer=initializer, **kwargs
        )

    def conv2d(
        self, name: str, inputs: int, outputs: int, size: Any = 3, zero: bool = False, **kwargs: Any
    ) -> Any:
        """A built, channels-last `Conv2D` that keeps the size unless told otherwise."""
        options = {
            "padding": "same",
            "data_format": "channels_last",
            "kernel_initializer": "zeros" if zero else "lecun_uniform",
            **kwargs,
        }
        return self.child(keras.layers.Conv2D, name, (None, None, inputs), outputs, size, **options)

    def label_table(self, rows: int, width: int) -> Any:
        """Label embeddings. They start at zero, so new classes leave a network as it was."""
        return self.child(keras.layers.Embedding, "labels", (), rows, width, "zeros")


def project(layer: Any, x: Tensor) -> Tensor:
    """Apply a `Dense` or a 1 x 1 convolution that has no activation, through `affine`."""
    x, kernel = cast(x, layer.compute_dtype), cast(layer.kernel, layer.compute_dtype)
    bias = cast(layer.bias, layer.compute_dtype) if layer.use_bias else None
    return affine(x, kernel if len(kernel.shape) == 2 else kernel[0, 0], bias)


def is_label_table(name: str) -> bool:
    return name.endswith("-labels/embeddings")


def named_weights(network: keras.Layer) -> dict[str, keras.Variable]:
    """Each weight by a lasting name, such as "network-stack-stem/kernel".

    The layers of other networks may share a name or get a new one on loading, so there a weight
    goes by its place.
    """
    if not isinstance(network, Module):
        return {f"network/{i}": weight for i, weight in enumerate(network.weights)}
    return {"/".join(weight.path.split("/")[-2:]): weight for weight in network.weights}
