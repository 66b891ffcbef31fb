"""Several codebooks in a row (Zeghidour et al. 2021)."""

from typing import Any

import keras
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.checks import require_integer
from kerasgen.layers.quantizer import Quantized, Quantizer
from kerasgen.layers.vector_quantizer import VectorQuantizer

_MOST_STAGES = 64


@keras.saving.register_keras_serializable("kerasgen")
class ResidualQuantizer(Quantizer):
    """Each of `num_stages` `VectorQuantizer`s quantises what the earlier ones missed.

    The indices gain a last axis of stages. The stages' codes, losses and straight-through
    gradients are summed, as in vector-quantize-pytorch. The other arguments are each stage's.
    """

    arguments = (*VectorQuantizer.arguments, "num_stages")

    def __init__(
        self,
        num_codes: int = 512,
        num_stages: int = 4,
        commitment: float = 0.25,
        update: str = "ema",
        decay: float = 0.99,
        revive: bool = True,
        return_indices: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(return_indices, **kwargs)
        self.num_stages = require_integer("num_stages", num_stages, 1, _MOST_STAGES)
        self.num_codes, self.commitment, self.update = num_codes, commitment, update
        self.decay, self.revive, self.index_shape = decay, revive, (num_stages,)
        shared = {name: getattr(self, name) for name in VectorQuantizer.arguments}
        self.stages = [
            VectorQuantizer(**shared, name=f"{self.name}-stage_{i}") for i in range(num_stages)
        ]

    def build(self, input_shape: tuple) -> None:
        for stage in self.stages:
            stage.build(input_shape)

    def quantize(self, x: Tensor, training: bool = False) -> Quantized:
        missed, results = ops.cast(x, "float32"), []
        for stage in self.stages:
            results.append(stage.quantize(missed, training))
            missed = missed - ops.stop_gradient(results[-1].vectors)
        vectors, indices, *losses = zip(*results, strict=True)
        return Quantized(sum(vectors), ops.stack(indices, axis=-1), *map(sum, losses))

    def decode(self, indices: Tensor) -> Tensor:
        """The sum of the codes. With fewer indices than stages, it is a coarser result."""
        count = indices.shape[-1]
        return sum(stage.decode(indices[..., i]) for i, stage in enumerate(self.stages[:count]))
