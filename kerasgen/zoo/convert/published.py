"""Imports the DiffWave vocoders that lmnt-com/diffwave, SpeechBrain and philsyn publish."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import torch_file
from kerasgen.checks import require_choice
from kerasgen.files import PathLike, sha256
from kerasgen.models.diffwave.model import DiffWave
from kerasgen.models.diffwave.networks.paper_vocoder import SCHEDULES
from kerasgen.zoo import downloads
from kerasgen.zoo.weights import build, refuse_any, require_hash

_SOURCES = ("lmnt", "speechbrain", "philsyn")
LMNT_URL = "https://lmnt.com/assets/diffwave/diffwave-ljspeech-22kHz-1000578.pt"
LMNT_SHA256 = "d415d2117bb0bba3999afabdd67ed11d9e43400af26193a451d112e2560821a8"
PHILSYN_URL = (
    "https://raw.githubusercontent.com/philsyn/DiffWave-Vocoder/b1648aa/"
    "exp/ch64_T50_betaT0.05/logs/checkpoint/1000000.pkl"
)
PHILSYN_GIT_HASH = "db41b1868141e2f4e0b39480eb0a20c8893c23a4"
SPEECHBRAIN_REVISION = "3a0cbf1"
SPEECHBRAIN_SHA256 = "b434ac56f45486ec899e4ef50fb1bab09443bbe4ccc844acae35486e89541fc2"

_LMNT, _PHILSYN = "residual_layers.{i}.", "residual_layer.residual_blocks.{i}."
# Our layer; lmnt's, which SpeechBrain wraps; and philsyn's, whose rows are joined.
_LAYERS = {
    "stack-stem": ("input_projection", ["init_conv.0.conv"]),
    "step-first": ("diffusion_embedding.projection1", ["residual_layer.fc_t1"]),
    "step-second": ("diffusion_embedding.projection2", ["residual_layer.fc_t2"]),
    "upsampler_{i}": ("spectrogram_upsampler.conv{number}", ["{block}upsample_conv2d.{stage}"]),
    "stack-block_{i}-step": (_LMNT + "diffusion_projection", [_PHILSYN + "fc_t"]),
    "stack-block_{i}-conv": (_LMNT + "dilated_conv", [_PHILSYN + "dilated_conv_layer.conv"]),
    "stack-block_{i}-local": (_LMNT + "conditioner_projection", [_PHILSYN + "mel_conv.conv"]),
    "stack-block_{i}-mix": (
        _LMNT + "output_projection",
        [_PHILSYN + "res_conv", _PHILSYN + "skip_conv"],
    ),
    "stack-skip": ("skip_projection", ["final_conv.0.conv"]),
    "stack-head": ("output_projection", ["final_conv.2.conv"]),
}
_LMNT_SETTINGS = {"residual_layers": "num_blocks", "dilation_cycle_length": "dilation_cycle"}


def import_diffwave(path: PathLike, source: str | None = None, **config: Any) -> DiffWave:
    """Open a vocoder that another project trained. Nothing in the file is run.

    Args:
        path: The checkpoint.
        source: "lmnt", "speechbrain" or "philsyn". By default the keys tell.
        **config: `DiffWave` arguments that the file does not show, if not the published ones:
            `num_blocks`, `dilation_cycle`, `mel_recipe` and `architecture`.
    """
    saved = torch_file.read(Path(path))
    state = isinstance(saved, dict) and saved.get("model", saved.get("model_state_dict", saved))
    if not isinstance(state, dict):
        raise ValueError(f"{path} holds no state dict, so it is no DiffWave checkpoint.")
    source = source or _guess_source(state)
    require_choice("source", source, _SOURCES)
    stem = np.shape(state.get(f"{_their_layers('stack-stem', source)[0]}.bias", ()))
    if len(stem) != 1 or not 0 < stem[0] <= 1024:
        raise ValueError(f"{path} lacks the input layer of a DiffWave from {source}.")
    config = {
        "architecture": "large" if source == "philsyn" and stem == (128,) else "base",
        "variant": source,
        "mel_recipe": source,
        "channels": stem[0],
        **_lmnt_settings(saved.get("params", {})),
        **config,
    }
    pairs = DiffWave(**config).weight_pairs()
    shapes = {name: tuple(weight.shape) for name, (weight, _) in pairs.items()}
    return build(DiffWave, config, _translate(state, shapes, source), {})


def fetch(source: str) -> Path:
    """The published LJ Speech checkpoint, which is downloaded once."""
    require_choice("source", source, _SOURCES)
    try:
        if source == "lmnt":
            return downloads.pinned_file(LMNT_URL, sha256, LMNT_SHA256)
        if source == "philsyn":
            return downloads.pinned_file(PHILSYN_URL, _git_hash, PHILSYN_GIT_HASH)
        name, repository = "diffwave.ckpt", "speechbrain/tts-diffwave-ljspeech"
        path = downloads.hub_files(repository, [name], SPEECHBRAIN_REVISION) / name
    except ConnectionError as error:
        others = " and ".join(f"`diffwave_ljspeech_{x}`" for x in _SOURCES if x != source)
        raise ConnectionError(
            f"{error} `zoo.import_diffwave` opens a copy. {others} have the same network, and "
            "`diffwave_ljspeech` needs no download."
        ) from error
    require_hash(path, SPEECHBRAIN_SHA256)
    return path


def _git_hash(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def _guess_source(state: Mapping[str, Any]) -> str:
    if any(str(key).startswith("residual_layer.") for key in state):
        return "philsyn"
    return "speechbrain" if any(".conv." in str(key) for key in state) else "lmnt"


def _lmnt_settings(params: Mapping[str, Any]) -> dict[str, Any]:
    """What an lmnt checkpoint says of itself. The weights would not show a difference in these."""
    config = {ours: params[theirs] for theirs, ours in _LMNT_SETTINGS.items() if theirs in params}
    recipe = {"sample_rate": 22050, "n_fft": 1024, "hop_samples": 256}
    others = (name for name, value in recipe.items() if params.get(name, value) != value)
    refuse_any("The importer knows only the published values of", others)
    if isinstance(betas := params.get("noise_schedule"), list):
        known = [
            n for n, (b, _) in SCHEDULES.items() if len(b) == len(betas) and np.allclose(b, betas)
        ]
        if not known:
            raise ValueError("The importer knows only the paper's two values of noise_schedule.")
        config["architecture"] = known[0]
    return config


def _their_layers(layer: str, source: str) -> list[str]:
    number = re.search(r"\d+", layer)
    i = int(number[0]) if number else 0
    lmnt, philsyn = _LAYERS[re.sub(r"\d+", "{i}", layer)]
    fields = {"i": i, "number": i + 1, "block": _PHILSYN.format(i=i // 2), "stage": i % 2}
    if source == "philsyn":
        return [name.format(**fields) for name in philsyn]
    wraps = source == "speechbrain" and "upsampler" not in layer
    return [lmnt.format(**fields) + ((".w" if "step" in layer else ".conv") if wraps else "")]


def _translate(
    state: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], source: str
) -> dict[str, np.ndarray]:
    """Our weights from theirs. Every key of `state` must be used, and have the expected shape."""
    unused, weights = set(state), {}

    def take(key: str, shape: tuple[int, ...]) -> np.ndarray:
        refuse_any("The checkpoint lacks", {key} - unused)
        unused.remove(key)
        values = state[key]
        if not isinstance(values, np.ndarray) or values.shape != shape:
            raise ValueError(f"{key} has shape {np.shape(values)} in the checkpoint, not {shape}.")
        if not np.isfinite(values).all():
            raise ValueError(f"{key} holds NaN or infinite values in the checkpoint.")
        return values.astype(np.float32)

    for name, shape in shapes.items():
        layer, kind = name.removeprefix("network-").split("/")
        owners = _their_layers(layer, source)
        theirs = (shape[-1] // len(owners), *shape[-2::-1])  # PyTorch reverses the axes.
        if kind == "taps":
            theirs = (1, 1, *shape)
        elif len(shape) == 2 and "step" not in layer:  # A convolution of width one.
            theirs = (*theirs, 1)
        if kind != "bias" and source == "philsyn" and not re.search("step|head", layer):
            gains = (theirs[0], *(1,) * (len(theirs) - 1))
            parts = [
                _weight_norm(take(f"{o}.weight_g", gains), take(f"{o}.weight_v", theirs))
                for o in owners
            ]
        else:
            parts = [take(f"{o}.{'bias' if kind == 'bias' else 'weight'}", theirs) for o in owners]
        values = np.concatenate(parts)
        if source == "philsyn" and layer.endswith(("-conv", "-local")):  # Its tanh comes first.
            values = np.roll(values, len(values) // 2, axis=0)
        weights[name] = (values if kind == "taps" else values.T).reshape(shape)
    refuse_any("The model has no place for the checkpoint's", map(str, unused))
    return weights


def _weight_norm(gain: np.ndarray, direction: np.ndarray) -> np.ndarray:
    axes = tuple(range(1, direction.ndim))
    return gain * direction / np.sqrt(np.square(direction).sum(axes, keepdims=True))
