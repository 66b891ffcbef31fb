"""Group normalisation for images."""

from keras import ops

from kerasgen.backend import Tensor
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

    def call(self, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        mean = self._group_mean(x)
        scale = self.gamma * ops.rsqrt(self._group_mean(ops.square(x - mean)) + self.epsilon)
        return ops.cast(x * scale + (self.beta - mean * scale), self.compute_dtype)

    def _group_mean(self, x: Tensor) -> Tensor:
        size = x.shape[-1] // self.groups
        grouped = ops.reshape(ops.mean(x, axis=(1, 2)), (-1, self.groups, size))
        means = ops.tile(ops.mean(grouped, axis=-1, keepdims=True), (1, 1, size))
        return ops.reshape(means, (-1, 1, 1, x.shape[-1]))
