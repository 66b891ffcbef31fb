"""Cubic resampling as matrix products, which every backend and export computes alike."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from kerasgen.backend import Tensor


@functools.cache
def cubic(old: int, new: int) -> np.ndarray:
    """`(old, new)` weights of Keys's kernel, widened when shrinking, as in Pillow's bicubic."""
    scale = max(old / new, 1)
    x = np.abs(np.arange(old)[:, None] + 0.5 - (np.arange(new) + 0.5) * old / new) / scale
    near, far = (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    weights = np.select([x < 1, x < 2], [near, far])
    return (weights / weights.sum(axis=0)).astype(np.float32)


@functools.cache
def faithful(old: int, new: int) -> np.ndarray:
    """Like `cubic` enlarging, but sharpened so that shrinking gives the input back exactly."""
    up = cubic(old, new).astype(float)
    return np.linalg.solve(up @ cubic(new, old), up).astype(np.float32)


def resized(
    x: Tensor, size: Sequence[int], weights: Callable[[int, int], np.ndarray] = cubic
) -> Tensor:
    """`(batch, *grid, channels)` on a grid of another `size`."""
    for axis, new in enumerate(size, 1):
        before, old, after = x.shape[1:axis], x.shape[axis], x.shape[axis + 1 :]
        if old != new:  # Without transposes, which the ONNX converter folds wrongly here.
            columns = ops.reshape(x, (-1, old, math.prod(after)))
            moved = ops.matmul(np.ascontiguousarray(weights(old, new).T[None]), columns)
            x = ops.reshape(moved, (-1, *before, new, *after))
    return x
