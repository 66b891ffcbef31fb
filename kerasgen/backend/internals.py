"""Every private name of Keras and PyTorch that kerasgen relies on. A test checks each."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state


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
        own = [weight for layer in model._flatten_layers() for weight in layer._trainable_variables]
        frozen = [weight for weight in own if not weight.trainable]
        for weight in frozen:
            weight.trainable = True
    for weight in frozen:
        weight.trainable = False
    return model
