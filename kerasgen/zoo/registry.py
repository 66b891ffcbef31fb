"""Finds a model from its name or path."""

import difflib
import os
from pathlib import Path
from typing import Any

from kerasgen.files import BUNDLED, PathLike
from kerasgen.models.base import GenerativeModel
from kerasgen.zoo import card, hub, store
from kerasgen.zoo.weights import rebuilt


def presets() -> list[str]:
    """The names that `load` knows."""
    return sorted(path.parent.name for path in BUNDLED.glob(f"*/{store.MANIFEST}"))


def folder(name: PathLike, revision: str | None = None) -> Path:
    """Where a preset's files are. A preset's bare name always means the preset."""
    if hub.is_address(name):
        return hub.fetch(str(name), revision, hub.PRESET_FILES)
    if revision is not None:
        raise ValueError(f'Only "hf://owner/repo" has revisions, not {name}. Drop `revision`.')
    if isinstance(name, str) and name in presets():
        return BUNDLED / name
    if Path(name).expanduser().exists():
        return Path(name).expanduser()
    near = difflib.get_close_matches(os.fspath(name).lower(), presets(), cutoff=0.45)
    hint = f"Did you mean {' or '.join(near)}?" if near else f"Presets: {', '.join(presets())}."
    raise ValueError(f"{os.fspath(name)!r} is neither a preset nor an existing path. {hint}")


def pinned_hash(name: Any) -> str | None:
    """The SHA-256 of the weights that a bundled preset downloads, if `name` is such a preset."""
    is_preset = isinstance(name, str) and name in presets()
    return store.pinned_hash(BUNDLED / name) if is_preset else None


def info(name: PathLike) -> str:
    """A preset's card, as Markdown. No weights are loaded."""
    if hub.is_address(name):
        return store.read_card(hub.fetch(str(name), None, [store.MANIFEST, store.CARD]))
    return store.read_card(store.preset_in(folder(name)))


def load(
    name: PathLike, family: type = GenerativeModel, revision: str | None = None, **overrides: Any
) -> Any:
    """Open a preset by name, a folder that `save` or `train` wrote, a `.keras` file,
    or "hf://owner/repo".

    Args:
        name: The preset or path. Write `./name` for a folder that has a preset's name.
        family: Refuse a model that is not of this class.
        revision: A branch, tag or commit on the hub. "hf://owner/repo@revision" says the same.
        **overrides: Constructor arguments to change for fine-tuning, such as `num_classes`.
    """
    path = folder(name, revision)
    if is_run := (path / store.RUN_RECORD).exists():
        path = _latest_of_run(path)
    if path.is_dir():
        model = store.load(path, family, overrides)
        # A local path is nobody else's business.
        public_name = str(name) if hub.is_address(name) or name in presets() else None
        model.origin = model.origin or card.origin(path / store.CARD, public_name)
        return model
    if path.suffix != ".keras":
        raise ValueError(f"{path} is neither a preset folder nor a .keras file.")
    model = store.load_keras_file(path, compile=not is_run)
    store.require_family(type(model), family, path)
    if not (overrides or is_run):
        return model
    return rebuilt(model, overrides)


def _latest_of_run(run: Path) -> Path:
    store.read_run(run)
    for path in filter(Path.exists, (run / store.RUN_CHECKPOINT, store.preset_in(run))):
        return path
    raise ValueError(f"{run} has no checkpoint yet. Let the run go on for longer.")
