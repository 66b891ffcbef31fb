"""A 3 x 3 convolution with a quarter of the multiplications (Lavin and Gray 2016).

Each 4 x 4 square of outputs is a product of polynomials, which are evaluated at six points a side,
multiplied there, and interpolated.
"""

import functools
import math

import numpy as np
from keras import ops

from kerasgen.backend import Tensor, devices, portable, scan
from kerasgen.backend.compiling import generating

_POINTS = (0, 1, -1, 2, -0.5)  # And infinity. These round least (Barabasz et al. 2020).
_SIDE, _READ = 4, 6  # Of a square, and of the inputs that it needs.
# Below any of these, the transforms eat the gain. Work is positions times channels squared.
_LEAST_CHANNELS, _POSITIONS_PER_CHANNEL, _LEAST_WORK = 128, 4, 2**26
_CHUNK_VALUES = 2**15  # Squares times channels. A chunk's transforms then stay in the cache.


def pays(x: Tensor, kernel: Tensor) -> bool:
    """Only in generation, since a gradient through the chunks would be slow."""
    if not generating.get() or portable.get() or None in x.shape or kernel.shape[1] != 3:
        return False
    fewer, more = sorted(kernel.shape[2:])
    return (
        fewer >= _LEAST_CHANNELS
        and math.prod(x.shape[:3]) >= max(_POSITIONS_PER_CHANNEL * more, _LEAST_WORK / fewer**2)
        and ops.dtype(x) == "float32"
        and not devices.has_accelerator()
    )


def same_conv(x: Tensor, kernel: Tensor) -> Tensor:
    (batch, height, width, inputs), outputs = x.shape, kernel.shape[-1]
    of_inputs, of_kernel, to_outputs = map(ops.convert_to_tensor, _transforms())
    corners, offsets, places = map(
        ops.convert_to_tensor, _layout(batch, height, width, max(_CHUNK_VALUES // inputs, 1))
    )
    margins = [(1, 1 + -side % _SIDE) for side in (height, width)]
    pixels = ops.reshape(ops.pad(x, ((0, 0), *margins, (0, 0))), (-1, inputs))
    kernels = ops.reshape(of_kernel @ ops.reshape(kernel, (9, -1)), (-1, inputs, outputs))

    def chunk(nothing: tuple, corners: Tensor) -> tuple[tuple, Tensor]:
        read = ops.reshape(ops.take(pixels, offsets + corners, axis=0), (_READ**2, -1))
        products = ops.reshape(of_inputs @ read, (_READ**2, -1, inputs)) @ kernels
        return nothing, to_outputs @ ops.reshape(products, (_READ**2, -1))

    _, squares = scan(chunk, (), corners)
    return ops.take(ops.reshape(squares, (-1, outputs)), places, axis=0)


@functools.cache
def _transforms() -> list[np.ndarray]:
    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = (np.linalg.inv(values(_READ)).T, values(3), values(_SIDE).T)
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in along_one_axis]


@functools.lru_cache(32)
def _layout(batch: int, height: int, width: int, most: int) -> list[np.ndarray]:
    """Each chunk's first pixels, the others' offsets, and where each output is in the chunks."""
    rows, columns = (-(-side // _SIDE) for side in (height, width))
    total, stride = batch * rows * columns, _SIDE * columns + 2
    chunks = -(-total // most)
    size = -(-total // chunks)
    image, row, column = np.ogrid[:batch, :rows, :columns]
    corners = (image * (_SIDE * rows + 2) + _SIDE * row) * stride + _SIDE * column
    offsets = np.add.outer(stride * np.arange(_READ), np.arange(_READ)).reshape(-1, 1)
    image, y, x = np.ogrid[:batch, :height, :width]
    chunk, square = np.divmod((image * rows + y // _SIDE) * columns + x // _SIDE, size)
    places = ((chunk * _SIDE + y % _SIDE) * _SIDE + x % _SIDE) * size + square
    return [each.astype(np.int32) for each in (np.resize(corners, (chunks, size)), offsets, places)]
