"""Trains the named cases for three steps on two replicas, and stores what each replica holds."""

import os
import sys

import keras
import numpy as np
import tiny

import kerasgen
from kerasgen.backend import replicas


def trained(name):
    """From the same start on every backend. It returns the model, that start and the logs."""
    model, random = tiny.CASES[name](), np.random.default_rng(0)
    for weight, _ in model.weight_pairs().values():
        if weight.name not in ("counts", "steps", "prior_state"):
            weight.assign(random.normal(0, 0.1, weight.shape))
    start = [weight.numpy().copy() for weight, _ in model.weight_pairs().values()]
    if name != "ddpm":  # One family is enough for what is slow to compile and the same for all.
        model.compile(keras.optimizers.SGD(0.1))
        return model, start, tiny.train(model)
    model.compile(kerasgen.optimizers.Muon(warmup_steps=1, global_clipnorm=0.1))
    return model, start, tiny.train(model, validation_data=tiny.examples(model))


def summary(name):
    """The losses, and how far each weight has moved on each of this process's devices."""
    model, start, logs = trained(name)

    def copies(value):
        if "JAX_NUM_CPU_DEVICES" in os.environ:
            return [shard.data for shard in value.addressable_shards]
        return value.values if hasattr(value, "_devices") else [value]

    pairs = zip(model.weight_pairs().values(), start, strict=True)
    moves = [
        np.stack([keras.ops.convert_to_numpy(copy).ravel() for copy in copies(weight.value)])
        - first.ravel()
        for (weight, _), first in pairs
    ]
    return {"losses": logs["loss"] + logs.get("val_loss", []), "moves": np.hstack(moves)}


if __name__ == "__main__":
    if keras.backend.backend() == "tensorflow" and "TF_CONFIG" not in os.environ:
        import tensorflow as tf

        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], halves
        )
    with kerasgen.all_devices():
        assert replicas.count() == 2
        for name in sys.argv[2:]:
            np.savez(f"{sys.argv[1]}/{name}-{replicas.process()[0]}.npz", **summary(name))
        if replicas.process()[1] > 1:  # The processes must agree on when to save and to stop.
            options = {**tiny.CASES["pixelcnn"].keywords, "batch_size": 4, "save_seconds": 0}
            run = f"{sys.argv[1]}/run"
            assert kerasgen.train("pixelcnn", tiny.IMAGES, run, steps=2, **options).step_count == 2
