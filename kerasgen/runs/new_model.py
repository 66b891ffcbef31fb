"""Chooses a model that suits some data."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from kerasgen import data as sources
from kerasgen import families, zoo
from kerasgen.checks import require_integer
from kerasgen.data.source import Source
from kerasgen.families import Family
from kerasgen.files import PathLike
from kerasgen.models.base import GenerativeModel
from kerasgen.models.conditions import CLASS_ARGUMENTS
from kerasgen.models.ddpm.given_arrays import usual_condition_shape
from kerasgen.models.ddpm.model import DDPM
from kerasgen.models.latent.model import LatentDDPM
from kerasgen.zoo.weights import rebuilt, require_arguments


class Shape(NamedTuple):
    """What is settled about the shape of the examples. Each part may be `None`."""

    size: Sequence[int] | None
    channels: int | None
    of_run: Any  # The form that a run which is resumed began with.


def for_data(
    family: str | Family | None,
    preset: PathLike | None,
    data: Any,
    shape: Shape,
    given: Any,
    config: dict[str, Any],
) -> tuple[GenerativeModel, Source]:
    """The model that a run starts from, and its data. `config` gains any size that is asked for."""
    kind: Family = GenerativeModel if family is None and preset else families.find(family or "")
    if kind is DDPM and "autoencoder" in config:
        kind = LatentDDPM
    start = None if preset is None else zoo.load(preset, family=kind)
    kind = kind if start is None else type(start)
    if shape.channels is not None and "channels" in kind.argument_names():  # DiffWave's width.
        config["channels"], shape = shape.channels, shape._replace(channels=None)
    data_kind = start.space.kind if start else _kind_of(data, kind, shape.size, config)
    source = sources.load(data, data_kind, given=given)
    keras.utils.set_random_seed(config.get("seed", 0) % 2**32)
    if source.kind == "images" and start is None:
        source = _at_usual_shape(source, kind, shape)
    config |= _asked_shape(source, start, shape)
    require_arguments(kind, config)
    if start is None:
        return _new(kind, source, config), source
    # A preset keeps its classes if it has all of the data's, and otherwise takes those.
    rest = {name: x for name, x in start.get_config().items() if name not in CLASS_ARGUMENTS}
    defaults = kind.defaults_for(source, rest | config)
    is_known = set(defaults.get("class_names") or [None]) <= set(start.class_names or ())
    classes = {name: x for name, x in defaults.items() if name == "class_names" and not is_known}
    return rebuilt(start, classes | config), source


def _new(family: Family, source: Source, config: dict[str, Any]) -> GenerativeModel:
    try:
        return family(**(family.defaults_for(source, config) | config))
    except TypeError as error:
        raise ValueError(f"The settings do not fit a {family.__name__}: {error}") from error


def _at_usual_shape(source: Source, family: Family, shape: Shape) -> Source:
    """`source` in the form that the model will have, unless a size is asked for."""
    form = source.form_within(family.usual_side())
    if isinstance(shape.of_run, list) and len(shape.of_run) == len(form):
        form = tuple(kept or new for kept, new in zip(shape.of_run, form, strict=True))
    form = (*form[:2], shape.channels or form[2])
    condition = source.condition and dataclasses.replace(
        source.condition, form=usual_condition_shape(source, form)
    )
    return dataclasses.replace(source, form=form, condition=condition)


def _asked_shape(source: Source, start: GenerativeModel | None, shape: Shape) -> dict[str, Any]:
    size, channels, _ = shape
    if channels is not None:
        require_integer("channels", channels, 1)
        if source.kind != "images" or (start and start.space.form[-1] != channels):
            raise ValueError("`channels` is for pictures, and a preset keeps its own. Drop it.")
    if size is None:
        return {}
    if source.kind == "audio" or len(size) != len(source.form) - 1:
        raise ValueError(
            "`size` is (height, width) for images and (length,) for signals. For audio, set "
            "`sample_rate` or `length`."
        )
    name = "image_shape" if source.kind == "images" else "signal_shape"
    return {name: (*size, (start.space.form if start else source.form)[-1])}


def _kind_of(data: Any, family: Family, size: Sequence[int] | None, config: dict[str, Any]) -> str:
    """An array of rank 3 may be signals or grey images. It is signals if their length is given."""
    has_length = "signal_shape" in config or (size is not None and len(size) == 1)
    if "signals" in family.data_kinds and (has_length or sources.holds_signals(data)):
        return "signals"
    return family.data_kinds[0]


def in_units_of(
    source: Source, model: GenerativeModel, config: dict[str, Any], is_new: bool
) -> GenerativeModel:
    """`model`, or one like it that takes the data's own units if those are not of 8 bits."""
    if "value_range" in config or model.space.suits(source.decode(model.space.form)):
        return model
    own_units = {"value_range": "auto"}
    require_arguments(type(model), own_units)
    # A new model is made again, since other defaults suit measurements.
    return _new(type(model), source, config | own_units) if is_new else rebuilt(model, own_units)
