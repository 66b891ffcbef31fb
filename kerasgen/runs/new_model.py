"""Chooses a model that suits some data."""

from collections.abc import Sequence
from typing import Any

import keras

from kerasgen import data as sources
from kerasgen import zoo
from kerasgen.checks import require_choice
from kerasgen.files import PathLike
from kerasgen.models.base import GenerativeModel
from kerasgen.models.ddpm import DDPM
from kerasgen.models.diffwave import DiffWave
from kerasgen.models.pixel import MultiScalePixelRNN, PixelCNN, PixelRNN
from kerasgen.models.pixel_model import PixelModel
from kerasgen.models.spaces import Bytes, is_eight_bit
from kerasgen.models.vqvae import VQVAE
from kerasgen.source import Source
from kerasgen.zoo.weights import build, require_arguments, weights_of

FAMILIES: dict[str, Any] = {
    "ddpm": DDPM,
    "vqvae": VQVAE,
    "pixelcnn": PixelCNN,
    "pixelrnn": PixelRNN,
    "multiscale": MultiScalePixelRNN,
    "diffwave": DiffWave,
}


def for_data(
    family: str | None,
    preset: PathLike | None,
    data: Any,
    size: Sequence[int] | None,
    config: dict[str, Any],
) -> tuple[Any, Source]:
    """The model that a run starts from, and its data. `config` gains the shape that `size` sets."""
    kind: Any = GenerativeModel
    if family is not None or not preset:
        require_choice("family", str(family).lower(), FAMILIES)
        kind = FAMILIES[str(family).lower()]
    start = None if preset is None else zoo.load(preset, family=kind)
    source = sources.load(data, (kind if start is None else start).data_kind)
    keras.utils.set_random_seed(config.get("seed", 0) % 2**32)
    if size is not None:
        if source.kind != "images":
            raise ValueError("`size` is for images. For audio, set `sample_rate` or `length`.")
        config["image_shape"] = (*size, (start.data_form if start else source.form)[2])
    require_arguments(kind if start is None else type(start), config)
    if start is None:
        return _from_scratch(kind, source, config), source
    return _from_preset(start, source, config), source


def in_units_of(source: Source, model: Any, config: dict[str, Any]) -> Any:
    """`model`, or one like it that takes the data's own units if those are not of 8 bits."""
    if "value_range" in config or not isinstance(getattr(model, "space", None), Bytes):
        return model
    if is_eight_bit(source.decode(model.data_form)):
        return model
    return build(type(model), model.get_config(), weights_of(model), {"value_range": "auto"})


def _from_scratch(family: Any, source: Source, config: dict[str, Any]) -> Any:
    defaults: dict[str, Any] = {}
    if family is not DiffWave:
        defaults["image_shape"] = source.form
    elif "mel_recipe" not in config:
        defaults["sample_rate"] = source.form
    if issubclass(family, PixelModel) and not {"levels", "categorical"} & set(config):
        defaults["mixtures"] = 5
    if family is not DiffWave or {"length", "num_classes"} & set(config):
        defaults |= _classes(source, config)
    try:
        return family(**{**defaults, **config})
    except TypeError as error:
        raise ValueError(f"The settings do not fit a {family.__name__}: {error}") from error


def _from_preset(preset: Any, source: Source, config: dict[str, Any]) -> Any:
    """The preset's averaged weights, with the data's classes unless it already has them all."""
    known = set(source.class_names or [None]) <= set(preset.class_names or ())
    classes = {} if known or preset.is_vocoder else _classes(source, config)
    return build(type(preset), preset.get_config(), weights_of(preset), {**classes, **config})


def _classes(source: Source, config: dict[str, Any]) -> dict[str, Any]:
    if {"num_classes", "class_names", "unconditional"} & set(config):
        return {}
    return {"class_names": source.class_names}
