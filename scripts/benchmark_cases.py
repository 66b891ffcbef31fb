"""The benchmark's work on our side. Each function sets up, and then yields a `Job` per size."""

import math
import sys
from functools import partial
from pathlib import Path

import benchmark_peers as peers
import numpy as np
from benchmark_inputs import (
    AUTOENCODER_SIDES,
    PIPELINE_COUNTS,
    PIPELINE_STEPS,
    RANDOM,
    Job,
    base_jobs,
    speech,
    stream_jobs,
    vocoder_jobs,
)
from benchmark_interfaces import FOLDER, FORMATS, command, each_format, exported, load, saved
from benchmark_training import (
    clips,
    diffwave_steps,
    pictures,
    quantiser,
    quantiser_passes,
    steps_by_size,
    training,
)

SERIES = {"signal_shape": (128, 3), "value_range": (0, 1)}


def _in_bands_of(recipe, mel):
    from kerasgen.audio.convert import convert_frames
    from kerasgen.audio.mel import MelRecipe, resolve_recipe

    return convert_frames(mel, MelRecipe(), resolve_recipe(recipe))


def vocoder(format=None, name="diffwave_ljspeech", **settings):
    model = load(name)
    serve = format and exported(model, format, **settings)("serving_default")
    seed = np.array(0, np.int32)
    yield from vocoder_jobs(
        (lambda mel: serve(mel=mel[None], seed=seed))
        if serve
        else partial(model.vocode, **settings),
        convert=partial(_in_bands_of, settings.get("recipe", model.mel_recipe)),
    )


def vocoder_command():
    work = command("kerasgen", "vocode", "diffwave_ljspeech", "mel.npy", "-o", "out.wav")
    for seconds in (3, 30, 1800):
        np.save(Path(FOLDER.name, "mel.npy"), speech(seconds))
        yield Job(f"{seconds} s", work, warm_already=seconds > 3)


def streaming(format=None):
    model = load("diffwave_ljspeech")
    if not format:
        return stream_jobs(lambda mel: list(model.stream([mel])))
    call, endpoint = exported(model, format)("stream"), model.endpoints({})["stream"]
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


def conditions(model, count):
    shape = getattr(model, "condition_shape", None)
    return {"condition": RANDOM.random((count, *shape), np.float32)} if shape else {}


def sampling(make, counts, settings, format=None):
    model = make()
    serve = format and exported(model, format, **settings)("serving_default")
    for count in counts:
        at_once = 1 if format == "litert" else count
        inputs = conditions(model, at_once)
        work = partial(model.sample, count, **inputs, **settings)
        if serve:
            numbers = {"seed": 0} | ({} if format == "litert" else {"count": count})
            numbers |= {"labels": [0]} if model.num_classes else {}
            work = partial(
                serve, **inputs, **{k: np.array(x, np.int32) for k, x in numbers.items()}
            )
        yield Job(f"{count} at once", work, repeats=count // at_once)


def sampling_command(make, preset, count, settings):
    model, options = make(), [f"--{name}={value}" for name, value in settings.items()]
    for given in conditions(model, count).values():
        np.save(Path(FOLDER.name, "given.npy"), given)
        options.append("--given=given.npy")
    output = {"images": "out.png", "audio": "out.wav", "signals": "out.npy"}[model.space.kind]
    work = command(
        "kerasgen", "sample", preset or saved(model), f"-n{count}", "-o", output, *options
    )
    yield Job(f"{count} at once", work)


def textbook(name, counts):
    """The textbook loop costs one compiled likelihood pass per value."""
    model = load(name)
    model = getattr(model, "prior", model)
    for count in counts:
        images = np.zeros((count, *model.image_shape), np.uint8)
        work = partial(model.log_prob, images, 0 if model.num_classes else None)
        yield Job(f"{count} at once", work, repeats=math.prod(model.image_shape))


def round_trip(model, format, decoder):
    """`reconstruct`, or the same by an export's two endpoints."""
    if not format:
        return model.reconstruct
    endpoint = exported(model, format)
    encode, decode = endpoint("encode"), endpoint(decoder)
    return lambda images: decode(**encode(images=images))


def reconstruction(format=None):
    model = load("vqvae_cifar10_v2")
    run = round_trip(model, format, "decode")
    for count in (1, 256):
        at_once = 1 if format == "litert" else count
        yield Job(f"{count} at once", partial(run, pictures(at_once, model)), count // at_once)


def large_pictures():
    model = load("vqvae_cifar10_v2")
    for width, height in ((1000, 750), (4000, 3000)):
        picture = RANDOM.integers(256, size=(1, height, width, 3), dtype=np.uint8)
        work = partial(model.reconstruct, picture)
        yield Job(f"{width} x {height}", work, warm_already=width > 1000)


def sd_vae(format=None):
    for side in AUTOENCODER_SIDES:
        model = load("sd_vae", image_shape=(side, side, 3))
        run = round_trip(model, format, "serving_default")
        yield Job(f"{side} x {side}", partial(run, pictures(1, model)))


def random_pipeline():
    from kerasgen import zoo

    return zoo.import_diffusers(peers.random_pipeline(Path(FOLDER.name, "pipeline")))


def untrained_ddpm(*args, **options):
    import kerasgen

    return kerasgen.DDPM(*args, **options)


def upsampling(by_command=False):
    from kerasgen import images

    model = untrained_ddpm((64, 64, 3), upsampling=4)
    run = by_command and command("kerasgen", "upsample", saved(model), "in.png", "-o", "out.png")
    for height, width in ((32, 32), (375, 500)):
        small = RANDOM.integers(256, size=(1, height, width, 3), dtype=np.uint8)
        images.write(Path(FOLDER.name, "in.png"), small[0])
        work = run or partial(model.upsample, small)
        yield Job(f"to {4 * width} x {4 * height}", work, warm_already=height > 32)


def imputation():
    model = untrained_ddpm(**SERIES)
    for count in (1, 64):
        series = RANDOM.random((count, 128, 3))
        series[:, -32:] = np.nan
        yield Job(f"{count} at once", partial(model.inpaint, series))


def untrained_base():
    import kerasgen

    return kerasgen.DiffWave(architecture="base", mel_recipe="lmnt")


def sampled(make, counts, *runners, preset=None, **settings):
    """The sides of `sample`: Python's, and those of `runners`."""
    sides = each_format(sampling, make, counts, settings)
    sides["command"] = partial(sampling_command, make, preset, counts[-1], settings)
    return {"ours": partial(sampling, make, counts, settings), **{x: sides[x] for x in runners}}


def generator(name, counts, *runners):
    return sampled(partial(load, name), counts, *runners, preset=name)


def beside_the_textbook(name, counts, *runners):
    return {"textbook": partial(textbook, name, counts), **generator(name, counts, *runners)}


def preset_training(name, batches, example):
    return {"ours": partial(training, partial(load, name), batches, example, adam=False)}


CASES = {
    "diffwave_base": {"peer": peers.base, "ours": base},
    "diffwave_ljspeech": {
        "peer": peers.vocos,
        "hifigan": peers.hifigan,
        "ours": vocoder,
        **each_format(vocoder, runners=("export", "onnx")),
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
    "other_recipe": {"peer of": "diffwave_ljspeech", "ours": partial(vocoder, recipe="vocos")},
    "streaming": {
        "peer": peers.vocos_in_chunks,
        "ours": streaming,
        **each_format(streaming),
        "browser": streaming_in_a_browser,
    },
    "first_streamed_audio": {"ours": first_streamed_audio},
    "diffwave_digits": generator("diffwave_digits", (1, 16), "export"),
    "ddpm_cifar10": {"peer": peers.ddpm, **generator("ddpm_cifar10", (1, 16), "export", "command")},
    "ddpm_fashion_mnist": generator("ddpm_fashion_mnist", (1, 16), "export", "onnx"),
    "ddpm_emoji": generator("ddpm_emoji", (1, 16), *FORMATS, "command"),
    "ddpm_upsampling": {"ours": upsampling, "command": partial(upsampling, by_command=True)},
    "ddpm_given": sampled(
        partial(untrained_ddpm, **SERIES, condition_shape=(4,), condition_range=(0, 1)),
        (1, 64),
        *FORMATS,
        "command",
    ),
    "ddpm_imputation": {"ours": imputation},
    "pixelcnn_mnist": beside_the_textbook("pixelcnn_mnist", (1, 16), "export", "command"),
    "pixelcnn_cifar10": generator("pixelcnn_cifar10", (1, 16)),
    "pixelrnn_row_mnist": generator("pixelrnn_row_mnist", (1, 16)),
    "pixelrnn_diagonal_mnist": generator("pixelrnn_diagonal_mnist", (1, 16)),
    "vqvae_cifar10_v2": beside_the_textbook("vqvae_cifar10_v2", (1, 64), "export"),
    "vqvae_reconstruction": {"ours": reconstruction, **each_format(reconstruction)},
    "vqvae_any_size": {"ours": large_pictures},
    "quantiser_training": {"peer": peers.quantiser, "ours": quantiser},
    "quantiser_passes": {"peer": peers.quantiser_passes, "ours": quantiser_passes},
    "sd_vae": {"peer": peers.sd_vae, "ours": sd_vae, **each_format(sd_vae, runners=["export"])},
    "latent_pipeline": {
        "peer": peers.latent_pipeline,
        **sampled(
            random_pipeline,
            PIPELINE_COUNTS,
            "export",
            "command",
            sampler="ddim",
            steps=PIPELINE_STEPS,
        ),
    },
    "fast_ddpm_steps": {"ours": partial(steps_by_size, "DDPM", (32, 64, 128, 256))},
    "unet_steps": {"ours": partial(steps_by_size, "DDPM", (32, 64, 128), 4, architecture="unet")},
    "vqvae_steps": {"ours": partial(steps_by_size, "VQVAE", (128,), 8)},
    "pixelcnn_steps": {"ours": partial(steps_by_size, "PixelCNN", (64,), 4, mixtures=5)},
    "pixelrnn_steps": {"ours": partial(steps_by_size, "PixelRNN", (64,), 4, mixtures=5)},
    "diffwave_steps": {"ours": diffwave_steps},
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
