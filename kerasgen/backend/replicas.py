"""What a model must know when one batch is spread over several devices or processes.

The backends' own engines do the work. JAX traces one program on the whole batch, so it needs
the least. TensorFlow and PyTorch run a copy of the step on each part.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from kerasgen.backend import NAME, Tensor


def process() -> tuple[int, int]:
    """This process's number, and how many train together."""
    if NAME == "jax":
        import jax

        return jax.process_index(), jax.process_count()
    if NAME == "torch":
        import torch.distributed as group

        return (group.get_rank(), group.get_world_size()) if group.is_initialized() else (0, 1)
    resolver = _strategy().cluster_resolver
    workers = resolver.cluster_spec().as_dict().get("worker") if resolver else None
    return (resolver.task_id, len(workers)) if workers else (0, 1)


def count() -> int:
    """The number of parts that a batch is cut into."""
    if NAME == "tensorflow":
        return _strategy().num_replicas_in_sync
    distribution = keras.distribution.distribution()
    return distribution.num_model_replicas if distribution else process()[1]


def feeding() -> tuple[int, int, int]:
    """Which of how many parts of a batch this process supplies, and how many batches Keras
    deals out to get one each. TensorFlow cuts whole batches up itself."""
    if NAME == "tensorflow":
        return 0, 1, 1
    distribution = keras.distribution.distribution()
    deals = distribution is not None and distribution.auto_shard_dataset
    return *process(), distribution.num_data_shards if deals else 1


def first_row(rows: Tensor) -> Tensor:
    """Where this copy's `rows` examples start in the whole batch."""
    if NAME == "tensorflow":
        if count() == 1:
            return 0
        return ops.sum(gather(ops.reshape(rows, (1,)))[: _context().replica_id_in_sync_group])
    return process()[0] * rows if NAME == "torch" else 0


def gather(part: Tensor) -> Tensor:
    """The parts of all copies, joined in order on the first axis. It carries no gradient."""
    if NAME == "jax" or count() == 1:
        return part
    if NAME == "tensorflow":
        return _context().all_gather(part, axis=0)
    import torch

    parts = [torch.empty_like(part) for _ in range(count())]
    torch.distributed.all_gather(parts, part.contiguous())
    return torch.cat(parts)


def summed_copies() -> int:
    """How many copies' gradients get added up, where the backend does not average them."""
    return count() if NAME == "tensorflow" else 1


def whole_gradients(gradients: list[Tensor]) -> list[Tensor]:
    """The whole batch's gradients. TensorFlow's copies hold parts of them until the update."""
    if summed_copies() == 1:
        return gradients
    return _context().all_reduce("sum", [ops.convert_to_tensor(g, sparse=False) for g in gradients])


def reducible(logs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Keras averages the logs of TensorFlow's workers over a first axis, so they need one."""
    if NAME != "tensorflow" or process()[1] == 1:
        return logs
    return {name: ops.reshape(value, (1,)) for name, value in logs.items()}


def from_first_process(values: list[float]) -> list[float]:
    """The first process's `values`, so that all take the same decision at the same step."""
    if process()[1] == 1:
        return values
    if NAME == "jax":
        from jax.experimental import multihost_utils

        return multihost_utils.broadcast_one_to_all(ops.array(values)).tolist()
    if NAME == "torch":
        return gather(ops.array([values], "float32"))[0].tolist()
    strategy = _strategy()
    mine = strategy.run(lambda: ops.array([values], "float32"))
    return strategy.gather(mine, axis=0)[0].numpy().tolist()


@contextmanager
def all_devices() -> Iterator[None]:
    """Train the models that are made in this block on every device and process at hand.

    Processes find each other through `torchrun`, `TF_CONFIG`, or Keras's `KERAS_DISTRIBUTION_*`
    variables on JAX.
    """
    if NAME == "tensorflow":
        import tensorflow as tf

        several = "TF_CONFIG" in os.environ
        gpus_or_cpus = tf.config.list_logical_devices
        strategy = (
            tf.distribute.MultiWorkerMirroredStrategy()
            if several
            else tf.distribute.MirroredStrategy(gpus_or_cpus("GPU") or gpus_or_cpus("CPU"))
        )
        with strategy.scope():
            yield
        return
    if os.environ.get("RANK" if NAME == "torch" else "KERAS_DISTRIBUTION_NUM_PROCESSES"):
        keras.distribution.initialize()
    if NAME == "torch":
        yield
        return
    with keras.distribution.DataParallel().scope():
        yield


def _strategy() -> Any:
    import tensorflow as tf

    return tf.distribute.get_strategy()


def _context() -> Any:
    import tensorflow as tf

    return tf.distribute.get_replica_context()
