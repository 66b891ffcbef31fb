"""Imports diffusers' U-Nets and autoencoders, with neither diffusers nor PyTorch."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import torch_file
from kerasgen.files import PathLike
from kerasgen.models.ddpm.model import DDPM
from kerasgen.models.latent.autoencoder import LatentAutoencoder
from kerasgen.models.latent.model import LatentDDPM
from kerasgen.zoo import downloads
from kerasgen.zoo.convert import diffusers_config
from kerasgen.zoo.weights import build, refuse_any, require_hash

_CONFIG, _SCHEDULER = "config.json", "scheduler_config.json"
_INDEX = "model_index.json"
_WEIGHT_FORMS = ("safetensors", "bin", "fp16.safetensors", "fp16.bin")  # The most exact first.
_WEIGHT_FILES = tuple(f"diffusion_pytorch_model.{form}" for form in _WEIGHT_FORMS)

_CODES = "network-bottleneck-codes"
Weights = dict[str, np.ndarray]
Checkpoint = tuple[Any, dict[str, Any], Weights]

_AROUND_LATENTS = {"quant_conv": "into", "post_quant_conv": "out_of"}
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


def import_diffusers(source: PathLike, revision: str | None = None, **overrides: Any) -> Any:
    """Open a diffusers checkpoint. Anything that would change its output is refused by name.

    A DDPM pipeline becomes a `DDPM`, an `LDMPipeline` a `LatentDDPM`, and an `AutoencoderKL` or a
    `VQModel` a `LatentAutoencoder`.

    Args:
        source: A folder, or a Hugging Face repository as "owner/name" or "hf://owner/name".
        revision: The repository's branch, tag or commit.
        **overrides: Arguments of that class to change.
    """
    folder = Path(source) if Path(source).is_dir() else download(os.fspath(source), revision)
    return build(*read(folder), overrides)


def read(folder: Path, sha256: Mapping[str, str] | None = None) -> Checkpoint:
    """The class, arguments and weights of a checkpoint, whose files must have these hashes."""

    def file(subfolder: str, *names: str) -> Path:
        path = _find(folder, subfolder, names)
        if sha256 is not None:
            require_hash(path, sha256.get(path.name))
        return path

    def autoencoder(subfolder: str) -> tuple[dict[str, Any], Weights, float]:
        config, scale = diffusers_config.autoencoder(_json(file(subfolder, _CONFIG)))
        weights = _weights(file(subfolder, *_WEIGHT_FILES), _autoencoder_name, config)
        if (codes := weights.get(f"{_CODES}/anchors")) is not None:
            state = {"offsets": codes.T, "counts": codes[0], "steps": np.int64(0)}
            weights |= {f"{_CODES}/{name}": np.zeros_like(x) for name, x in state.items()}
            weights[f"{_CODES}/anchors"] = codes.T
        return config, weights, scale

    if _is_autoencoder(folder):
        return LatentAutoencoder, *autoencoder("")[:2]
    parts = _parts(folder)
    unet, scheduler = _json(file("unet", _CONFIG)), _json(file("scheduler", _SCHEDULER))
    config, cosines_first = diffusers_config.translate(unet, scheduler)
    weights = _weights(file("unet", *_WEIGHT_FILES), _our_name, config)
    first = "network-step-first/kernel"
    if cosines_first and first in weights:
        weights[first] = np.roll(weights[first], len(weights[first]) // 2, axis=0)
    if "vqvae" not in parts:
        return DDPM, config, weights
    return _joined(config, weights, *autoencoder("vqvae"))


def _joined(
    config: dict[str, Any], weights: Weights, coder: dict[str, Any], its: Weights, scale: float
) -> Checkpoint:
    *grid, features = config["image_shape"]
    if features != coder["latent_channels"]:
        raise ValueError(f"The U-Net's {features} channels are not the autoencoder's latents.")
    size = [side * 2 ** (len(coder["widths"]) - 1) for side in grid]
    config |= {
        "autoencoder": {"family": "LatentAutoencoder", "config": coder},
        "image_shape": [*size, coder["image_shape"][2]],
        "latent_range": (-1 / scale, 1 / scale),
    }
    parts = {"prior": weights, "autoencoder": its}
    return LatentDDPM, config, {f"{k}-{name}": x for k in parts for name, x in parts[k].items()}


def download(repository: str, revision: str | None) -> Path:
    """Fetch the configs, and the first form of the weights that the repository has."""
    for weights in _WEIGHT_FILES:
        models = [f"{sub}{name}" for sub in ("", "unet/", "vqvae/") for name in (_CONFIG, weights)]
        patterns = [_INDEX, *models, _SCHEDULER, f"scheduler/{_SCHEDULER}"]
        folder = downloads.hub_files(repository, patterns, revision)
        _parts(folder)
        if any((folder / sub / weights).is_file() for sub in ("unet", "")):
            break
    return folder


def _is_autoencoder(folder: Path) -> bool:
    config = _json(folder / _CONFIG) if (folder / _CONFIG).is_file() else {}
    return config.get("_class_name") in diffusers_config.AUTOENCODERS


def _parts(folder: Path) -> set[str]:
    """Those that a pipeline lists. With a text encoder, say, the U-Net alone would be wrong."""
    index = _json(folder / _INDEX) if (folder / _INDEX).is_file() else {}
    parts = {name for name, kind in index.items() if isinstance(kind, list) and any(kind)}
    refuse_any("The importer does not handle a pipeline's", parts - {"unet", "scheduler", "vqvae"})
    return parts


def _weights(path: Path, name_of: Callable[[str, int], str | None], config: dict) -> Weights:
    tensors = _tensors(path)
    names = {key: name_of(key, len(config["widths"])) for key in tensors}
    refuse_any("The importer does not handle the keys", (k for k in names if not names[k]))
    return {str(names[key]): _keras_layout(values) for key, values in tensors.items()}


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


def _autoencoder_name(key: str, levels: int) -> str | None:
    """Each half has the keys of a U-Net."""
    part, _, rest = key.partition(".")
    if part in ("encoder", "decoder"):
        name = _our_name(rest, levels)
        name = name and re.sub(r"halve_\d+", r"\g<0>-conv", name)
        return name and name.replace("network", f"network-{part}", 1)
    if part in _AROUND_LATENTS and rest in ("weight", "bias"):
        return f"network-{_AROUND_LATENTS[part]}/{'kernel' if rest == 'weight' else 'bias'}"
    return f"{_CODES}/anchors" if key == "quantize.embedding.weight" else None


def _keras_layout(values: np.ndarray) -> np.ndarray:
    return values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T
