"""Trades features for resolution."""

from keras import ops

from kerasgen.backend import Tensor


def unfold_pixels(x: Tensor, factor: int) -> Tensor:
    """Spread each pixel's features over `factor` x `factor` pixels."""
    if factor == 1:
        return x
    _, height, width, features = x.shape
    depth = features // factor**2
    cells = ops.swapaxes(ops.reshape(x, (-1, height, width, factor, factor * depth)), 2, 3)
    return ops.reshape(cells, (-1, height * factor, width * factor, depth))


def fold_pixels(x: Tensor, factor: int) -> Tensor:
    """The inverse of `unfold_pixels`."""
    if factor == 1:
        return x
    height, width, channels = x.shape[1] // factor, x.shape[2] // factor, x.shape[3]
    cells = ops.swapaxes(ops.reshape(x, (-1, height, factor, width, factor, channels)), 2, 3)
    return ops.reshape(cells, (-1, height, width, factor * factor * channels))
