"""Chooses a model that suits some data."""

from collections.abc import Sequence
from typing import Any

import keras

from kerasgen import data as sources
from kerasgen import families, zoo
from kerasgen.data.source import Source
from kerasgen.families import Family
from kerasgen.files import PathLike
from kerasgen.models.base import GenerativeModel
from kerasgen.models.conditions import CLASS_ARGUMENTS
from kerasgen.zoo.weights import rebuilt, require_arguments


def for_data(
    family: str | Family | None,
    preset: PathLike | None,
    data: Any,
    size: Sequence[int] | None,
    config: dict[str, Any],
) -> tuple[GenerativeModel, Source]:
    """The model that a run starts from, and its data. `config` gains the shape that `size` sets."""
    kind = GenerativeModel if family is None and preset else families.find(family or "")
    start = None if preset is None else zoo.load(preset, family=kind)
    kind = kind if start is None else type(start)
    source = sources.load(data, kind.data_kind)
    keras.utils.set_random_seed(config.get("seed", 0) % 2**32)
    if size is not None:
        if source.kind != "images":
            raise ValueError("`size` is for images. For audio, set `sample_rate` or `length`.")
        config["image_shape"] = (*size, (start.space.form if start else source.form)[2])
    require_arguments(kind, config)
    if start is None:
        try:
            return kind(**{**kind.defaults_for(source, config), **config}), source
        except TypeError as error:
            raise ValueError(f"The settings do not fit a {kind.__name__}: {error}") from error
    # A preset keeps its classes if it has all of the data's, and otherwise takes those.
    rest = {name: x for name, x in start.get_config().items() if name not in CLASS_ARGUMENTS}
    defaults = kind.defaults_for(source, rest | config)
    is_known = set(defaults.get("class_names") or [None]) <= set(start.class_names or ())
    classes = {name: x for name, x in defaults.items() if name == "class_names" and not is_known}
    return rebuilt(start, classes | config), source


def in_units_of(source: Source, model: GenerativeModel, config: dict[str, Any]) -> GenerativeModel:
    """`model`, or one like it that takes the data's own units if those are not of 8 bits."""
    if "value_range" in config or model.space.suits(source.decode(model.space.form)):
        return model
    return rebuilt(model, {"value_range": "auto"})
