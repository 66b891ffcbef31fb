"""Compiles generation, in true float32."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import keras

from kerasgen.backend.tensors import NAME, Tensor, to_tensors

portable = ContextVar("portable", default=False)
generating = ContextVar("generating", default=False)  # No gradient will be taken.
brief = ContextVar("brief", default=False)  # So few calls follow that TensorFlow's XLA cannot pay.
_tf32_lock = threading.Lock()
_tf32_restorers: list[Callable[[], None]] = []  # One for each call that is running.


@contextmanager
def switched(switch: ContextVar[bool], on: bool = True) -> Iterator[None]:
    token = switch.set(on)
    try:
        yield
    finally:
        switch.reset(token)


def portable_graphs() -> AbstractContextManager[None]:
    """Trace with the weights as constants, and without XLA or FFTs, as ONNX and LiteRT need."""
    return switched(portable)


def jit(
    function: Callable[..., Any],
    variables: Sequence[keras.Variable] = (),
    stand_ins: Sequence[keras.Variable] = (),
    xla: bool = True,
) -> Callable[..., Any]:
    """Compile `function` for inference, with each of `variables` read from its stand-in.

    The stand-ins are read at every call, so the result follows further training. `xla=False`
    lets TensorFlow run a plain graph. PyTorch replays its eager calls: its compiler needs a C++
    toolchain and minutes per function.
    """

    def pure(values: Sequence[Tensor], *args: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True))), switched(generating):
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
        graph = tf.function(distinct, jit_compile=xla and not brief.get(), autograph=False)
        return true_float32()(lambda *args: graph(*to_tensors(args)))
    import torch

    from kerasgen.backend.replay import replaying

    run = torch.inference_mode()(replaying(pure))
    return true_float32()(lambda *args: run(current(), *to_tensors(args)))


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


def keep_compiled_code(folder: Path) -> None:
    """Have XLA reuse what it compiled in earlier processes. Call it before any computation."""
    if NAME == "jax":
        import jax

        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    elif NAME == "tensorflow" and "'" not in str(folder):
        ours = f"--tf_xla_persistent_cache_directory='{folder}'"
        os.environ["TF_XLA_FLAGS"] = f"{ours} {os.environ.get('TF_XLA_FLAGS', '')}"
