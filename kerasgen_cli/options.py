"""Options that several commands share."""

import os
from pathlib import Path
from typing import Any

import click

from kerasgen_cli.startup import standalone

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(path_type=Path)
COUNT, AMOUNT = click.IntRange(1), click.FloatRange(0, min_open=True)


def known_preset(_context: click.Context, _option: click.Parameter, name: str | None) -> Any:
    if name is not None and not standalone("catalogue").is_address(name):
        standalone("catalogue").local_path(name)
    return name


def _set_backend(_context: click.Context, _option: click.Parameter, name: str | None) -> None:
    if name:
        os.environ["KERAS_BACKEND"] = name


backend = click.option(
    "--backend",
    type=click.Choice(["tensorflow", "jax", "torch"]),
    callback=_set_backend,
    expose_value=False,
    help="The Keras backend. By default KERAS_BACKEND, or TensorFlow.",
)
preset = click.argument("preset", callback=known_preset)
seed = click.option(
    "--seed", type=click.IntRange(-(2**31), 2**32 - 1), help="The same seed gives the same result."
)
steps = click.option(
    "--steps", type=click.IntRange(0), help="Diffusion steps, if not the model's default."
)
quality = click.option(
    "--quality",
    type=click.Choice(["fast", "balanced", "best"]),
    help="For a vocoder.  [default: balanced]",
)
warm_start = click.option(
    "--warm-start/--no-warm-start", default=None, help="Start a vocoder from an estimate, or noise."
)
sampler = click.option(
    "--sampler", type=click.Choice(["dpm++", "ddim", "ddpm"]), help="For diffusion."
)
guidance = click.option(
    "--guidance-scale", type=float, help="The strength of a diffusion model's labels."
)
eta = click.option("--eta", type=click.FloatRange(0, 1), help="The fresh noise of DDIM.")
given = click.option(
    "--given",
    type=click.Path(exists=True, path_type=Path),
    help="The conditions: a .npy file, or pictures with the data's own file names.",
)
temperature = click.option(
    "--temperature", type=click.FloatRange(0), help="Below 1 tames a pixel model."
)
labels = click.option(
    "--label",
    "--class",
    "labels",
    multiple=True,
    help="A class, by name or number. Several take turns.",
)


def for_samples(command: Any) -> Any:
    output = click.option(
        "-o",
        "--output",
        type=OUTPUT,
        required=True,
        help="One picture, audio or .npy file for all, or a new folder.",
    )
    for option in (backend, seed, temperature, eta, guidance, steps, sampler, labels, output):
        command = option(command)
    return command
