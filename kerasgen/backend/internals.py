"""Every private name of Keras and PyTorch that kerasgen relies on.

A new release may rename any of them, and an override would then silently stop working. So
`tests/test_internals.py` checks that each still exists.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state

from kerasgen.backend import devices, replicas
from kerasgen.backend.tensors import NAME, Tensor

_CACHED_VALUES = 2**19


class Model(keras.Model):
    def strategy_scope(self) -> AbstractContextManager[Any]:
        """The TensorFlow strategy that the model was made under. `fit` may be called outside it."""
        has_strategy = NAME == "tensorflow" and self._distribute_strategy
        return self.distribute_strategy.scope() if has_strategy else nullcontext()

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        # Under a TensorFlow strategy, Keras would build from a batch, which fails across workers.
        with self.strategy_scope():
            if replicas.summed_copies() == 1:
                super()._maybe_symbolic_build(*args, **kwargs)
            elif self.optimizer and not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)


class Optimizer(keras.optimizers.Optimizer):
    def index_of(self, variable: Any) -> int:
        return self._get_variable_index(variable)

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        # Keras would clip each TensorFlow device's part, and so train differently than on one.
        whole, copies = replicas.whole_gradients(grads), replicas.summed_copies()
        clipped = super()._clip_gradients(whole)
        return clipped if copies == 1 else [gradient / copies for gradient in clipped]


def update_in_groups(optimizer: Any) -> None:
    """Have Keras's Adam on PyTorch and a CPU take as many weights at a time as fit in the cache.

    With all at once it fills five fresh copies of the model, which can take longer than the step.
    """
    at_once = getattr(type(optimizer), "_parallel_update_step", None)
    if not at_once or not isinstance(optimizer, keras.optimizers.Adam) or devices.has_accelerator():
        return

    def update(gradients: list[Tensor], weights: list[keras.Variable], rate: Tensor) -> None:
        ends = itertools.accumulate(math.prod(weight.shape) for weight in weights)
        rows = zip(gradients, weights, ends, strict=True)
        for _, group in itertools.groupby(rows, lambda row: row[2] // _CACHED_VALUES):
            some_gradients, some_weights, _ = map(list, zip(*group, strict=True))
            at_once(optimizer, some_gradients, some_weights, rate)

    optimizer._parallel_update_step = update


def is_validation_in_fit(arguments: dict[str, Any]) -> bool:
    """Whether `evaluate` was called by `fit`."""
    return bool(arguments.get("_use_cached_eval_dataset"))


def children(layer: keras.Layer) -> list[Any]:
    return layer._flatten_layers(include_self=False, recursive=False)


def all_layers(layer: keras.Layer) -> list[Any]:
    return layer._flatten_layers()


def seed_states(layer: keras.Layer) -> list[keras.Variable]:
    return [variable for variable in layer.variables if variable.name == "seed_generator_state"]


def onednn_linear() -> Callable[..., Tensor] | None:
    """What PyTorch's compiler calls for a dense layer on a CPU, if this build has it."""
    import torch

    return getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def made_with_weights(
    make: Callable[[], Any],
    values_for: Callable[[Any], Iterable[tuple[keras.Variable, np.ndarray]]],
) -> Any:
    """The model from `make`, whose weights start with the values that `values_for` it gives.

    Until that returns, weights have shapes but take no memory, so it can refuse a model of any
    size. No time goes into random values that would be replaced.
    """
    with keras.StatelessScope():
        try:
            model = make()
            for weight, values in values_for(model):
                weight._initializer = lambda _, dtype, x=values: keras.ops.array(x, dtype)
        except BaseException:
            global_state.set_global_attribute("uninitialized_variables", [])
            raise
        # A TensorFlow variable that is made frozen could never be thawed.
        own = [weight for layer in all_layers(model) for weight in layer._trainable_variables]
        frozen = [weight for weight in own if not weight.trainable]
        for weight in frozen:
            weight.trainable = True
    for weight in frozen:
        weight.trainable = False
    return model
