"""Imports diffusers' `UNet2DModel` checkpoints, with neither diffusers nor PyTorch."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import torch_file
from kerasgen.files import PathLike
from kerasgen.models.ddpm.model import DDPM
from kerasgen.zoo import downloads
from kerasgen.zoo.convert import diffusers_config
from kerasgen.zoo.weights import build, refuse_any, require_hash

_UNET, _SCHEDULER = "config.json", "scheduler_config.json"
_INDEX = "model_index.json"
_WEIGHT_FORMS = ("safetensors", "bin", "fp16.safetensors", "fp16.bin")  # The most exact first.
_WEIGHT_FILES = tuple(f"diffusion_pytorch_model.{form}" for form in _WEIGHT_FORMS)

_TOP = {
    "conv_in": "stem",
    "conv_norm_out": "norm",
    "conv_out": "head",
    "time_embedding.linear_1": "step-first",
    "time_embedding.linear_2": "step-second",
}
_PARTS = {
    "resnets": {
        "norm1": "norm_1",
        "conv1": "conv_1",
        "time_emb_proj": "step",
        "norm2": "norm_2",
        "conv2": "conv_2",
        "conv_shortcut": "shortcut",
    },
    "attentions": {
        "group_norm": "attention-norm",
        **dict.fromkeys(("to_q", "query"), "attention-query"),
        **dict.fromkeys(("to_k", "key"), "attention-key"),
        **dict.fromkeys(("to_v", "value"), "attention-value"),
        **dict.fromkeys(("to_out.0", "proj_attn"), "attention-mix"),
    },
}
_BLOCK = re.compile(r"(down|up|mid)_blocks?\.(?:(\d+)\.)?(\w+)\.(\d+)\.(.+)")


def import_diffusers(source: PathLike, revision: str | None = None, **overrides: Any) -> DDPM:
    """Open a diffusers DDPM pipeline. Anything that would change its output is refused by name.

    Args:
        source: A folder, or a Hugging Face repository as "owner/name" or "hf://owner/name".
        revision: The repository's branch, tag or commit.
        **overrides: `DDPM` arguments to change.
    """
    folder = Path(source) if Path(source).is_dir() else download(os.fspath(source), revision)
    return build(DDPM, *read(folder), overrides)


def read(
    folder: Path, sha256: Mapping[str, str] | None = None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The `DDPM` arguments and weights of a checkpoint, whose files must have these hashes."""
    _require_plain_pipeline(folder)
    unet, weights_file = _find(folder, "unet", (_UNET,)), _find(folder, "unet", _WEIGHT_FILES)
    scheduler = _find(folder, "scheduler", (_SCHEDULER,))
    if sha256 is not None:
        for path in (unet, scheduler, weights_file):
            require_hash(path, sha256.get(path.name))
    config, cosines_first = diffusers_config.translate(_json(unet), _json(scheduler))
    tensors = _tensors(weights_file)
    names = {key: _our_name(key, len(config["widths"])) for key in tensors}
    refuse_any("The importer does not handle the keys", (k for k in names if not names[k]))
    weights = {str(names[key]): _keras_layout(values) for key, values in tensors.items()}
    first = "network-step-first/kernel"
    if cosines_first and first in weights:
        weights[first] = np.roll(weights[first], len(weights[first]) // 2, axis=0)
    return config, weights


def download(repository: str, revision: str | None) -> Path:
    """Fetch the configs, and the first form of the weights that the repository has."""
    for weights in _WEIGHT_FILES:
        names = {_UNET: "unet", weights: "unet", _SCHEDULER: "scheduler"}
        patterns = [path for name, sub in names.items() for path in (name, f"{sub}/{name}")]
        folder = downloads.hub_files(repository, [_INDEX, *patterns], revision)
        _require_plain_pipeline(folder)
        if any((folder / sub / weights).is_file() for sub in ("unet", "")):
            break
    return folder


def _require_plain_pipeline(folder: Path) -> None:
    """With an autoencoder, say, the U-Net's output would be latents and not pictures."""
    index = _json(folder / _INDEX) if (folder / _INDEX).is_file() else {}
    parts = {name for name, kind in index.items() if isinstance(kind, list) and any(kind)}
    refuse_any("The importer does not handle a pipeline's", parts - {"unet", "scheduler"})


def _find(folder: Path, subfolder: str, names: tuple[str, ...]) -> Path:
    for path in (place / name for name in names for place in (folder / subfolder, folder)):
        if path.is_file():
            return path
    raise ValueError(
        f"{folder} has no {names[0]}, at its top or under {subfolder}/. Save the whole pipeline "
        "with `save_pretrained`."
    )


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}). Fetch it again.") from None


def _tensors(path: Path) -> dict[str, np.ndarray]:
    import safetensors.numpy

    if path.suffix == ".bin":
        return torch_file.read(path)
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}). Fetch it again.") from None


def _our_name(key: str, levels: int) -> str | None:
    """Our name for a diffusers key, or `None` if it has no counterpart."""
    owner, _, kind = key.rpartition(".")
    layer = _TOP.get(owner)
    if match := _BLOCK.fullmatch(owner):
        side, number, group, index, part = match.groups()
        level = levels - 1 - int(number or 0) if side == "up" else number
        if part in _PARTS.get(group, ()):
            block = f"middle_{index}" if side == "mid" else f"{side}_{level}_{index}"
            layer = f"{block}-{_PARTS[group][part]}"
        elif (index, part) == ("0", "conv"):
            resizers = {"downsamplers": f"halve_{level}", "upsamplers": f"double_{level}-conv"}
            layer = resizers.get(group)
    if layer is None or kind not in ("weight", "bias"):
        return None
    if "norm" in layer:
        return f"network-{layer}/{'gamma' if kind == 'weight' else 'beta'}"
    return f"network-{layer}/{'kernel' if kind == 'weight' else 'bias'}"


def _keras_layout(values: np.ndarray) -> np.ndarray:
    return values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T
