"""Finds a model from its name or path."""

import difflib
import importlib.resources
import os
from pathlib import Path
from typing import Any

import keras

from kerasgen.files import PathLike
from kerasgen.models.base import GenerativeModel
from kerasgen.zoo import store
from kerasgen.zoo.weights import build, weights_of

_BUNDLED = Path(str(importlib.resources.files("kerasgen_presets")))


def presets() -> list[str]:
    """The names that `load` knows."""
    return sorted(path.parent.name for path in _BUNDLED.glob(f"*/{store.MANIFEST}"))


def folder(name: PathLike) -> Path:
    """Where a preset's files are. A preset's bare name always means the preset."""
    if isinstance(name, str) and name in presets():
        return _BUNDLED / name
    if Path(name).expanduser().exists():
        return Path(name).expanduser()
    near = difflib.get_close_matches(os.fspath(name).lower(), presets(), cutoff=0.45)
    hint = f"Did you mean {' or '.join(near)}?" if near else f"Presets: {', '.join(presets())}."
    raise ValueError(f"{os.fspath(name)!r} is neither a preset nor an existing path. {hint}")


def info(name: PathLike) -> str:
    """A preset's card, as Markdown. No weights are loaded."""
    return store.read_card(folder(name))


def load(name: PathLike, family: type = GenerativeModel, **overrides: Any) -> Any:
    """Open a preset by name, a folder that `save` wrote, or a `.keras` file.

    Args:
        name: The preset or path. Write `./name` for a folder that has a preset's name.
        family: Refuse a model that is not of this class.
        **overrides: Constructor arguments to change for fine-tuning, such as `num_classes`.
    """
    path = folder(name)
    if path.is_dir():
        return store.load(path, family, overrides)
    if path.suffix != ".keras":
        raise ValueError(f"{path} is neither a preset folder nor a .keras file.")
    model = keras.saving.load_model(path, safe_mode=True)
    store.require_family(type(model), family, path)
    if not overrides:
        return model
    return build(type(model), model.get_config(), weights_of(model), overrides)
