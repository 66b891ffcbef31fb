"""The one registry of families. All else about a family is said by its class."""

from collections.abc import Callable

import keras

from kerasgen.checks import require_choice
from kerasgen.models.base import GenerativeModel

Family = type[GenerativeModel]

FAMILIES: dict[str, Family] = {}


def register[Kind: Family](name: str) -> Callable[[Kind], Kind]:
    """Make a class known to Keras and to presets, and by `name` to `train` and the command."""

    def decorate(family: Kind) -> Kind:
        FAMILIES[name] = family
        return keras.saving.register_keras_serializable("kerasgen")(family)

    return decorate


def find(family: str | Family) -> Family:
    """The class that a name in `FAMILIES` stands for, or a registered class itself."""
    if isinstance(family, type):
        return from_stored_name(stored_name(family))
    require_choice("family", str(family).lower(), FAMILIES)
    return FAMILIES[str(family).lower()]


def stored_name(family: Family) -> str:
    """What a preset calls the class."""
    name = keras.saving.get_registered_name(family)
    if keras.saving.get_registered_object(name) is not family:
        raise ValueError(f"{name} could not be loaded again. Decorate it with `families.register`.")
    return name.removeprefix("kerasgen>")


def from_stored_name(name: str) -> Family:
    """Only a class that this process has registered is found, so a file imports nothing."""
    family = keras.saving.get_registered_object(name if ">" in name else f"kerasgen>{name}")
    if not (isinstance(family, type) and issubclass(family, GenerativeModel)):
        raise ValueError(
            f"The preset names a class, {name!r}, that is no registered family. If you trust it, "
            "import the module that defines it first (`kerasgen --import MODULE`)."
        )
    return family
