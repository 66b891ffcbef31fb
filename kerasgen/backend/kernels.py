"""Operations whose `keras.ops` form is slow on some backend."""

from keras import ops

from kerasgen.backend import NAME, Tensor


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
