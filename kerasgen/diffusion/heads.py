"""What a denoising network's output holds, and so how it is taught and used."""

import dataclasses

from keras import ops

from kerasgen.backend import Tensor
from kerasgen.diffusion.process import Level

_SKETCH_SHARE, _EDGE_WEIGHT = 0.5, 2.0
# The noise over the signal. Below it, guidance would only magnify the sketch's block edges.
_LEAST_GUIDED_NOISE = 2 / 3


class OneHead:
    """The output is the prediction."""

    def prediction(self, output: Tensor) -> Tensor:
        return output

    def for_sampling(self, output: Tensor, level: Level) -> Tensor:
        return output

    def loss(self, error: Tensor) -> Tensor:
        """One number for each example, from the error of the output."""
        return ops.mean(ops.square(error), list(range(1, len(error.shape))))


@dataclasses.dataclass(frozen=True)
class WithSketch(OneHead):
    """The output stacks the prediction and a sketch of it, from the network's first blocks.

    The sketch makes the same mistakes, only larger. Moving away from it, to `guidance` times the
    distance, lessens them: autoguidance (Karras et al. 2024) without a second network.
    """

    guidance: float

    def prediction(self, output: Tensor) -> Tensor:
        return output[0]

    def for_sampling(self, output: Tensor, level: Level) -> Tensor:
        is_guided = ops.cast(level.noise > _LEAST_GUIDED_NOISE * level.signal, "float32")
        return output[0] + (self.guidance - 1) * is_guided * (output[0] - output[1])

    def loss(self, error: Tensor) -> Tensor:
        """Differences between neighbours count too, or the patches would leave a grid.

        It stays a square form, so the best prediction is the same as without them.
        """
        axes = list(range(2, len(error.shape)))
        edges = (ops.diff(error, axis=axis) for axis in axes[:-1] if error.shape[axis] > 1)
        on_edges = sum(ops.mean(ops.square(each), axes) for each in edges)
        both = ops.mean(ops.square(error), axes) + _EDGE_WEIGHT * on_edges
        return both[0] + _SKETCH_SHARE * both[1]
