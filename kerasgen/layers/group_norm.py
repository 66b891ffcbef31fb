"""Group normalisation for images."""

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import cast
from kerasgen.backend.norms import group_norm
from kerasgen.layers.module import Module


class GroupNorm(Module):
    """Like Keras's layer, but faster, and with an optional SiLU in the same pass."""

    def __init__(self, width: int, groups: int, epsilon: float, name: str) -> None:
        super().__init__(name)
        if width % groups:
            raise ValueError(f"{groups} groups do not divide a width of {width}. Change either.")
        self.groups, self.epsilon = groups, epsilon
        self.gamma = self.weight("gamma", (width,), "ones", autocast=False)
        self.beta = self.weight("beta", (width,), "zeros", autocast=False)

    def call(self, x: Tensor, silu: bool = False) -> Tensor:
        weights = (self.gamma.value, self.beta.value)
        x = group_norm(cast(x, "float32"), *weights, self.groups, self.epsilon, silu)
        return cast(x, self.compute_dtype)
