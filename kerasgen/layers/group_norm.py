"""Group normalisation for images."""

from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import fused
from kerasgen.layers.module import Module


class GroupNorm(Module):
    """Like Keras's layer, but it sums over positions first, which is several times faster."""

    def __init__(self, width: int, groups: int, epsilon: float, name: str) -> None:
        super().__init__(name)
        if width % groups:
            raise ValueError(f"{groups} groups do not divide a width of {width}. Change either.")
        self.groups, self.epsilon = groups, epsilon
        self.gamma = self.weight("gamma", (width,), "ones", autocast=False)
        self.beta = self.weight("beta", (width,), "zeros", autocast=False)

    def call(self, x: Tensor, silu: bool = False) -> Tensor:
        # As one tensor, since `fused` would compile anew for each variable.
        weights = ops.concatenate([self.gamma[None], self.beta[None]])
        x = fused(_normalise, ops.cast(x, "float32"), weights, self.groups, self.epsilon, silu)
        return ops.cast(x, self.compute_dtype)


def _normalise(x: Tensor, weights: Tensor, groups: int, epsilon: float, silu: bool) -> Tensor:
    def group_mean(x: Tensor) -> Tensor:
        size = x.shape[-1] // groups
        grouped = ops.reshape(ops.mean(x, axis=(1, 2)), (-1, groups, size))
        means = ops.tile(ops.mean(grouped, axis=-1, keepdims=True), (1, 1, size))
        return ops.reshape(means, (-1, 1, 1, x.shape[-1]))

    mean = group_mean(x)
    scale = weights[0] * ops.rsqrt(group_mean(ops.square(x - mean)) + epsilon)
    x = x * scale + (weights[1] - mean * scale)
    return ops.silu(x) if silu else x
