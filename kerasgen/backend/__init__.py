"""The only package that tells TensorFlow, JAX and PyTorch apart."""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
import optree
from keras import ops

Tensor: TypeAlias = Any

NAME: str = keras.backend.backend()
portable = ContextVar("portable", default=False)
_tf32_lock = threading.Lock()
_tf32_restorers: list[Callable[[], None]] = []  # One for each call that is running.


@contextmanager
def portable_graphs() -> Iterator[None]:
    """Trace with the weights as constants, and without XLA or FFTs, as ONNX needs."""
    token = portable.set(True)
    try:
        yield
    finally:
        portable.reset(token)


def jit(
    function: Callable[..., Any],
    variables: Sequence[keras.Variable] = (),
    stand_ins: Sequence[keras.Variable] = (),
    xla: bool = True,
) -> Callable[..., Any]:
    """Compile `function` for inference, with each of `variables` read from its stand-in.

    The stand-ins are read at every call, so the result follows further training. `xla=False`
    lets TensorFlow run a plain graph. PyTorch runs eagerly: its compiler needs a C++ toolchain
    and minutes per function.
    """

    def pure(values: Sequence[Tensor], *args: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(*args)

    def current() -> list[Tensor]:
        return [variable.value for variable in stand_ins]

    if NAME == "jax":
        import jax

        traced = jax.jit(pure)
        return true_float32()(lambda *args: traced(current(), *args))
    if NAME == "tensorflow":
        import tensorflow as tf

        if portable.get():
            with tf.init_scope():
                values = [variable.numpy() for variable in stand_ins]
            return lambda *args: pure(list(map(tf.constant, values)), *to_tensors(args))
        # TensorFlow would count every model's traces against this one lambda, and warn of them.
        distinct = functools.partial(lambda *args: pure(current(), *args))
        graph = tf.function(distinct, jit_compile=xla, autograph=False)
        return true_float32()(lambda *args: graph(*to_tensors(args)))
    import torch

    return true_float32()(torch.inference_mode()(lambda *args: pure(current(), *to_tensors(args))))


@contextmanager
def true_float32() -> Iterator[None]:
    """GPUs round float32 products to TF32 by default, and a seed would then give other samples."""
    if NAME == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
        return
    # The other two have one switch for all threads: the first in turns it off, the last out back.
    with _tf32_lock:
        _tf32_restorers.append(_tf32_restorers[0] if _tf32_restorers else _turn_tf32_off())
    try:
        yield
    finally:
        with _tf32_lock:
            restore = _tf32_restorers.pop()
            if not _tf32_restorers:
                restore()


def _turn_tf32_off() -> Callable[[], None]:
    """Returns what puts the switches back."""
    undo = ExitStack()
    if NAME == "tensorflow":
        import tensorflow as tf

        switch = tf.config.experimental.enable_tensor_float_32_execution
        undo.callback(switch, tf.config.experimental.tensor_float_32_execution_enabled())
        switch(False)
        return undo.close
    from torch import backends

    # From the general to the particular, so that only a switch that the user has set is touched.
    libraries = (backends.cudnn, backends.mkldnn)
    products = (backends.cuda.matmul, backends.mkldnn.matmul)
    for part in (backends, *libraries, *products, *(library.conv for library in libraries)):
        if part.fp32_precision != "ieee":
            undo.callback(setattr, part, "fp32_precision", part.fp32_precision)
            part.fp32_precision = "ieee"
    return undo.close


def to_tensors(structure: Any) -> Any:
    """Convert each array. Doing so once saves time where many calls take the same arguments."""
    return optree.tree_map(
        lambda leaf: leaf if ops.is_tensor(leaf) else ops.convert_to_tensor(leaf), structure
    )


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


def keep_compiled_code(folder: Path) -> None:
    """Have XLA reuse what it compiled in earlier processes. Call it before any computation."""
    if NAME == "jax":
        import jax

        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    elif NAME == "tensorflow" and "'" not in str(folder):
        ours = f"--tf_xla_persistent_cache_directory='{folder}'"
        os.environ["TF_XLA_FLAGS"] = f"{ours} {os.environ.get('TF_XLA_FLAGS', '')}"


def as_fit_input(batches: keras.utils.PyDataset) -> Any:
    """`batches` of a fixed shape, in the form that this backend's `fit` takes best.

    On TensorFlow, Keras would wrap them in a prefetched generator. That logs errors at slow steps
    and at exit, and makes the process hand each freed block of memory back to the system.
    """
    if NAME != "tensorflow":
        return batches
    import tensorflow as tf

    example = batches[0]

    def load(index: Tensor) -> tuple[Tensor, ...]:
        parts = tf.numpy_function(lambda i: batches[int(i)], [index], [x.dtype for x in example])
        pairs = zip(tf.nest.flatten(parts), example, strict=True)
        return tuple(tf.ensure_shape(part, like.shape) for part, like in pairs)

    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return tf.data.Dataset.range(len(batches)).map(load).with_options(options)


def to_numpy(value: Any) -> np.ndarray:
    """A NumPy view or copy of an array, a nested list or any library's tensor."""
    if hasattr(value, "detach"):  # PyTorch's, whichever backend runs.
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
        return value.numpy()
    return np.asarray(ops.convert_to_numpy(value) if ops.is_tensor(value) else value)
