"""The commands that take data."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from kerasgen_cli import offers, options
from kerasgen_cli.startup import import_kerasgen, standalone

_INTERRUPTED = 130


def _require_data(data: Any) -> None:
    if not data.startswith("tfds:") and not Path(data).exists():
        raise ValueError(f"{data} does not exist. Pass a folder, or a .npy, .npz or .csv file.")


def _require_names(family: str | None, chosen: dict[str, Any], config: dict[str, Any]) -> None:
    """The family, and the names of `--set`."""
    known, offer = offers.recorded(), offers.of_preset(chosen["preset"])
    kind = offer and offer.family
    if family is not None:
        choice = click.Choice(list(known["families"]), case_sensitive=False)
        kind = known["families"][choice.convert(family, None, None)]
    if kind == "DDPM" and (chosen["autoencoder"] or "autoencoder" in config):
        kind = "LatentDDPM"
    if kind:
        names = config.keys() - set(known["training"])
        standalone("checks").require_among(names, known["arguments"][kind], kind)


def _parse_size(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d*)(?:x([1-9]\d*))?", text)):
        raise click.BadParameter("Expected a side, such as 32, or HEIGHTxWIDTH, such as 32x48.")
    return int(match[1]), int(match[2] or match[1])


def _parse_settings(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> Any:
    settings = {}
    for name, equals, text in (pair.partition("=") for pair in pairs):
        if not equals:
            raise click.BadParameter(f"Expected NAME=VALUE, not {name!r}.")
        try:
            settings[name] = json.loads(text)
        except ValueError:
            settings[name] = text
    return settings


@click.command()
@click.argument("arguments", metavar="FAMILY DATA", nargs=-1, required=True)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The run's folder.")
@click.option(
    "--from",
    "preset",
    callback=options.known_preset,
    help="A preset to fine-tune. FAMILY may then be left out.",
)
@click.option("--steps", type=options.COUNT, help="Stop after this many batches.")
@click.option("--epochs", type=options.COUNT, help="Stop after this many passes over the data.")
@click.option("--minutes", type=options.AMOUNT, help="Stop after this long.  [default: 15]")
@click.option(
    "--size", callback=_parse_size, help="Of the images: 32, or 32x48 for height x width."
)
@click.option(
    "--channels", type=options.COUNT, help="1, 3, or 4 with transparency.  [default: their own]"
)
@click.option("--length", type=click.IntRange(2), help="Train on signals, in windows this long.")
@options.given
@click.option(
    "--upsample", "upsampling", type=click.IntRange(2), help="Learn to enlarge by this factor."
)
@click.option(
    "--autoencoder",
    callback=options.known_preset,
    help="Train a DDPM on this preset's latents, such as sd_vae.",
)
@click.option("--no-labels", is_flag=True, help="Do not take sub-folders or labels for classes.")
@click.option("--flip", is_flag=True, help="Also train on mirrored images.")
@click.option("--batch-size", type=options.COUNT, help="Over all devices together.")
@click.option(
    "--learning-rate", type=options.AMOUNT, help="By default it suits the model and optimiser."
)
@click.option("--optimizer", type=click.Choice(["muon", "adam", "adamw"], case_sensitive=False))
@click.option("--precision", type=click.Choice(["float32", "mixed_bfloat16", "mixed_float16"]))
@click.option(
    "--validation-split",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.05,
    show_default=True,
)
@click.option("--save-seconds", type=float, default=60, show_default=True)
@click.option("--tensorboard", is_flag=True, help="Write TensorBoard's logs to RUN/logs.")
@click.option("--all-devices", is_flag=True, help="Use every device and process at hand.")
@click.option(
    "--set",
    "config",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_settings,
    help="An argument of the family's class, such as widths=[64,128].",
)
@options.seed
@options.backend
def train(
    arguments: tuple[str, ...],
    output: Path,
    length: int | None,
    no_labels: bool,
    flip: bool,
    tensorboard: bool,
    all_devices: bool,
    config: dict[str, Any],
    **chosen: Any,
) -> None:
    """Train on DATA: a folder, a .npy, .npz or .csv file, or tfds:NAME. The same command resumes.

    FAMILY is ddpm, vqvae, pixelcnn, pixelrnn, multiscale, diffwave or autoencoder.
    """
    if len(arguments) not in ((1, 2) if chosen["preset"] else (2,)):
        raise click.UsageError("Expected FAMILY and DATA, or DATA and --from PRESET.")
    family, data = (None, *arguments)[-2:]
    if "kerasgen" not in sys.modules:  # Or `--import` may have added families.
        _require_names(family, chosen, config)
    _require_data(data)
    kerasgen = import_kerasgen()
    import keras

    config = {name: value for name, value in chosen.items() if value is not None} | config
    if length:
        config["size"] = (length,)
    if no_labels:
        config["num_classes"] = None
    if flip:
        config["augment"] = keras.layers.RandomFlip("horizontal")
    if tensorboard:
        config["callbacks"] = [keras.callbacks.TensorBoard(os.fspath(output / "logs"))]
    try:
        with kerasgen.all_devices() if all_devices else contextlib.nullcontext():
            kerasgen.train(family, data, output, **config)
    except KeyboardInterrupt as interruption:
        click.echo(f"Stopped. {interruption}", err=True)
        raise SystemExit(_INTERRUPTED) from None
    click.echo(f"Wrote {output}")


@click.command()
@options.preset
@click.argument("data")
@click.option(
    "-n", "--count", type=options.COUNT, default=256, show_default=True, help="Examples to use."
)
@click.option(
    "--split",
    type=click.Choice(["test", "validation", "train"]),
    default="test",
    show_default=True,
    help="Of data that has parts.",
)
@click.option(
    "--features", type=options.INPUT, help="A .keras feature extractor for the set distances."
)
@options.given
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@options.seed
@options.backend
def evaluate(
    preset: str,
    data: str,
    count: int,
    split: str,
    given: Path | None,
    features: Path | None,
    as_json: bool,
    seed: int | None,
) -> None:
    """Score a model on held-out DATA, which is given as for `train`."""
    _require_data(data)
    kerasgen = import_kerasgen()
    extractor = None
    if features:
        network = kerasgen.zoo.store.load_keras_file(features, compile=False)
        extractor = kerasgen.metrics.Features(features.stem, network.predict_on_batch)
    model = kerasgen.zoo.load(preset)
    figures = kerasgen.metrics.evaluate(
        model, data, count, split=split, given=given, features=extractor, seed=seed or 0
    )
    if as_json:
        click.echo(json.dumps({**figures, "split": figures.split} if figures.split else figures))
        return
    if figures.split:
        click.echo(f"Scored on the part {figures.split!r}")
    for name, value in figures.items():
        click.echo(f"{name:{max(map(len, figures))}}  {value:.5g}")
