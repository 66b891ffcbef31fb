"""The commands that use a trained model."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from kerasgen_cli import offers, options
from kerasgen_cli.offers import Offer
from kerasgen_cli.startup import import_kerasgen, keep_compiled_code, standalone

_DEMO_PRESET = "diffwave_ljspeech"
_CHUNK_FRAMES = 1024
_USUAL_COUNT = 16


@click.command()
@options.preset
@click.argument("source", metavar="IN", type=options.INPUT)
@click.option(
    "-o", "--output", type=options.OUTPUT, required=True, help="A .wav, .flac, .ogg or .mp3 file."
)
@click.option("--recipe", help="The recipe of a mel, such as espnet, if not the model's.")
@options.quality
@options.steps
@options.warm_start
@options.seed
@options.backend
def vocode(preset: str, source: Path, output: Path, recipe: Any, **settings: Any) -> None:
    """Turn a mel (.npy or .pt, in either axis order) or a recording into audio."""
    _protect(output, source)
    standalone("files").require_audio_name(output)
    if recipe is not None:
        standalone("checks").require_choice("recipe", recipe, offers.recorded()["recipes"])
    model, settings = _load(preset, "vocode", settings)
    kerasgen = import_kerasgen()
    if source.suffix.lower() in (".npy", *kerasgen.torch_file.SUFFIXES):
        translation = model.task.translation(recipe)
        mel = translation.checked(kerasgen.audio.read_mel(source, translation.source.bands))
        recipe, samples = translation.source, translation.samples(len(mel))
    elif recipe is None:
        recording = kerasgen.audio.read(source, model.sample_rate)
        mel, recipe, samples = model.mel(recording), model.mel_recipe, len(recording)
    else:
        raise ValueError(f"--recipe describes a mel, but {source} is a recording. Drop it.")
    starts = range(0, len(mel), _CHUNK_FRAMES)
    chunks = (
        mel[i : i + _CHUNK_FRAMES] for i in kerasgen.progress.track(starts, "Vocoding", len(starts))
    )
    pieces = model.stream(chunks, recipe=recipe, live=False, **settings)
    kerasgen.audio.write(output, _first(samples, pieces), model.sample_rate)
    click.echo(f"Wrote {output} ({samples / model.sample_rate:.1f} s)")


@click.command()
@options.preset
@click.option("-n", "--count", type=click.IntRange(1), help="[default: 16, or one per condition]")
@click.option("--given", type=options.INPUT, help="The conditions: a .npy file, or one picture.")
@options.for_samples
def sample(
    preset: str, count: int | None, given: Path | None, output: Path, labels: Any, **settings: Any
) -> None:
    """Generate images, signals or audio."""
    _protect(output, *filter(None, [given]))
    model, settings = _load(preset, "sample", settings, labels, output)
    if given:
        settings["condition"] = _read_condition(model, given)
        count = count or model.condition.count_in(settings)
    count = count or _USUAL_COUNT
    model.space.write(
        output, model.sample(count, labels=_take_turns(model, labels, count), **settings)
    )
    click.echo(f"Wrote {output}")


@click.command()
@options.preset
@click.argument("source", metavar="IMAGE", type=options.INPUT)
@options.for_samples
def upsample(preset: str, source: Path, output: Path, labels: Any, **settings: Any) -> None:
    """Enlarge IMAGE, of any size, with a model from `train --upsample`."""
    _protect(output, source)
    model, settings = _load(preset, "upsample", settings, labels, output)
    label = _take_turns(model, labels, 1)
    large = model.upsample(_read_picture(model, source), labels=label, **settings)
    model.space.write(output, large)
    click.echo(f"Wrote {output} ({large.shape[2]} x {large.shape[1]})")


@click.command()
@options.preset
@click.argument("source", metavar="IMAGE", type=options.INPUT)
@click.argument("mask", type=options.INPUT)
@click.option("-n", "--count", type=click.IntRange(1), default=1, show_default=True)
@options.for_samples
def inpaint(
    preset: str,
    source: Path,
    mask: Path,
    count: int,
    output: Path,
    labels: tuple[str, ...],
    **settings: Any,
) -> None:
    """Redraw IMAGE where the picture MASK is white. Only a DDPM takes other sizes than its own."""
    _protect(output, source, mask)
    model, settings = _load(preset, "inpaint", settings, labels, output)
    kerasgen = import_kerasgen()
    labels_in_turn = _take_turns(model, labels, count)
    if model.space.kind != "images":
        raise ValueError(f"{preset} is a model of signals. Call its `inpaint` in Python.")
    height, width, _ = (
        kerasgen.images.shape_of(source) if model.inpaints_any_size else model.image_shape
    )
    for path in (source, mask):
        if (size := kerasgen.images.shape_of(path)[:2]) != (height, width):
            raise ValueError(
                f"{path} is {size[1]} pixels wide and {size[0]} high, but this model takes {width} "
                f"by {height}. Resize or crop it."
            )
    image = _read_picture(model, source)
    whiteness = kerasgen.images.read_values(mask, 1, background="black")
    images = model.inpaint(
        image.repeat(count, axis=0),
        whiteness > (0 if whiteness.max() == 1 else 32767 if whiteness.max() > 255 else 127),
        labels=labels_in_turn,
        **settings,
    )
    model.space.write(output, images)
    click.echo(f"Wrote {output}")


@click.command()
@options.preset
@click.argument("output", metavar="OUT", type=options.OUTPUT)
@options.sampler
@options.steps
@options.guidance
@options.eta
@options.temperature
@options.quality
@options.warm_start
def export(preset: str, output: Path, **settings: Any) -> None:
    """Write the whole generation loop as a SavedModel, or as an .onnx or .tflite file."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    standalone("files").require_new_folder(output)
    model, settings = _load(preset, "export", settings)
    for path in model.export(output, **settings):
        click.echo(f"Wrote {path}, and checked it against the live model")


@click.command()
@click.option(
    "-o", "--output", type=options.OUTPUT, default="demo", show_default=True, help="A folder."
)
@options.backend
def demo(output: Path) -> None:
    """Vocode a short mel, and draw the spectrogram of the result."""
    kerasgen = import_kerasgen()
    model, _ = _load(_DEMO_PRESET, "vocode", {})
    mel = kerasgen.audio.read_mel(kerasgen.zoo.folder(_DEMO_PRESET) / "demo_mel.npy", 80)
    wave = model.vocode(mel, seed=0)
    kerasgen.audio.write(output / "demo.wav", wave, model.sample_rate)
    kerasgen.images.write(output / "demo.png", kerasgen.plots.spectrogram(model.mel(wave)))
    click.echo(f"Wrote {output / 'demo.wav'} and {output / 'demo.png'}")


def _load(
    preset: str,
    verb: str,
    settings: dict[str, Any],
    labels: tuple[str, ...] = (),
    output: Path | None = None,
) -> tuple[Any, dict[str, Any]]:
    """The model, and the options that the user set. A bundled preset is checked before it loads."""
    given = {name: value for name, value in settings.items() if value is not None}

    def check(offer: Offer) -> None:
        offer.require(preset, verb, given)
        for label in labels:
            offer.number_of(label)

    if offer := offers.of_preset(preset):
        check(offer)
        if output and output.suffix.lower() != ".npy":
            files = standalone("files")
            by_kind = {"audio": files.require_audio_name, "images": files.require_picture_name}
            (by_kind[offer.kind] if output.suffix else files.require_new_folder)(output)
    keep_compiled_code()
    model = import_kerasgen().zoo.load(preset)
    check(Offer.of(model))
    if output:
        model.space.require_output(output)
    return model, given


def _read_picture(model: Any, path: Path) -> Any:
    """A batch of one, in the model's units."""
    return model.space.from_files(
        import_kerasgen().images.read_values(path, model.image_shape[2])[None]
    )


def _read_condition(model: Any, path: Path) -> Any:
    import numpy as np

    model.condition.joined(None, path)  # Refuses a model that takes none.
    *size, channels = model.condition.space.shape
    if path.suffix.lower() == ".npy" or len(size) != 2:
        return np.load(path)
    return import_kerasgen().images.read_values(path, channels, size)


def _take_turns(model: Any, labels: tuple[str, ...], count: int) -> Any:
    import_kerasgen().checks.require_count(count, model.space.shape)
    numbers = list(map(Offer.of(model).number_of, labels))
    return [numbers[i % len(numbers)] for i in range(count)] if numbers else None


def _protect(output: Path, *inputs: Path) -> None:
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input. Choose another output.")


def _first(count: int, pieces: Iterator[Any]) -> Iterator[Any]:
    for piece in pieces:
        yield piece[: max(count, 0)]
        count -= len(piece)
