"""Moves named weights in and out of models, and checks files against their hashes."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen.backend.internals import made_with_weights
from kerasgen.checks import require_among
from kerasgen.files import sha256
from kerasgen.layers.module import is_label_table
from kerasgen.models.base import GenerativeModel


def weights_of(model: GenerativeModel) -> dict[str, np.ndarray]:
    """The weights that generation uses."""
    return {name: average.numpy() for name, (_, average) in model.weight_pairs().items()}


def arguments_of(family: type[GenerativeModel]) -> list[str]:
    return sorted({"name", "dtype", "trainable", *family.argument_names()})


def require_arguments(family: type[GenerativeModel], names: Iterable[str]) -> None:
    require_among(names, arguments_of(family), family.__name__)


def build(
    family: type[GenerativeModel],
    config: Mapping[str, Any],
    weights: Mapping[str, np.ndarray],
    overrides: Mapping[str, Any],
) -> Any:
    """A model with every one of `weights`. Only a change of classes may leave any untrained.

    Shapes are compared before any weight takes memory, so a wrong config costs none.
    """
    require_arguments(family, overrides)
    config = family.upgraded(dict(config))
    classes = overrides.get("num_classes", len(overrides.get("class_names") or ()) or None)
    new_classes = bool({"num_classes", "class_names"} & set(overrides))
    new_classes = new_classes and classes != config.get("num_classes")
    if new_classes:
        config.update(num_classes=None, class_names=None)

    def make() -> GenerativeModel:
        try:
            return family.from_config({**config, **overrides})
        except TypeError as error:
            raise ValueError(f"The config does not fit a {family.__name__}: {error}") from error

    def values_for(model: GenerativeModel) -> Iterator[tuple[Any, np.ndarray]]:
        pairs = model.weight_pairs()
        wanted, given = (
            {name for name in names if not (new_classes and is_label_table(name))}
            for names in (pairs, weights)
        )
        advice = f" They cannot be used with {dict(overrides)}." if overrides else ""
        refuse_any("The weights lack", wanted - given, advice)
        refuse_any("The model has no place for the weights", given - wanted, advice)
        for name in wanted:
            values, (weight, average) = weights[name], pairs[name]
            if values.shape != tuple(weight.shape):
                raise ValueError(
                    f"{name} has shape {values.shape} in the weights, but {tuple(weight.shape)} in "
                    f"the model.{advice}"
                )
            # PyTorch would keep an imported kernel's strides, and then copy it at every use.
            yield from ((each, values.astype(weight.dtype, "C")) for each in (weight, average))

    return made_with_weights(make, values_for)


def rebuilt(model: GenerativeModel, overrides: Mapping[str, Any]) -> Any:
    """A new model with the averaged weights of `model`, and some other arguments."""
    return build(type(model), model.get_config(), weights_of(model), overrides)


def refuse_any(problem: str, names: Iterable[str], advice: str = "") -> None:
    if names := sorted(names):
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        raise ValueError(f"{problem} {', '.join(names[:5])}{more}.{advice}")


def require_hash(path: Path, *allowed: str | None) -> None:
    if sha256(path) not in allowed:
        raise ValueError(
            f"{path} does not match its SHA-256 hash, so it is truncated or altered. Delete it "
            "and fetch it again."
        )
