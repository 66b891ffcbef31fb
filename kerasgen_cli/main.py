"""The commands: a thin layer on the Python interface."""

import os
from pathlib import Path
from typing import Any

import click

from kerasgen_cli.startup import import_kerasgen

_DEMO_PRESET = "diffwave_ljspeech"
_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(path_type=Path)


def _set_backend(_context: click.Context, _option: click.Parameter, backend: str | None) -> None:
    if backend:
        os.environ["KERAS_BACKEND"] = backend


_backend = click.option(
    "--backend",
    type=click.Choice(["tensorflow", "jax", "torch"]),
    callback=_set_backend,
    expose_value=False,
    help="The Keras backend. By default KERAS_BACKEND, or TensorFlow.",
)
_seed = click.option("--seed", type=int, help="The same seed gives the same result.")
_steps = click.option("--steps", type=int, help="Diffusion steps, if not the model's default.")
_sampler = click.option(
    "--sampler", type=click.Choice(["dpm++", "ddim", "ddpm"]), help="For a DDPM."
)
_guidance = click.option("--guidance-scale", type=float, help="The strength of a DDPM's labels.")
_temperature = click.option("--temperature", type=float, help="Below 1 tames a pixel model.")
_labels = click.option(
    "--label",
    "--class",
    "labels",
    multiple=True,
    help="A class, by name or number. Several take turns.",
)


def _image_options(command: Any) -> Any:
    output = click.option(
        "-o", "--output", type=_OUTPUT, required=True, help="A .png grid, or a new folder."
    )
    for option in (_backend, _seed, _temperature, _guidance, _steps, _sampler, _labels, output):
        command = option(command)
    return command


class _Commands(click.Group):
    """Reports faults in the user's input as one line instead of a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"{error}. Install it, or choose another --backend."
            ) from error
        except (ValueError, OSError, FloatingPointError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="kerasgen")
@_backend
def main() -> None:
    """Generative models for Keras 3. PRESET is a name from `list`, a folder or a .keras file."""


@main.command("list")
@_backend
def list_presets() -> None:
    """List the presets."""
    zoo = import_kerasgen().zoo
    width = max(map(len, zoo.presets()))
    for name in zoo.presets():
        summary = zoo.info(name).split("\n\n")[1].split(". ")[0].replace("\n", " ")
        click.echo(f"{name:{width}}  {summary.rstrip('.')}")


@main.command()
@click.argument("preset")
@_backend
def info(preset: str) -> None:
    """Show a preset's card."""
    click.echo(import_kerasgen().zoo.info(preset))


@main.command()
@click.argument("preset")
@click.argument("source", metavar="IN", type=_INPUT)
@click.option(
    "-o", "--output", type=_OUTPUT, required=True, help="A .wav, .flac, .ogg or .mp3 file."
)
@_steps
@click.option(
    "--warm-start/--no-warm-start", default=None, help="Start from Griffin-Lim, or noise."
)
@_seed
@_backend
def vocode(preset: str, source: Path, output: Path, **settings: Any) -> None:
    """Turn a mel (.npy, in either axis order) or a recording into audio."""
    _protect(output, source)
    kerasgen = import_kerasgen()
    kerasgen.audio.files.require_format(output)
    model = _load(preset, "vocode")
    if source.suffix.lower() == ".npy":
        mel = kerasgen.audio.read_mel(source, model.mel_recipe.bands)
        wave = model.vocode(mel, **settings)
    else:
        recording = kerasgen.audio.read(source, model.sample_rate)
        wave = model.vocode(model.mel(recording), **settings)[: len(recording)]
    kerasgen.audio.write(output, wave, model.sample_rate)
    click.echo(f"Wrote {output} ({len(wave) / model.sample_rate:.1f} s)")


@main.command()
@click.argument("preset")
@click.option("-n", "--count", type=click.IntRange(1), default=16, show_default=True)
@_image_options
def sample(preset: str, count: int, output: Path, labels: tuple[str, ...], **settings: Any) -> None:
    """Generate images."""
    _require_image_output(output)
    model = _load(preset, "sample")
    images = model.sample(
        count, labels=_take_turns(model, labels, count), **_given(model, settings)
    )
    _write_images(images, output)


@main.command()
@click.argument("preset")
@click.argument("source", metavar="IMAGE", type=_INPUT)
@click.argument("mask", type=_INPUT)
@click.option("-n", "--count", type=click.IntRange(1), default=1, show_default=True)
@_image_options
def inpaint(
    preset: str,
    source: Path,
    mask: Path,
    count: int,
    output: Path,
    labels: tuple[str, ...],
    **settings: Any,
) -> None:
    """Redraw IMAGE where the picture MASK is white. Both have the model's size."""
    _protect(output, source, mask)
    _require_image_output(output)
    model, read = _load(preset, "inpaint"), import_kerasgen().images.read
    black, white = model.value_range
    image = read(source, model.image_shape[-1])
    image = image if (black, white) == (0, 255) else black + image / 255 * (white - black)
    images = model.inpaint(
        image[None].repeat(count, axis=0),
        read(mask, 1)[..., 0] > 127,
        labels=_take_turns(model, labels, count),
        **_given(model, settings),
    )
    _write_images(images, output)


@main.command()
@click.argument("preset")
@click.argument("output", metavar="OUT", type=_OUTPUT)
@_sampler
@_steps
@_guidance
@_temperature
def export(preset: str, output: Path, **settings: Any) -> None:
    """Write the whole generation loop as a TensorFlow SavedModel."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    model = _load(preset, "export")
    model.export(output, **_given(model, settings))
    click.echo(f"Wrote {output}")


@main.command()
@click.option("-o", "--output", type=_OUTPUT, default="demo", show_default=True, help="A folder.")
@_backend
def demo(output: Path) -> None:
    """Vocode a short mel, and draw the spectrogram of the result."""
    kerasgen = import_kerasgen()
    model = kerasgen.zoo.load(_DEMO_PRESET)
    mel = kerasgen.audio.read_mel(kerasgen.zoo.folder(_DEMO_PRESET) / "demo_mel.npy", 80)
    wave = model.vocode(mel, seed=0)
    kerasgen.audio.write(output / "demo.wav", wave, model.sample_rate)
    kerasgen.images.write(output / "demo.png", kerasgen.plots.spectrogram(model.mel(wave)))
    click.echo(f"Wrote {output / 'demo.wav'} and {output / 'demo.png'}")


def _load(preset: str, method: str) -> Any:
    model = import_kerasgen().zoo.load(preset)
    if not hasattr(model, method):
        raise ValueError(f"{preset} is a {type(model).__name__}, which cannot {method}.")
    return model


def _given(model: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set, all of which `model` must take."""
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given.keys() - {"seed", *model.settings}:
        raise ValueError(f"--{name.replace('_', '-')} does not apply to a {type(model).__name__}.")
    return given


def _take_turns(model: Any, labels: tuple[str, ...], count: int) -> Any:
    if not labels:
        return None
    names = model.class_names or ()
    parsed = [int(text) if text.isdecimal() and text not in names else text for text in labels]
    numbers = [model.as_labels(label, 1)[0] for label in parsed]
    return [numbers[i % len(numbers)] for i in range(count)]


def _protect(output: Path, *inputs: Path) -> None:
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input. Choose another output.")


def _require_image_output(output: Path) -> None:
    kerasgen = import_kerasgen()
    if output.suffix:
        kerasgen.images.require_format(output)
    else:
        kerasgen.files.require_new_folder(output)


def _write_images(images: Any, output: Path) -> None:
    kerasgen = import_kerasgen()
    if output.suffix:
        kerasgen.images.write(output, kerasgen.plots.grid(images))
    else:
        with kerasgen.files.atomic(output) as folder:
            for index, image in enumerate(images):
                kerasgen.images.write(folder / f"{index:05}.png", image)
    click.echo(f"Wrote {output}")
