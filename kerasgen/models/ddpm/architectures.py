"""A DDPM's two architectures: a network, and the process and sampling that suit it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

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


def _fast_config(task: Synthesis) -> UNetConfig:
    config = default_config(*task.model.space.shape[:-1])
    return dataclasses.replace(config, dropout=task.usual_unet.dropout)


ARCHITECTURES = {
    "unet": Architecture(
        UNet, lambda task: task.usual_unet, None, "cosine", "output", "trailing", 12
    ),
    # A narrow network cannot carry a whole patch's noise to its output (Li and He 2025).
    "fast": Architecture(
        PatchNetwork, _fast_config, "clean", "straight", "velocity", "quadratic", 16
    ),
}
