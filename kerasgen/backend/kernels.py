"""Operations whose `keras.ops` form is slow on some backend."""

import functools
import math
from collections.abc import Callable, Sequence

from keras import ops

from kerasgen.backend import NAME, Tensor, portable

_FEW_POSITIONS = 256


def pad(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    """Add zeros before and after each axis."""
    if NAME == "torch":  # Keras builds an operation for each call, which costs far more.
        import torch

        flat = [width for pair in reversed(widths) for width in pair]
        return torch.constant_pad_nd(ops.convert_to_tensor(x), flat)
    return ops.pad(x, widths)


def join(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate on the last axis."""
    if len(tensors) == 1:
        return tensors[0]
    if NAME == "torch":
        import torch

        return torch.cat(tuple(tensors), -1)
    return ops.concatenate(tensors, axis=-1)


@functools.cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    import tensorflow as tf

    return tf.function(function, jit_compile=True, autograph=False)


def fused(function: Callable[..., Tensor], *args: object) -> Tensor:
    """Call a chain of cheap operations in one pass, where the graph around it is not compiled."""
    return (_compiled(function) if NAME == "tensorflow" and not portable.get() else function)(*args)


def same_conv(x: Tensor, kernel: Tensor) -> Tensor:
    """A 3 x 3 convolution of `(batch, height, width, inputs)` that keeps the size."""
    if NAME == "torch" and math.prod(x.shape[:3]) <= _FEW_POSITIONS:
        # Its convolution copies the kernel twice, which would cost more than the products.
        padded, (height, width) = pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), x.shape[1:3]
        taps = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
        return join(taps) @ kernel.reshape(-1, kernel.shape[-1])
    return ops.conv(x, kernel, padding="same", data_format="channels_last")


def argmax(values: Tensor) -> Tensor:
    """The int32 place of the first greatest value on the last axis."""
    if NAME == "tensorflow":  # Keras's spends three more passes on negative zero.
        import tensorflow as tf

        return tf.argmax(values, axis=-1, output_type=tf.int32)
    if NAME == "torch":
        return ops.argmax(values, axis=-1)
    last = values.shape[-1] - 1  # XLA vectorises two plain reductions, but not a paired one.
    greatest = values == ops.max(values, axis=-1, keepdims=True)
    return last - ops.max(ops.where(greatest, ops.arange(last, -1, -1), 0), axis=-1)


def dilated_conv(x: Tensor, kernel: Tensor, dilation: int) -> Tensor:
    """An unpadded convolution of `(batch, time, inputs)` with three taps."""
    if NAME == "jax":  # The gradients of its convolutions are slow on a CPU.
        taps = [x[:, : -2 * dilation], x[:, dilation:-dilation], x[:, 2 * dilation :]]
        return ops.concatenate(taps, axis=-1) @ ops.reshape(kernel, (-1, kernel.shape[-1]))
    # PyTorch transposes the data for a 1-D convolution, but not for a 2-D one.
    options = {"dilation_rate": (1, dilation), "data_format": "channels_last"}
    return ops.squeeze(ops.conv(x[:, None], kernel[None], **options), 1)
