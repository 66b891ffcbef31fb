"""Normalisation in float32. PyTorch has a kernel for each, and XLA makes one of the formula."""

import functools
from collections.abc import Callable

from keras import ops

from kerasgen.backend import NAME, Tensor, kernels, portable


def standardise(x: Tensor, epsilon: float) -> Tensor:
    """Give the last axis zero mean and unit variance."""
    if NAME == "torch":
        import torch

        return torch.layer_norm(x, x.shape[-1:], eps=epsilon)
    centred = x - ops.mean(x, axis=-1, keepdims=True)
    return centred * ops.rsqrt(ops.mean(centred * centred, axis=-1, keepdims=True) + epsilon)


def group_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, groups: int, epsilon: float, silu: bool
) -> Tensor:
    """Normalise `(batch, height, width, channels)` by groups of channels, and maybe apply SiLU."""
    if NAME == "torch":
        import torch

        x = torch.group_norm(x.movedim(3, 1), groups, gamma, beta, epsilon).movedim(1, 3)
        return torch.nn.functional.silu(x) if silu else x
    run = _compiled() if NAME == "tensorflow" and not portable.get() else _group_norm
    # As one tensor, since TensorFlow would compile anew for each variable.
    return run(x, ops.concatenate([gamma[None], beta[None]]), groups, epsilon, silu)


def _group_norm(x: Tensor, weights: Tensor, groups: int, epsilon: float, silu: bool) -> Tensor:
    """Unlike Keras's layer, it sums over positions first, which is several times faster."""

    def group_mean(x: Tensor) -> Tensor:
        size = x.shape[-1] // groups
        grouped = ops.reshape(ops.mean(x, axis=(1, 2)), (-1, groups, size))
        means = ops.tile(ops.mean(grouped, axis=-1, keepdims=True), (1, 1, size))
        return ops.reshape(means, (-1, 1, 1, x.shape[-1]))

    mean = group_mean(x)
    scale = weights[0] * ops.rsqrt(group_mean(ops.square(x - mean)) + epsilon)
    x = x * scale + (weights[1] - mean * scale)
    return kernels.silu(x) if silu else x


@functools.cache
def _compiled() -> Callable[..., Tensor]:
    """One pass over the data, even where the graph around it is not compiled."""
    import tensorflow as tf

    return tf.function(_group_norm, jit_compile=True, autograph=False)
