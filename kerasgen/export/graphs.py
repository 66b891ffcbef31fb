"""The TensorFlow loops and checks around the models' own compiled functions."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasgen import noise
from kerasgen.backend import Tensor, portable
from kerasgen.export.endpoints import Endpoint


def function_of(endpoint: Endpoint) -> Any:
    """The `tf.function`, with named inputs that it checks."""

    def serve(*tensors: Tensor) -> dict[str, Tensor]:
        for (name, spec), x in zip(endpoint.inputs.items(), tensors, strict=True):
            if spec.below:
                is_valid = tf.reduce_all((x >= 0) & (x < spec.below))
                tf.Assert(is_valid, [f"`{name}` must be 0 or more and below {spec.below}, not", x])
            elif x.dtype.is_floating:
                tf.debugging.check_numerics(x, f"`{name}` must hold finite numbers")
        return endpoint.outputs(*tensors)

    def by_name(*args: Tensor, **kwargs: Tensor) -> dict[str, Tensor]:
        return serve(*signature.bind(*args, **kwargs).args)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in endpoint.inputs])
    by_name.__signature__ = signature  # type: ignore[attr-defined]
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in endpoint.inputs.items()]
    return tf.function(by_name, input_signature=specs, autograph=False)


def finished(space: Any, unit: Tensor) -> Tensor:
    """`space.results`, in a graph."""
    values = tf.debugging.check_numerics(space.from_unit(unit), "Generation gave NaN or infinity")
    low, high = map(np.float32, space.limits)
    values = tf.minimum(tf.maximum(values, low), high)
    return values if space.dtype == "float32" else tf.cast(tf.round(values), space.dtype)


def samples(
    model: Any, make: Callable[[], Any], count: Tensor, seed: Tensor, given: dict[str, Tensor]
) -> Tensor:
    """`count` samples from the function that `make` gives, in batches."""
    with tf.init_scope():  # Making it may read variables.
        generate, size = make(), model.batch_sizes[-1]
    given = {name: tf.broadcast_to(x, [count, *x.shape[1:]]) for name, x in given.items()}
    labels = model.condition.of_batch(
        model.condition.joined(given.get("labels"), given.get("condition"))
    )
    if portable.get():  # ONNX cannot join batches of unequal size.
        return generate(noise.Key(seed, tf.range(count)), labels)

    def next_batch(i: Tensor, batches: Any) -> tuple[Tensor, Any]:
        rows = tf.range(i * size, tf.minimum((i + 1) * size, count))
        chosen = (
            None if labels is None else tf.nest.map_structure(lambda x: tf.gather(x, rows), labels)
        )
        return i + 1, batches.write(i, generate(noise.Key(seed, rows), chosen))

    total, shape = (count + size - 1) // size, (None, *model.space.shape)
    state = (0, tf.TensorArray(tf.float32, total, infer_shape=False, element_shape=shape))
    _, batches = tf.while_loop(lambda i, _: i < total, next_batch, state, parallel_iterations=1)
    return batches.concat()
