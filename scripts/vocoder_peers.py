"""The vocoders that users would pick instead, as functions from a `(frames, 80)` mel to audio.

They need `pip install transformers` and `pip install --no-deps vocos`.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import torch

Vocoder = Callable[[np.ndarray], np.ndarray]


def hifigan_v2(weights: Path | None = None) -> Vocoder:
    """HiFi-GAN V2, moved half a hop onto centred frames. Without `weights`, only for timing."""
    import transformers
    from safetensors.torch import load_file

    sizes = {"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4]}
    config = transformers.SpeechT5HifiGanConfig(
        upsample_initial_channel=128, normalize_before=False, **sizes
    )
    generator = transformers.SpeechT5HifiGan(config).eval()
    if weights:
        generator.load_state_dict(load_file(weights))
    return _on_arrays(lambda mel: generator(mel)[128:])


def vocos(device: torch.device) -> Vocoder:
    """Vocos's published network with random weights, so only for timing."""
    for name in ("torchaudio", "torchaudio.functional.functional", "encodec"):  # Never called.
        sys.modules[name] = mock.MagicMock()
    from vocos.heads import ISTFTHead
    from vocos.models import VocosBackbone

    backbone = VocosBackbone(80, dim=512, intermediate_dim=1536, num_layers=8)
    network = torch.nn.Sequential(backbone, ISTFTHead(512, 1024, 256, "center")).eval().to(device)
    return _on_arrays(lambda mel: network(mel.to(device).T[None])[0].cpu())


def _on_arrays(function: Callable[[torch.Tensor], torch.Tensor]) -> Vocoder:
    return torch.inference_mode()(lambda mel: function(torch.tensor(mel)).numpy())
