"""The benchmark's training steps on our side, as in `benchmark_cases.py`."""

from functools import partial

import numpy as np
from benchmark_inputs import CODEBOOKS, LEVELS, RANDOM, VECTORS, Job, quantiser_jobs


def training(make, batches, example, adam=True):
    import keras

    model = make()
    model.compile(keras.optimizers.Adam(2e-4) if adam else None)
    for size in batches:
        labels = np.zeros(size, np.int32)
        yield Job(f"batch {size}", partial(model.train_on_batch, example(size, model), labels))


def clips(size, model):
    samples = model.length or model.network.crop_frames * model.hop
    return RANDOM.normal(0, 0.1, (size, samples)).astype(np.float32)


def pictures(size, model):
    return RANDOM.integers(256, size=(size, *model.image_shape), dtype=np.uint8)


def steps_by_size(family, sides, batch=None, **options):
    import kerasgen

    for side in sides:
        model = getattr(kerasgen, family)((side, side, 3), **options)
        model.compile()
        x = pictures(batch or model.default_batch_size, model)
        yield Job(f"{side} pixels, batch {len(x)}", partial(model.train_on_batch, x))


def diffwave_steps():
    import kerasgen

    jobs = {"vocoder": {"mel_recipe": "vocos"}, "generator": {"num_classes": 2}}
    for name, options in jobs.items():
        make = partial(kerasgen.DiffWave, 24000, **options)
        for job in training(make, (8,), clips, adam=False):
            yield job._replace(size=f"{name}, {job.size}")


def quantiser():
    import keras

    import kerasgen

    for codes in CODEBOOKS:
        layers = [keras.layers.Dense(VECTORS.shape[-1]), kerasgen.layers.VectorQuantizer(codes)]
        model = keras.Sequential([keras.Input(VECTORS.shape[1:]), *layers])
        model.compile("sgd", "mse")
        yield Job(f"{codes} codes", partial(model.train_on_batch, VECTORS, VECTORS))


def quantiser_passes():
    """Forward with the codebooks' update, and backward to the input, as one compiled function."""
    from kerasgen import layers

    for name, layer, x in quantiser_jobs(
        layers.FiniteScalarQuantizer(LEVELS), layers.ResidualQuantizer()
    ):
        if not layer.built:
            layer.build(x.shape)
        yield Job(name, both_ways(layer, x))


def both_ways(layer, x):
    import keras

    from kerasgen import backend

    def loss(x, state):
        with keras.StatelessScope(list(zip(layer.weights, state, strict=True))) as scope:
            result = layer.quantize(x, training=True)
        total = keras.ops.mean(result.vectors * result.vectors) + keras.ops.mean(
            result.commitment_loss
        )
        return total, (result.indices, [scope.get_current_value(w) for w in layer.weights])

    x, state = backend.to_tensors((x, [weight.numpy() for weight in layer.weights]))
    if backend.NAME == "jax":
        import jax

        run = jax.jit(jax.grad(loss, has_aux=True))
        return lambda: jax.block_until_ready(run(x, state))
    if backend.NAME == "torch":
        import torch

        return lambda: torch.autograd.grad(loss(x.requires_grad_(), state)[0], x)
    import tensorflow as tf

    @tf.function(jit_compile=True)
    def run(x, state):
        total, others = loss(x, state)
        return tf.gradients(total, x), others

    return partial(run, x, state)
