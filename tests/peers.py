"""The `diffwave` package as a reference."""

import sys
import types

import numpy as np
import pytest

import kerasgen
from kerasgen.zoo.weights import build

_BLOCK_PARTS = {
    "diffusion_projection": "step",
    "dilated_conv": "conv",
    "conditioner_projection": "local",
    "output_projection": "mix",
}
_NAMES = {
    "input_projection": "stack-stem",
    "skip_projection": "stack-skip",
    "output_projection": "stack-head",
    "diffusion_embedding.projection1": "step-first",
    "diffusion_embedding.projection2": "step-second",
    "spectrogram_upsampler.conv1": "upsampler_0",
    "spectrogram_upsampler.conv2": "upsampler_1",
    **{
        f"residual_layers.{i}.{theirs}": f"stack-block_{i}-{ours}"
        for i in range(30)
        for theirs, ours in _BLOCK_PARTS.items()
    },
}


def diffwave_pair(architecture, **sizes):
    """The package's network, its `predict`, and our model with the same random weights."""
    import torch

    sys.modules.setdefault("torchaudio", types.ModuleType("torchaudio"))  # Only for its files.
    inference = pytest.importorskip("diffwave.inference")
    del sys.modules["torchaudio"]
    ours = kerasgen.DiffWave(architecture=architecture, mel_recipe="lmnt", **sizes)
    params = inference.AttrDict(inference.base_params)
    params.override({"residual_channels": ours.channels, "residual_layers": ours.num_blocks})
    if architecture == "large":
        params.noise_schedule = np.linspace(1e-4, 0.02, 200).tolist()
        params.inference_noise_schedule = [1e-4, 1e-3, 0.01, 0.05, 0.2, 0.7]
    torch.manual_seed(0)
    theirs = inference.DiffWave(params).eval()
    torch.nn.init.normal_(theirs.output_projection.weight, std=0.1)
    weights = {}
    for key, tensor in theirs.state_dict().items():
        owner, kind = key.rsplit(".", 1)
        name, values = f"network-{_NAMES[owner]}", tensor.numpy()
        if kind == "bias":
            weights[f"{name}/bias"] = values
        elif "upsampler" in name:
            weights[f"{name}/taps"] = values[0, 0]
        else:
            weights[f"{name}/kernel"] = values.T[0] if values.shape[2:] == (1,) else values.T

    def predict(mel, fast):
        inference.models["peer"] = theirs
        wave, _ = inference.predict(torch.tensor(mel.T), "peer", None, torch.device("cpu"), fast)
        return wave[0].numpy()

    return theirs, predict, build(kerasgen.DiffWave, ours.get_config(), weights, {})
