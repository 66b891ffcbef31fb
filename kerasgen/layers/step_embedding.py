"""Tells a network how noisy its input is."""

from collections.abc import Callable

import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import silu
from kerasgen.layers.module import Module


class StepEmbedding(Module):
    """Fixed `features` of the diffusion step, then two dense layers with SiLU between them."""

    def __init__(
        self, features: Callable[[Tensor], Tensor], feature_width: int, width: int, name: str
    ) -> None:
        super().__init__(name)
        self.features = features
        self.first = self.dense("first", feature_width, width, activation=silu)
        self.second = self.dense("second", width, width)

    def call(self, t: Tensor) -> Tensor:
        """`(batch,)` float32 steps to `(batch, width)`."""
        return self.second(self.first(self.features(t)))


def sinusoids(t: Tensor, frequencies: np.ndarray) -> Tensor:
    """The sines, then the cosines, of `t` times each frequency."""
    angles = ops.multiply(t[:, None], frequencies.astype(np.float32))
    return ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=-1)
