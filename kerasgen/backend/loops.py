"""Loops and branches that compile."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import optree
from keras import ops

from kerasgen.backend.compiling import portable
from kerasgen.backend.tensors import NAME, Tensor


def map_fft(transform: Callable[..., Any], frames: Any, size: int) -> Any:
    """Apply a Fourier `transform` of `size` points to one or two `(batch, count, width)` tensors.

    On a CPU, the XLA of TensorFlow and of JAX 0.11 runs an FFT of 2**15 values or more on the
    thread pool that it is called from, and deadlocks once as many run at a time as there are
    cores. Smaller ones stay on their own thread, and together are as fast.
    """
    each, safe = keras.tree.map_structure, max((2**15 - 1) // size, 1)

    def in_parts(group: Any) -> Any:
        count = keras.tree.flatten(group)[0].shape[0]
        step = math.ceil(count / math.ceil(count / safe))
        parts = [
            transform(each(lambda x, i=i: x[i : i + step], group)) for i in range(0, count, step)
        ]
        return each(lambda *pieces: ops.concatenate(pieces), *parts)

    if NAME == "jax":
        import jax

        if jax.default_backend() != "cpu":
            return transform(frames)
        loop = functools.partial(jax.lax.map, in_parts)
    elif NAME == "tensorflow":
        import tensorflow as tf

        # A transform turns one real tensor into a (real, imaginary) pair, or back.
        outputs = tf.float32 if tf.nest.is_nested(frames) else (tf.float32, tf.float32)
        loop = functools.partial(tf.map_fn, in_parts, fn_output_signature=outputs)
    else:
        return transform(frames)
    batch, count, _ = ops.shape(keras.tree.flatten(frames)[0])
    rows = each(lambda x: ops.reshape(x, (-1, x.shape[-1])), frames)
    total, group = batch * count, 4 * safe
    if isinstance(total, int) and total <= 2 * group:
        rows = in_parts(rows)
    else:
        rows = each(lambda x: ops.pad(x, ((0, -total % group), (0, 0))), rows)
        rows = loop(each(lambda x: ops.reshape(x, (-1, group, x.shape[-1])), rows))
        rows = each(lambda x: ops.reshape(x, (-1, x.shape[-1]))[:total], rows)
    return each(lambda x: ops.reshape(x, (batch, count, x.shape[-1])), rows)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, inputs: Any, form: Any = None
) -> tuple[Any, Any]:
    """`jax.lax.scan`. On TensorFlow, `ops.scan` needs outputs of the same form as the carry.

    `form`, an example of one step's output, saves tracing `step` twice.
    """
    if NAME == "jax":
        import jax

        return jax.lax.scan(step, carry, inputs)
    if NAME == "torch":  # `keras.tree` is pure Python there, and would cost as much as a step.
        (leaves, structure), outputs = optree.tree_flatten(inputs), []
        for items in zip(*(x.unbind() for x in leaves), strict=True):
            carry, output = step(carry, structure.unflatten(items))
            outputs.append(output)
        return carry, optree.tree_map(lambda *steps: ops.stack(steps), *outputs)
    import tensorflow as tf

    each, length = tf.nest.map_structure, tf.nest.flatten(inputs)[0].shape[0]
    if length == 1:
        carry, output = step(carry, each(lambda x: x[0], inputs))
        return carry, each(lambda x: x[None], output)
    sources = each(lambda x: tf.TensorArray(x.dtype, length).unstack(x), inputs)
    if form is None:  # This first step is pruned from the graph.
        first_carry, form = step(carry, each(lambda x: x[0], inputs))
        carry = each(lambda x, like: tf.ensure_shape(x, like.shape), carry, first_carry)

    def body(i: Tensor, carry: Any, sinks: Any) -> tuple[Tensor, Any, Any]:
        carry, output = step(carry, each(lambda source: source.read(i), sources))
        return i + 1, carry, each(lambda sink, x: sink.write(i, x), sinks, output)

    sinks = each(lambda x: tf.TensorArray(x.dtype, length, element_shape=x.shape), form)
    state = (0, carry, sinks)
    _, carry, sinks = tf.while_loop(
        lambda i, *_: i < length, body, state, maximum_iterations=length
    )
    return carry, each(
        lambda x, like: tf.ensure_shape(x.stack(), (length, *like.shape)), sinks, form
    )


def cond(condition: Tensor, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`ops.cond`. A portable graph runs both sides: the converter loses shapes inside a branch."""
    if portable.get():
        return keras.tree.map_structure(
            functools.partial(ops.where, condition), then(), otherwise()
        )
    return ops.cond(condition, then, otherwise)
