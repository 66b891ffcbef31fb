"""Finds a model from its name or path."""

from pathlib import Path
from typing import Any

from kerasgen.catalogue import BUNDLED, is_address, local_path, preset_in, presets
from kerasgen.files import PathLike
from kerasgen.models.base import GenerativeModel
from kerasgen.zoo import card, hub, store
from kerasgen.zoo.weights import rebuilt


def folder(name: PathLike, revision: str | None = None) -> Path:
    """Where a preset's files are. A preset's bare name always means the preset."""
    if is_address(name):
        return hub.fetch(str(name), revision, hub.PRESET_FILES)
    if revision is not None:
        raise ValueError(f'Only "hf://owner/repo" has revisions, not {name}. Drop `revision`.')
    return local_path(name)


def pinned_hash(name: Any) -> str | None:
    """The SHA-256 of the weights that a bundled preset downloads, if `name` is such a preset."""
    is_preset = isinstance(name, str) and name in presets()
    return store.pinned_hash(BUNDLED / name) if is_preset else None


def info(name: PathLike) -> str:
    """A preset's card, as Markdown. No weights are loaded."""
    if is_address(name):
        return store.read_card(hub.fetch(str(name), None, [store.MANIFEST, store.CARD]))
    return store.read_card(preset_in(folder(name)))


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
        public_name = str(name) if is_address(name) or name in presets() else None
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
    for path in filter(Path.exists, (run / store.RUN_CHECKPOINT, preset_in(run))):
        return path
    raise ValueError(f"{run} has no checkpoint yet. Let the run go on for longer.")
