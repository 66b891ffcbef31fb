"""Operations whose `keras.ops` form is slow on some backend."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasgen.backend import NAME, Tensor, internals, portable, winograd

_FEW_POSITIONS, _FEW_TIMES = 256, 2200
_WIDE_KERNEL = 256
_LARGE_PRODUCT = 2**20  # In multiplications.
_LARGE_ARRAY = 2**14


def pad(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    """Add zeros before and after each axis."""
    if NAME == "torch":  # Keras builds an operation for each call, which costs far more.
        import torch

        flat = [width for pair in reversed(widths) for width in pair]
        return torch.constant_pad_nd(x if torch.is_tensor(x) else ops.convert_to_tensor(x), flat)
    return ops.pad(x, widths)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """`ops.cast` of a tensor or a weight."""
    if NAME == "torch":
        x = x.value if isinstance(x, keras.Variable) else x
        if str(x.dtype).removeprefix("torch.") == str(dtype).removeprefix("torch."):
            return x
    return ops.cast(x, dtype)


def join(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate on the last axis."""
    if len(tensors) == 1:
        return tensors[0]
    if NAME == "torch":
        import torch

        return torch.cat(tuple(tensors), -1)
    return ops.concatenate(tensors, axis=-1)


def affine(x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
    """`x @ kernel + bias`, all of one type."""
    if NAME == "torch" and x.numel() * kernel.shape[1] >= _LARGE_PRODUCT and _is_plain(x):
        # PyTorch's oneDNN product has no gradient, but is twice as fast on AMD processors.
        needs_gradient = any(t is not None and t.requires_grad for t in (x, kernel, bias))
        if not needs_gradient and (linear := internals.onednn_linear()):
            return linear(x, kernel.T, bias, "none", [], "")
    if NAME == "tensorflow" and len(x.shape) > 2:
        # TensorFlow would make the kernel's gradient once for each row, and then add those up.
        rows = affine(ops.reshape(x, (-1, x.shape[-1])), kernel, bias)
        return ops.reshape(rows, (*ops.shape(x)[:-1], kernel.shape[1]))
    return x @ kernel if bias is None else x @ kernel + bias


def add_product(start: Tensor, x: Tensor, kernel: Tensor) -> Tensor:
    """`start + x @ kernel`, for matrices so small that each call counts."""
    return start.addmm(x, kernel) if NAME == "torch" else start + x @ kernel


def blend(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    """Move `share` of the way from `first` to `second`."""
    return first.lerp(second, share) if NAME == "torch" else first + share * (second - first)


def silu(x: Tensor) -> Tensor:
    """TensorFlow's SiLU has a custom gradient, of which each load of an export would warn."""
    return x * ops.sigmoid(x) if NAME == "tensorflow" else ops.silu(x)


def gated(value: Tensor, gate: Tensor) -> Tensor:
    """`tanh(value) * sigmoid(gate)`."""
    if NAME != "torch":
        return ops.tanh(value) * ops.sigmoid(gate)
    # PyTorch's CPU tanh is eight times slower than its sigmoid, so tanh is made from a sigmoid.
    if value.numel() >= _LARGE_ARRAY and _is_plain(value):
        return ((2 * value).sigmoid_() * 2).sub_(1) * gate.sigmoid()
    return value.tanh() * gate.sigmoid()


def _is_plain(x: Tensor) -> bool:
    """Whether a PyTorch tensor is float32 on a CPU."""
    return x.is_cpu and x.element_size() == 4


def same_conv(x: Tensor, kernel: Tensor) -> Tensor:
    """A 3 x 3 or 3 x 1 convolution of `(batch, height, width, inputs)` that keeps the size."""
    if winograd.pays(x, kernel):
        return winograd.same_conv(x, kernel)
    # On few positions, PyTorch's convolution spends longer copying the kernel than multiplying.
    # So does JAX's, of a wide one.
    copies = NAME == "torch" or (NAME == "jax" and kernel.shape[-1] >= _WIDE_KERNEL)
    # With one output channel, its gradient raises an error on one image, and in bfloat16.
    is_faulty = NAME == "torch" and kernel.shape[-1] == 1 and (len(x) == 1 or not _is_plain(x))
    if is_faulty or (copies and math.prod(x.shape[:3]) <= _FEW_POSITIONS):
        (height, width), columns = x.shape[1:3], range(kernel.shape[1])
        padded = pad(x, ((0, 0), (1, 1), (len(columns) // 2,) * 2, (0, 0)))
        taps = [padded[:, i : i + height, j : j + width] for i in range(3) for j in columns]
        return affine(join(taps), kernel.reshape(-1, kernel.shape[-1]))
    return ops.conv(x, kernel, padding="same", data_format="channels_last")


def neighbour_sum(x: Tensor, weights: Tensor) -> Tensor:
    """A convolution of `(batch, inputs, size)` whose kernel differs from place to place.

    `weights` is `(batch, outputs, inputs, taps, size)`, and the result `(batch, outputs, size)`.
    """
    inputs, taps, size = weights.shape[2:]
    padded = pad(x, ((0, 0), (0, 0), (taps // 2, taps // 2)))
    if NAME == "torch":  # A strided view does in three calls what slices do in a hundred.
        return (padded.unfold(2, size, 1).unsqueeze(1) * weights).sum((2, 3))
    if portable.get():  # Copies laid end to end and cut one longer slide by a place in each row.
        row = size + taps
        copies = ops.tile(padded, (1, 1, taps + 1))[..., : taps * row]
        views = ops.reshape(copies, (-1, 1, inputs * taps, row))[..., :size]
        return ops.sum(views * ops.reshape(weights, (-1, weights.shape[1], inputs * taps, size)), 2)
    return sum(
        padded[:, i, None, tap : tap + size] * weights[:, :, i, tap]
        for i in range(inputs)
        for tap in range(taps)
    )


def softly_normalised(x: Tensor, softness: Tensor) -> Tensor:
    """Divide the pairs on the middle axis of `(batch, 2, size)` by sqrt(length^2 + `softness`)."""
    if NAME == "torch":
        return x * (x * x).sum(1, keepdim=True).add_(softness).rsqrt_()
    if portable.get():
        return x / ops.sqrt(ops.sum(x * x, 1, keepdims=True) + softness)
    return x * ops.rsqrt(x[:, :1] * x[:, :1] + x[:, 1:] * x[:, 1:] + softness)


def top_bits(words: Tensor, shift: Tensor, span: Tensor) -> Tensor:
    """The unsigned `words >> shift` of int32 words, where `span` is 2 ** (32 - `shift`)."""
    signed = ops.right_shift(words, shift)  # PyTorch and LiteRT have no other.
    if portable.get():  # LiteRT has no "and".
        return signed - ops.right_shift(words, 31) * span
    return signed & (span - 1)


def segment_sum(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    """Add up the `rows` of each of `count` segments."""
    if NAME == "torch":  # Keras's makes an index for every value.
        return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, segments.long(), rows)
    return ops.segment_sum(rows, segments, count)


def argmax(values: Tensor) -> Tensor:
    """The int32 place of the first greatest value on the last axis."""
    if NAME == "tensorflow":  # Keras's argmax spends three more passes on negative zero.
        import tensorflow as tf

        return tf.argmax(values, axis=-1, output_type=tf.int32)
    if NAME == "torch":  # NumPy's argmax is four times as fast as PyTorch's on a CPU.
        if _is_plain(values):
            return ops.convert_to_tensor(values.detach().numpy().argmax(-1), "int32")
        return ops.argmax(values, axis=-1)
    last = values.shape[-1] - 1  # XLA vectorises two plain reductions, but not a paired one.
    greatest = values == ops.max(values, axis=-1, keepdims=True)
    return last - ops.max(ops.where(greatest, ops.arange(last, -1, -1), 0), axis=-1)


def dilated_conv(x: Tensor, kernel: Tensor, dilation: int) -> Tensor:
    """An unpadded convolution of `(batch, time, inputs)` with three taps."""
    # JAX's gradients of convolutions are slow on a CPU, and so is PyTorch's set-up of each.
    if NAME == "jax" or (NAME == "torch" and x.shape[0] * x.shape[1] <= _FEW_TIMES):
        taps = [x[:, : -2 * dilation], x[:, dilation:-dilation], x[:, 2 * dilation :]]
        return affine(join(taps), kernel.reshape(-1, kernel.shape[-1]))
    # PyTorch transposes the data for a 1-D convolution, but not for a 2-D one.
    options = {"dilation_rate": (1, dilation), "data_format": "channels_last"}
    return ops.squeeze(ops.conv(x[:, None], kernel[None], **options), 1)
