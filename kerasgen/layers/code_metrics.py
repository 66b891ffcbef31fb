"""Keras metrics of how a codebook is used. Their `y_pred` is code indices."""

from typing import Any

import keras
from keras import ops

from kerasgen.backend import Tensor


class _CodeMetric(keras.metrics.Metric):
    def __init__(self, num_codes: int, name: str, **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.num_codes = num_codes
        self.hits = self.add_variable((num_codes,), "zeros", name="hits")

    def update_state(self, y_true: Any, y_pred: Tensor, sample_weight: Any = None) -> None:
        indices = ops.cast(ops.reshape(y_pred, (-1,)), "int32")
        ones = ops.ones_like(indices, "float32")
        self.hits.assign_add(ops.segment_sum(ones, indices, self.num_codes))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_codes": self.num_codes}


@keras.saving.register_keras_serializable("kerasgen")
class CodeUsage(_CodeMetric):
    """The share of the codes that were chosen at least once."""

    def __init__(self, num_codes: int, name: str = "usage", **kwargs: Any) -> None:
        super().__init__(num_codes, name, **kwargs)

    def result(self) -> Tensor:
        return ops.mean(ops.cast(self.hits > 0, "float32"))


@keras.saving.register_keras_serializable("kerasgen")
class CodePerplexity(_CodeMetric):
    """The number of codes that, used evenly, would carry as much information."""

    def __init__(self, num_codes: int, name: str = "perplexity", **kwargs: Any) -> None:
        super().__init__(num_codes, name, **kwargs)

    def result(self) -> Tensor:
        shares = self.hits / ops.maximum(ops.sum(self.hits), 1.0)
        return ops.exp(-ops.sum(shares * ops.log(ops.maximum(shares, 1e-30))))
