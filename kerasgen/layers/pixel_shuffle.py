"""Trades features for resolution."""

from keras import ops

from kerasgen.backend import Tensor


def unfold_pixels(x: Tensor, rows: int, columns: int | None = None) -> Tensor:
    """Spread each pixel's features over `rows` x `columns` pixels, by default a square."""
    if rows * (columns := columns or rows) == 1:
        return x
    _, height, width, features = x.shape
    depth = features // (rows * columns)
    cells = ops.swapaxes(ops.reshape(x, (-1, height, width, rows, columns * depth)), 2, 3)
    return ops.reshape(cells, (-1, height * rows, width * columns, depth))


def fold_pixels(x: Tensor, rows: int, columns: int | None = None) -> Tensor:
    """The inverse of `unfold_pixels`."""
    if rows * (columns := columns or rows) == 1:
        return x
    height, width, channels = x.shape[1] // rows, x.shape[2] // columns, x.shape[3]
    cells = ops.swapaxes(ops.reshape(x, (-1, height, rows, width, columns, channels)), 2, 3)
    return ops.reshape(cells, (-1, height, width, rows * columns * channels))
