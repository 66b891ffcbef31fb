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
    given: Any,
    config: dict[str, Any],
) -> tuple[GenerativeModel, Source]:
    """The model that a run starts from, and its data. `config` gains the shape that `size` sets."""
    kind = GenerativeModel if family is None and preset else families.find(family or "")
    start = None if preset is None else zoo.load(preset, family=kind)
    kind = kind if start is None else type(start)
    data_kind = start.space.kind if start else _kind_of(data, kind, size, config)
    source = sources.load(data, data_kind, given=given)
    keras.utils.set_random_seed(config.get("seed", 0) % 2**32)
    if size is not None:
        if source.kind == "audio" or len(size) != len(source.form) - 1:
            raise ValueError(
                "`size` is (height, width) for images and (length,) for signals. For audio, set "
                "`sample_rate` or `length`."
            )
        name = "image_shape" if source.kind == "images" else "signal_shape"
        config[name] = (*size, (start.space.form if start else source.form)[-1])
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


def _kind_of(data: Any, family: Family, size: Sequence[int] | None, config: dict[str, Any]) -> str:
    """An array of rank 3 may be signals or grey images. It is signals if their length is given."""
    has_length = "signal_shape" in config or (size is not None and len(size) == 1)
    if "signals" in family.data_kinds and (has_length or sources.holds_signals(data)):
        return "signals"
    return family.data_kinds[0]


def in_units_of(source: Source, model: GenerativeModel, config: dict[str, Any]) -> GenerativeModel:
    """`model`, or one like it that takes the data's own units if those are not of 8 bits."""
    if "value_range" in config or model.space.suits(source.decode(model.space.form)):
        return model
    return rebuilt(model, {"value_range": "auto"})
