"""The preset folder: a manifest, weights or their pinned source, and a card."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasgen import families
from kerasgen.catalogue import CARD, MANIFEST, RUN_RECORD, split_card
from kerasgen.checks import require_choice
from kerasgen.files import PathLike, atomic, require_new_folder, scratch_folder, sha256
from kerasgen.models.base import GenerativeModel
from kerasgen.zoo import card
from kerasgen.zoo.convert import diffusers, published
from kerasgen.zoo.weights import build, rebuilt, refuse_any, require_hash, weights_of

FORMAT = 2
WEIGHTS = "weights.npz"
RUN_FORMAT, RUN_CHECKPOINT = 2, "checkpoint.keras"
# Three belong to one Keras object. The card holds the origin, where it can be edited.
_NOT_IN_A_MANIFEST = ("name", "trainable", "dtype", "origin")

_MANIFEST_KEYS = {"format", "family", "config", "sha256", "diffusers", "published"}


def save(
    model: GenerativeModel, path: PathLike, dtype: str = "float32", sample: bool = True
) -> None:
    """Write `model`'s averaged weights as a new folder that `load` opens.

    It holds no optimiser: use `model.save` to resume training. `dtype="float16"` halves its size.
    The card shows a `sample`, which takes one generation.
    """
    require_choice("dtype", dtype, ("float32", "float16"))
    require_new_folder(path)
    family = families.stored_name(type(model))
    config = {k: v for k, v in model.get_config().items() if k not in _NOT_IN_A_MANIFEST}
    with np.errstate(over="ignore"):
        weights: dict[str, Any] = {
            name: values.astype(dtype) if values.dtype.kind == "f" else values
            for name, values in weights_of(model).items()
        }
    if not all(np.isfinite(values).all() for values in weights.values()):
        raise FloatingPointError(f"Some weights are NaN or too large for {dtype}. None was saved.")
    with atomic(path) as scratch:
        scratch.mkdir()
        np.savez(scratch / WEIGHTS, **weights)
        digest = sha256(scratch / WEIGHTS)
        manifest = {"format": FORMAT, "family": family, "config": config, "sha256": digest}
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        card.write(model, scratch / CARD, sample)


def update(model: GenerativeModel, folder: Path, sample: bool) -> None:
    """Save a model that has only been trained further over its preset, if that exists.

    The preset loads at every moment. A card that is there may have been edited, and stays.
    """
    with scratch_folder(folder.parent) as scratch:
        save(model, fresh := scratch / "preset", sample=sample)
        if not folder.exists():
            fresh.replace(folder)
            return
        manifest = _read_manifest(fresh)
        hashes = [manifest["sha256"], *map(sha256, folder.glob(WEIGHTS))]
        with atomic(folder / MANIFEST) as between:
            between.write_text(json.dumps({**manifest, "sha256": hashes}))
        for file in sorted(fresh.iterdir(), key=lambda file: file.name == MANIFEST):
            if not (file.name == CARD and (folder / CARD).exists()):
                file.replace(folder / file.name)


def load_keras_file(path: Path, compile: bool = True) -> Any:
    """Open a `.keras` file in safe mode. Keras would call a cut one missing."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                is_whole = archive.testzip() is None and "config.json" in archive.namelist()
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError):
            is_whole = False
    if not is_whole:
        raise ValueError(f"{path} is cut short or damaged. Copy it again, or use an earlier file.")
    return keras.saving.load_model(path, compile=compile, safe_mode=True)


def load(folder: Path, family: type, overrides: Mapping[str, Any]) -> GenerativeModel:
    manifest = _read_manifest(folder)
    kind = families.from_stored_name(manifest["family"])
    require_family(kind, family, folder)
    if "diffusers" in manifest:
        pin = manifest["diffusers"]
        if not isinstance(pin, dict) or not isinstance(pin.get("source"), str):
            raise ValueError(f'In {folder / MANIFEST}, "diffusers" needs a "source" repository.')
        files = diffusers.download(pin["source"], pin.get("revision"))
        _, config, weights = diffusers.read(files, pin.get("sha256"))
        return build(kind, {**config, **manifest["config"]}, weights, overrides)
    if "published" in manifest:
        source = manifest["published"]
        model = published.import_diffwave(published.fetch(source), source)
        return rebuilt(model, overrides) if overrides else model
    require_hash(folder / WEIGHTS, *np.ravel(manifest.get("sha256", "")))
    with np.load(folder / WEIGHTS, allow_pickle=False) as arrays:
        # Under NumPy 2.1 and earlier, presets were saved with a stray array of this name.
        weights = {name: arrays[name] for name in arrays if name != "allow_pickle"}
        return build(kind, manifest["config"], weights, overrides)


def pinned_hash(folder: Path) -> str | None:
    hashes = _read_manifest(folder).get("diffusers", {}).get("sha256", {})
    return next((digest for file, digest in hashes.items() if not file.endswith(".json")), None)


def read_card(folder: Path) -> str:
    """The card, without its metadata block."""
    _read_manifest(folder)
    return split_card(folder / CARD)[1]


def require_family(kind: type, family: type, path: Path) -> None:
    if not issubclass(kind, family):
        raise ValueError(f"{path.name} holds a {kind.__name__}, not a {family.__name__}.")


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise ValueError(
            f"{folder} has no {MANIFEST}, so it is no preset folder. `zoo.save` writes one, and "
            "`zoo.import_diffusers` opens a diffusers checkpoint."
        )
    manifest = _read_versioned(path, FORMAT, {"family": str, "config": dict})
    # Only a user's own network is a serialised object, and Keras opens that in safe mode.
    plain = {name: value for name, value in manifest["config"].items() if name != "network"}
    if '"class_name":' in json.dumps(plain):
        raise ValueError(f"{path} names a class in its config, which only a `network` may.")
    others = manifest.keys() - _MANIFEST_KEYS
    refuse_any(f"{path} may name no other files or sources, but has", others)
    return manifest


def read_run(folder: Path) -> dict[str, Any]:
    """The record of a training run."""
    return _read_versioned(folder / RUN_RECORD, RUN_FORMAT, {"identity": dict, "stages": dict})


def _read_versioned(path: Path, newest: int, fields: Mapping[str, type]) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] <= newest:
            if wrong := [key for key, kind in fields.items() if not isinstance(content[key], kind)]:
                raise TypeError(wrong)
            return content
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Fetch or save it again.") from None
    raise ValueError(
        f"{path.parent} has format {content['format']}, but this kerasgen reads up to {newest}. "
        "Upgrade kerasgen."
    )
