"""A DDPM's two architectures: a network, and the process and training that suit it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kerasgen.models.ddpm.synthesis import Synthesis
from kerasgen.networks.denoising import DenoisingNetwork, UNetConfig
from kerasgen.networks.patch_network import PatchNetwork, default_config
from kerasgen.networks.unet import UNet


class Architecture(NamedTuple):
    network: type[DenoisingNetwork]
    usual_config: Callable[[Synthesis], UNetConfig]
    prediction: str | None  # `None` leaves it to the task.
    schedule: str
    loss_on: str
    spacing: str
    steps: int  # Of DPM-Solver++, for plain pictures.
    batch_sizes: tuple[int, int]  # On a CPU and on a GPU.
    rate: float
    has_small_layers: bool  # XLA then pays, and so does a rougher Muon.


def _fast_config(task: Synthesis) -> UNetConfig:
    config = default_config(*task.model.space.shape[:-1])
    return dataclasses.replace(config, dropout=task.usual_unet.dropout)


def names_a_design(arguments: Mapping[str, Any]) -> bool:
    """Whether a DDPM's `arguments` shape the network or the process, and so ask for the U-Net."""
    names = (*vars(UNetConfig()), "network", "schedule", "prediction", "loss_on")
    return any(arguments.get(name) is not None for name in names)


def sizes_for_a_gpu(side: int) -> dict[str, Any]:
    """A "fast" network of about ten times the work, with convolutions on 32 x 32 patches."""
    sizes = {"widths": (96, 192, 384), "middle_blocks": 6, "patch": min(-(-side // 32), 16)}
    return {"architecture": "fast", **sizes}


ARCHITECTURES = {
    "unet": Architecture(
        UNet,
        lambda task: task.usual_unet,
        prediction=None,
        schedule="cosine",
        loss_on="output",
        spacing="trailing",
        steps=12,
        batch_sizes=(32, 32),
        rate=2e-3,
        has_small_layers=False,
    ),
    "fast": Architecture(
        PatchNetwork,
        _fast_config,
        # A narrow network cannot carry a whole patch's noise to its output (Li and He 2025).
        prediction="clean",
        schedule="straight",
        loss_on="velocity",
        spacing="quadratic",
        steps=16,
        batch_sizes=(16, 64),
        rate=4e-3,
        has_small_layers=True,
    ),
}
