"""The preset folder: a manifest, weights or their pinned source, and a card."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen.checks import require_choice
from kerasgen.files import PathLike, atomic, require_new_folder
from kerasgen.models.base import GenerativeModel
from kerasgen.models.ddpm import DDPM
from kerasgen.models.diffwave import DiffWave
from kerasgen.models.pixel import MultiScalePixelRNN, PixelCNN, PixelRNN
from kerasgen.models.vqvae import VQVAE
from kerasgen.zoo import diffusers
from kerasgen.zoo.weights import build, require_hash, sha256, weights_of

FORMAT = 1
MANIFEST, WEIGHTS, CARD = "preset.json", "weights.npz", "README.md"
FAMILIES = {
    family.__name__: family
    for family in (DDPM, DiffWave, MultiScalePixelRNN, PixelCNN, PixelRNN, VQVAE)
}
# These belong to one Keras object, not to the model that it holds.
_KERAS_ARGUMENTS = ("name", "trainable", "dtype")

_CARD = """\
---
library_name: keras
tags: [kerasgen, {tag}]
---
# {name}

A {family} model for kerasgen, with {count:,} weights. Open this folder with `kerasgen.zoo.load`.
"""


def save(model: GenerativeModel, path: PathLike, dtype: str = "float32") -> None:
    """Write `model`'s averaged weights as a new folder that `load` opens.

    It holds no optimiser: use `model.save` to resume training. `dtype="float16"` halves its size.
    """
    require_choice("dtype", dtype, ("float32", "float16"))
    require_new_folder(path)
    family = type(model).__name__
    config = {k: v for k, v in model.get_config().items() if k not in _KERAS_ARGUMENTS}
    if FAMILIES.get(family) is not type(model) or "network" in config:
        raise ValueError("A preset cannot hold a class or network of your own. Use `model.save`.")
    with np.errstate(over="ignore"):
        weights = {
            name: values.astype(dtype) if values.dtype.kind == "f" else values
            for name, values in weights_of(model).items()
        }
    if not all(np.isfinite(values).all() for values in weights.values()):
        raise FloatingPointError(
            f"Some weights are NaN or too large for {dtype}. Nothing was saved."
        )
    with atomic(path) as scratch:
        scratch.mkdir()
        np.savez(scratch / WEIGHTS, allow_pickle=False, **weights)
        digest = sha256(scratch / WEIGHTS)
        manifest = {"format": FORMAT, "family": family, "config": config, "sha256": digest}
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        count = sum(values.size for values in weights.values())
        card = _CARD.format(tag=family.lower(), name=scratch.name, family=family, count=count)
        (scratch / CARD).write_text(card, encoding="utf-8")


def load(folder: Path, family: type, overrides: Mapping[str, Any]) -> GenerativeModel:
    manifest = _read_manifest(folder)
    kind = FAMILIES[manifest["family"]]
    require_family(kind, family, folder)
    if "diffusers" in manifest:
        config, weights = diffusers.read(**manifest["diffusers"])
        return build(kind, {**config, **manifest["config"]}, weights, overrides)
    require_hash(folder / WEIGHTS, manifest.get("sha256"))
    with np.load(folder / WEIGHTS, allow_pickle=False) as weights:
        return build(kind, manifest["config"], weights, overrides)


def read_card(folder: Path) -> str:
    """The card, without its metadata block."""
    _read_manifest(folder)
    text = (folder / CARD).read_text(encoding="utf-8-sig")
    return text.split("---\n", 2)[-1] if text.startswith("---\n") else text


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
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["format"] > FORMAT
        # Keras would import whatever a serialised object names.
        foreign = (
            newer
            or manifest["family"] not in FAMILIES
            or '"class_name":' in json.dumps({**manifest["config"]})
        )
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged ({error!r}). Fetch or save the preset again."
        ) from None
    if newer:
        raise ValueError(
            f"{folder} has format {manifest['format']}, but this kerasgen reads up to {FORMAT}. "
            "Upgrade kerasgen."
        )
    if foreign:
        raise ValueError(f"{path} names a class that is not one of: {', '.join(FAMILIES)}.")
    return manifest
