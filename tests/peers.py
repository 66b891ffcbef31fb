"""The `diffwave` and `speechbrain` packages as references."""

import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from kerasgen import zoo


def without_torchaudio(name):
    """Import a module whose package wants torchaudio, but only to read files."""
    sys.modules["torchaudio"] = stub = types.ModuleType("torchaudio")
    stub.__version__, stub.transforms = "2.11.0", None
    try:
        # The `diffwave` package decorates one function with this, which PyTorch no longer has.
        with mock.patch("torch.jit.script", lambda function: function, create=True):
            return pytest.importorskip(name)
    finally:
        del sys.modules["torchaudio"]
        # SpeechBrain's lazy modules would import the rest of it when hypothesis looks at them.
        for key in [
            k
            for k, module in sys.modules.items()
            if "Lazy" in str(type(module).__mro__) and k.startswith("speechbrain")
        ]:
            del sys.modules[key]


def lmnt_network(architecture="base", channels=None, num_blocks=30):
    """The package's network with random weights, and the checkpoint that its trainer would save."""
    import torch

    inference = without_torchaudio("diffwave.inference")
    params = inference.AttrDict(inference.base_params)
    channels = channels or {"base": 64, "large": 128}[architecture]
    params.override({"residual_channels": channels, "residual_layers": num_blocks})
    if architecture == "large":
        params.noise_schedule = np.linspace(1e-4, 0.02, 200).tolist()
        params.inference_noise_schedule = [1e-4, 1e-3, 0.01, 0.05, 0.2, 0.7]
    torch.manual_seed(0)
    network = inference.DiffWave(params).eval()
    torch.nn.init.normal_(network.output_projection.weight, std=0.1)
    optimizer = torch.optim.Adam(network.parameters()).state_dict()
    saved = {
        "step": 1,
        "model": network.state_dict(),
        "optimizer": optimizer,
        "params": dict(params),
    }
    return network, saved


def diffwave_pair(architecture, **sizes):
    """The package's network, its `predict`, and our model with the same random weights."""
    import torch

    theirs, saved = lmnt_network(architecture, **sizes)
    inference = sys.modules["diffwave.inference"]

    def predict(mel, fast):
        inference.models["peer"] = theirs
        wave, _ = inference.predict(torch.tensor(mel.T), "peer", None, torch.device("cpu"), fast)
        return wave[0].numpy()

    with tempfile.TemporaryDirectory() as folder:
        torch.save(saved, Path(folder, "weights.pt"))
        return theirs, predict, zoo.import_diffwave(Path(folder, "weights.pt"))


def speechbrain_network(channels=64, blocks=30):
    import torch

    module = without_torchaudio("speechbrain.lobes.models.DiffWave")
    torch.manual_seed(0)
    network = module.DiffWave(80, blocks, channels, 10, 50).eval()
    torch.nn.init.normal_(network.output_projection.conv.weight, std=0.1)
    return network
