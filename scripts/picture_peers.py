"""Two libraries' diffusion models of pictures, trained from scratch in one plain loop.

Their examples' rate, 0.0001, suits days of training. Here both get a rate and a decay that suit
minutes, averaged weights, velocity prediction and 50 DDIM steps.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from benchmark_peers import device

BATCH, RATE, WARM_UP, SAMPLING_STEPS = 16, 1e-3, 50, 50


class Peer(NamedTuple):
    network: torch.nn.Module
    loss: Callable[[torch.Tensor], torch.Tensor]  # Pictures are channels-first, from 0 to 1.
    sample: Callable[[int], torch.Tensor]


def lucidrains(width: int, side: int, channels: int) -> Peer:
    from denoising_diffusion_pytorch import GaussianDiffusion, Unet

    levels = (1, 2, 4, 8)[: side.bit_length() - 3]
    network = Unet(width, dim_mults=levels, channels=channels, attn_heads=max(width // 16, 1))
    process = GaussianDiffusion(network, image_size=side, sampling_timesteps=SAMPLING_STEPS)
    return Peer(process.to(device()), process, process.sample)


def diffusers(width: int, side: int, channels: int) -> Peer:
    from diffusers import DDIMScheduler, UNet2DModel

    widths = [width * factor for factor in (1, 2, 4, 4)[: side.bit_length() - 3]]
    blocks = {
        f"{way.lower()}_block_types": [f"{way}Block2D"] * len(widths) for way in ("Down", "Up")
    }
    network = UNet2DModel(
        side, channels, channels, block_out_channels=widths, layers_per_block=1,
        norm_num_groups=8, attention_head_dim=32, **blocks,
    ).to(device())  # fmt: skip
    scheduler = DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
    )

    def loss(pictures: torch.Tensor) -> torch.Tensor:
        x, t = 2 * pictures - 1, torch.randint(1000, (len(pictures),), device=device())
        noise = torch.randn_like(x)
        output = network(scheduler.add_noise(x, noise, t), t).sample
        return (output - scheduler.get_velocity(x, noise, t)).square().mean()

    def sample(count: int) -> torch.Tensor:
        x = torch.randn(count, channels, side, side, device=device())
        scheduler.set_timesteps(SAMPLING_STEPS)
        for t in scheduler.timesteps:
            x = scheduler.step(network(x, t).sample, t, x).prev_sample
        return (x + 1) / 2

    return Peer(network, loss, sample)


PEERS = {"denoising-diffusion-pytorch": lucidrains, "diffusers": diffusers}


def trainer(peer: Peer, pictures: np.ndarray) -> tuple[Callable[[int, int], None], list]:
    """What takes step `number` of `total`, and the averaged weights that it keeps."""
    weights = list(peer.network.parameters())
    optimizer = torch.optim.Adam(weights, RATE, (0.9, 0.99), fused=True)
    averages, data = [x.detach().clone() for x in weights], torch.tensor(pictures, device=device())

    def step(number: int, total: int) -> None:
        share = min(1, number / WARM_UP, (1 - number / (total + 1)) / 0.6)
        optimizer.param_groups[0]["lr"] = RATE * share
        optimizer.zero_grad()
        peer.loss(data[torch.randint(len(data), (BATCH,))].permute(0, 3, 1, 2) / 255).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        for average, weight in zip(averages, weights, strict=True):
            average.lerp_(weight.detach(), 9 / (number + 8))

    return step, averages


def seconds_per_step(peer: Peer, pictures: np.ndarray) -> float:
    step, times = trainer(peer, pictures)[0], [time.perf_counter()]
    for number in range(1, 7):
        step(number, 100)
        times.append(time.perf_counter())
    return float(np.median(np.diff(times)[1:]))


def samples_after(peer: Peer, pictures: np.ndarray, steps: int, count: int) -> np.ndarray:
    step, averages = trainer(peer, pictures)
    for number in range(1, steps + 1):
        step(number, steps)
    with torch.no_grad():
        for weight, average in zip(peer.network.eval().parameters(), averages, strict=True):
            weight.copy_(average)
        made = torch.cat([peer.sample(BATCH) for _ in range(count // BATCH)])
    return (made.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
