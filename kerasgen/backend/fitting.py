"""Where Keras's `fit` differs between the backends."""

from collections.abc import Callable
from typing import Any

import keras

from kerasgen.backend.tensors import NAME, Tensor


def fit_jit_compile(xla: bool) -> bool | str:
    """The `jit_compile` argument for `Model.compile`. On a CPU, "auto" keeps TensorFlow off XLA."""
    return True if xla and NAME == "tensorflow" else "auto"


def update_after_step(model: keras.Model, result: Any, update: Callable[[], None]) -> Any:
    """Run `update`, which assigns to non-trainable variables, at the end of a `train_step`.

    `result` is what Keras's own step returned. On JAX it holds the new state.
    """
    if NAME != "jax":
        update()
        return result
    logs, (trainable, non_trainable, *rest) = result
    variables = [*model.trainable_variables, *model.non_trainable_variables]
    values = [*trainable, *non_trainable]
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        update()
    non_trainable = [scope.get_current_value(v) for v in model.non_trainable_variables]
    return logs, (trainable, non_trainable, *rest)


def as_fit_input(batches: keras.utils.PyDataset) -> Any:
    """`batches` of a fixed shape, in the form that this backend's `fit` takes best.

    On TensorFlow, Keras would wrap them in a prefetched generator. That logs errors at slow steps
    and at exit, and makes the process hand each freed block of memory back to the system.
    """
    if NAME != "tensorflow":
        return batches
    import tensorflow as tf

    example = batches[0]
    leaves = tf.nest.flatten(example)

    def load(index: Tensor) -> Any:
        parts = tf.numpy_function(
            lambda i: tf.nest.flatten(batches[int(i)]), [index], [x.dtype for x in leaves]
        )
        pairs = zip(tf.nest.flatten(parts), leaves, strict=True)
        return tf.nest.pack_sequence_as(example, [tf.ensure_shape(x, y.shape) for x, y in pairs])

    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return tf.data.Dataset.range(len(batches)).map(load).with_options(options)
