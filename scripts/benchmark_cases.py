"""The benchmark's work on our side. Each function sets up, and then yields a `Job` per size."""

import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import benchmark_peers as peers
import numpy as np
from benchmark_inputs import (
    AUTOENCODER_SIDES,
    CODEBOOKS,
    LEVELS,
    PIPELINE_COUNTS,
    PIPELINE_STEPS,
    RANDOM,
    VECTORS,
    Job,
    base_jobs,
    quantiser_jobs,
    speech,
    vocoder_jobs,
)

FOLDER = tempfile.TemporaryDirectory()


def load(name, **overrides):
    from kerasgen import zoo

    return zoo.load(name, **overrides)


def exported(model, format, name="serving_default", **settings):
    """An endpoint that gives a dictionary. Its load time includes making and checking them all."""
    path = Path(FOLDER.name, "export")
    model.export(path, format, **settings)
    if format == "onnx":
        from kerasgen.export.formats import onnx_call

        return onnx_call(Path(f"{path}_{name}".removesuffix("_serving_default")))
    if format == "litert":
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(str(path)).get_signature_runner(name)
    import tensorflow as tf

    return tf.saved_model.load(path).signatures[name]


def command(*arguments):
    return partial(subprocess.run, arguments, cwd=FOLDER.name, check=True)


def _in_own_bands(model, mel):
    from kerasgen.audio.convert import convert_frames
    from kerasgen.audio.mel import MelRecipe

    return convert_frames(mel, MelRecipe(), model.mel_recipe)


def vocoder(format=None, name="diffwave_ljspeech", **settings):
    model = load(name)
    serve = format and exported(model, format, **settings)
    seed = np.array(0, np.int32)
    yield from vocoder_jobs(
        (lambda mel: serve(mel=mel[None], seed=seed))
        if serve
        else partial(model.vocode, **settings),
        convert=partial(_in_own_bands, model),
    )


def vocoder_command():
    work = command("kerasgen", "vocode", "diffwave_ljspeech", "mel.npy", "-o", "out.wav")
    for seconds in (3, 30, 1800):
        np.save(Path(FOLDER.name, "mel.npy"), speech(seconds))
        yield Job(f"{seconds} s", work, warm_already=seconds > 3)


def stream_jobs(stream):
    for seconds in (3, 30):
        yield Job(f"{seconds} s", partial(stream, speech(seconds)))


def streaming(format=None):
    model = load("diffwave_ljspeech")
    if not format:
        return stream_jobs(lambda mel: list(model.stream([mel])))
    call, endpoint = exported(model, format, "stream"), model.endpoints({})["stream"]
    start = {"seed": np.array(0, np.int32), "state": endpoint.inputs["state"].trial()}
    return stream_jobs(lambda mel: endpoint.result(call, {"mel": mel[None], **start}))


def streaming_in_a_browser():
    import browser_page

    with browser_page.opened(browser_page.build_site(Path(FOLDER.name, "site"))) as page:
        yield from stream_jobs(partial(browser_page.given, page, "mel.npy"))


def first_streamed_audio():
    model = load("diffwave_ljspeech")
    yield Job("0.5 s of mel", lambda: next(model.stream([speech(0.5)])))


def start_up():
    import soundfile

    clip, rate = soundfile.read(Path(__file__).parent.parent / "zoo/diffwave_ljspeech/sample.flac")
    soundfile.write(Path(FOLDER.name, "clip.wav"), np.resize(clip, 5 * rate), rate)
    yield Job("`kerasgen --help`", command("kerasgen", "--help"))
    yield Job("`kerasgen list`", command("kerasgen", "list"))
    yield Job("A misspelt preset", partial(command("kerasgen", "info", "ddpm_cifar"), check=False))
    yield Job("`import keras`", command(sys.executable, "-c", "import keras"))
    yield Job(
        "`kerasgen vocode`, 5 s",
        command("kerasgen", "vocode", "diffwave_ljspeech", "clip.wav", "-o", "out.wav"),
    )


def base():
    yield from base_jobs(untrained_base().vocode)


def sampling(name, counts, format=None):
    model = load(name)
    serve = format and exported(model, format)
    for count in counts:
        inputs = {"count": np.array(count, np.int32), "seed": np.array(0, np.int32)}
        inputs |= {"labels": np.zeros(1, np.int32)} if model.num_classes else {}
        work = partial(serve, **inputs) if serve else partial(model.sample, count)
        if format == "litert":  # It makes one at a time.
            work = partial(serve, **{k: x for k, x in inputs.items() if k != "count"})
        yield Job(f"{count} at once", work, repeats=count if format == "litert" else 1)


def sampling_command(name, count):
    suffix = "wav" if "diffwave" in name else "png"
    yield Job(
        f"{count} at once",
        command("kerasgen", "sample", name, "-n", str(count), "-o", f"out.{suffix}"),
    )


def textbook(name, counts):
    """The textbook loop costs one compiled likelihood pass per value."""
    model = load(name)
    model = getattr(model, "prior", model)
    for count in counts:
        images = np.zeros((count, *model.image_shape), np.uint8)
        work = partial(model.log_prob, images, 0 if model.num_classes else None)
        yield Job(f"{count} at once", work, repeats=math.prod(model.image_shape))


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


def reconstruction():
    model = load("vqvae_cifar10_v2")
    for count in (1, 256):
        yield Job(f"{count} at once", partial(model.reconstruct, pictures(count, model)))


def upsampling():
    import kerasgen

    model = kerasgen.DDPM((64, 64, 3), upsampling=4)
    for height, width in ((32, 32), (375, 500)):
        small = RANDOM.integers(256, size=(1, height, width, 3), dtype=np.uint8)
        yield Job(f"to {4 * width} x {4 * height}", partial(model.upsample, small))


def imputation():
    import kerasgen

    model = kerasgen.DDPM(signal_shape=(128, 3), value_range=(0, 1))
    for count in (1, 64):
        series = RANDOM.random((count, 128, 3))
        series[:, -32:] = np.nan
        yield Job(f"{count} at once", partial(model.inpaint, series))


def untrained_base():
    import kerasgen

    return kerasgen.DiffWave(architecture="base", mel_recipe="lmnt")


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


def sd_vae():
    model = load("sd_vae")
    for side in AUTOENCODER_SIDES:
        picture = RANDOM.integers(256, size=(1, side, side, 3), dtype=np.uint8)
        yield Job(f"{side} x {side}", partial(model.reconstruct, picture))


def latent_pipeline():
    from kerasgen import zoo

    model = zoo.import_diffusers(peers.random_pipeline(Path(FOLDER.name)))
    for count in PIPELINE_COUNTS:
        work = partial(model.sample, count, sampler="ddim", steps=PIPELINE_STEPS)
        yield Job(f"{count} at once", work)


def large_pictures(name, *sizes):
    model = load(name)
    for width, height in sizes:
        picture = RANDOM.integers(256, size=(1, height, width, 3), dtype=np.uint8)
        yield Job(f"{width} x {height}", partial(model.reconstruct, picture))


def steps_by_size(family, sides, batch=None, **options):
    import kerasgen

    for side in sides:
        model = getattr(kerasgen, family)((side, side, 3), **options)
        model.compile()
        x = pictures(batch or model.default_batch_size, model)
        yield Job(f"{side} pixels, batch {len(x)}", partial(model.train_on_batch, x))


def generator(name, counts, *others):
    sides = {
        "textbook": partial(textbook, name, counts),
        "export": partial(sampling, name, counts, "tf_saved_model"),
        "onnx": partial(sampling, name, counts, "onnx"),
        "litert": partial(sampling, name, counts, "litert"),
        "command": partial(sampling_command, name, counts[-1]),
    }
    return {"ours": partial(sampling, name, counts), **{side: sides[side] for side in others}}


def preset_training(name, batches, example):
    return {"ours": partial(training, partial(load, name), batches, example, adam=False)}


CASES = {
    "diffwave_base": {"peer": peers.base, "ours": base},
    "diffwave_ljspeech": {
        "peer": peers.vocos,
        "hifigan": peers.hifigan,
        "ours": vocoder,
        "export": partial(vocoder, "tf_saved_model"),
        "onnx": partial(vocoder, "onnx"),
        "command": vocoder_command,
    },
    **{
        f"diffwave_ljspeech_{quality}": {
            "peer of": "diffwave_ljspeech",
            "ours": partial(vocoder, quality=quality),
        }
        for quality in ("fast", "best")
    },
    "diffwave_24khz": {
        "peer of": "diffwave_ljspeech",
        "ours": partial(vocoder, name="diffwave_24khz"),
    },
    "streaming": {
        "peer of": "diffwave_ljspeech",
        "ours": streaming,
        "export": partial(streaming, "tf_saved_model"),
        "onnx": partial(streaming, "onnx"),
        "litert": partial(streaming, "litert"),
        "browser": streaming_in_a_browser,
    },
    "first_streamed_audio": {"ours": first_streamed_audio},
    "diffwave_digits": generator("diffwave_digits", (1, 16), "export"),
    "ddpm_cifar10": {"peer": peers.ddpm, **generator("ddpm_cifar10", (1, 16), "export", "command")},
    "ddpm_fashion_mnist": generator("ddpm_fashion_mnist", (1, 16), "export", "onnx"),
    "ddpm_emoji": generator("ddpm_emoji", (1, 16), "export", "onnx", "litert", "command"),
    "ddpm_upsampling": {"ours": upsampling},
    "ddpm_imputation": {"ours": imputation},
    "pixelcnn_mnist": generator("pixelcnn_mnist", (1, 16), "textbook", "export", "command"),
    "pixelcnn_cifar10": generator("pixelcnn_cifar10", (1, 16)),
    "pixelrnn_row_mnist": generator("pixelrnn_row_mnist", (1, 16)),
    "pixelrnn_diagonal_mnist": generator("pixelrnn_diagonal_mnist", (1, 16)),
    "vqvae_cifar10_v2": generator("vqvae_cifar10_v2", (1, 64), "textbook", "export"),
    "vqvae_reconstruction": {"ours": reconstruction},
    "vqvae_any_size": {
        "ours": partial(large_pictures, "vqvae_cifar10_v2", (1000, 750), (4000, 3000))
    },
    "quantiser_training": {"peer": peers.quantiser, "ours": quantiser},
    "quantiser_passes": {"peer": peers.quantiser_passes, "ours": quantiser_passes},
    "sd_vae": {"peer": peers.sd_vae, "ours": sd_vae},
    "latent_pipeline": {"peer": peers.latent_pipeline, "ours": latent_pipeline},
    "fast_ddpm_steps": {"ours": partial(steps_by_size, "DDPM", (32, 64, 128, 256))},
    "unet_steps": {"ours": partial(steps_by_size, "DDPM", (32, 64, 128), 4, architecture="unet")},
    "vqvae_steps": {"ours": partial(steps_by_size, "VQVAE", (128,), 8)},
    "pixelcnn_steps": {"ours": partial(steps_by_size, "PixelCNN", (64,), 4, mixtures=5)},
    "diffwave_base_training": {
        "peer": peers.base_training,
        "ours": partial(training, untrained_base, (1, 2), clips),
    },
    "ddpm_cifar10_training": {
        "peer": peers.ddpm_training,
        "ours": partial(training, partial(load, "ddpm_cifar10"), (1, 8), pictures),
    },
    "diffwave_ljspeech_training": preset_training("diffwave_ljspeech", (4, 24), clips),
    "pixelcnn_mnist_training": preset_training("pixelcnn_mnist", (4, 32), pictures),
    "vqvae_cifar10_v2_training": preset_training("vqvae_cifar10_v2", (4, 32), pictures),
    "start_up": {"command": start_up},
}
