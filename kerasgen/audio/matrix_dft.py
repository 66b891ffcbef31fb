"""The real Fourier transform as two small matrix products, for formats that lack a fast one.

A frame is laid out as a rectangle. One matrix transforms its columns, and then each resulting row
has a matrix of its own. That is an eighth of the work of one large matrix, in few operations.
"""

import functools
import math

import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad


def rfft(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The real and imaginary parts of the transform of `(batch, count, size)`."""
    batch, count, size = ops.shape(frames)
    down, along = _matrices(size)
    rows, bins = len(along), size // 2 + 1
    x = ops.matmul(down, ops.reshape(frames, (-1, rows, size // rows)))
    x = ops.matmul(ops.swapaxes(ops.reshape(x, (-1, *along.shape[:2])), 0, 1), along)
    x = ops.reshape(ops.transpose(x, (1, 2, 0)), (batch, count, -1))
    half = rows * along.shape[2] // 2
    return x[..., :bins], x[..., half : half + bins]


def irfft(parts: tuple[Tensor, Tensor]) -> Tensor:
    """The inverse is the transpose of `rfft`, with each bin that has a mirror image doubled."""
    batch, count, bins = ops.shape(parts[0])
    size = 2 * (bins - 1)
    down, along = _matrices(size)
    rows, _, outputs = along.shape
    weights = np.pad(np.full(bins - 2, 2 / size, np.float32), 1, constant_values=1 / size)
    spare = ((0, 0), (0, 0), (0, rows * outputs // 2 - bins))
    weighted = along * np.tile(np.pad(weights, spare[2]).reshape(-1, rows).T, 2)[:, None]
    x = ops.concatenate([pad(part, spare) for part in parts], axis=-1)
    x = ops.transpose(ops.reshape(x, (-1, outputs, rows)), (2, 0, 1))
    x = ops.swapaxes(ops.matmul(x, weighted.swapaxes(1, 2)), 0, 1)
    x = ops.matmul(down.T, ops.reshape(x, (-1, 2 * rows, size // rows)))
    return ops.reshape(x, (batch, count, size))


@functools.cache
def _matrices(size: int) -> tuple[np.ndarray, np.ndarray]:
    """`(rows * 2, rows)` and `(rows, 2 * columns, 2 * bins of a row)`. A 2 is real, imaginary."""
    rows = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
    row, column = np.arange(rows), np.arange(size // rows)
    bins = row[:, None] + rows * np.arange(size // 2 // rows + 1)
    first = np.exp(-2j * np.pi * np.outer(row, row) / rows)
    second = np.exp(-2j * np.pi * column[:, None] * bins[:, None] / size)
    down = np.stack([first.real, first.imag], axis=1).reshape(-1, rows)
    along = np.block([[second.real, second.imag], [-second.imag, second.real]])
    return down.astype(np.float32), along.astype(np.float32)
