"""The peers' side of the benchmark, as their own examples use them."""

import sys
import tempfile
import types
from functools import partial

from benchmark_inputs import (
    AUTOENCODER_SIDES,
    CODEBOOKS,
    LEVELS,
    PIPELINE_COUNTS,
    PIPELINE_STEPS,
    RANDOM,
    VECTORS,
    Job,
    base_jobs,
    quantiser_jobs,
    stream_jobs,
    vocoder_jobs,
)

CIFAR = "google/ddpm-cifar10-32"
# The best scheduler, at the fewest steps that match our 95th percentile in sampler_error.py.
SCHEDULER, SPACING, STEPS = "UniPC", "trailing", 12


def diffwave():
    import torch

    sys.modules["torchaudio"] = types.ModuleType("torchaudio")  # Only for its files.
    torch.jit.script = lambda function: function  # PyTorch no longer has this decorator.
    from diffwave import inference

    return torch, inference, inference.DiffWave(inference.base_params).to(device())


def device():
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def base():
    torch, inference, network = diffwave()
    inference.models["peer"] = network.eval()
    yield from base_jobs(
        lambda mel: inference.predict(torch.tensor(mel.T), "peer", None, device(), True)[0].cpu()
    )


def vocos():
    import vocoder_peers

    yield from vocoder_jobs(vocoder_peers.vocos(device()))


def vocos_in_chunks():
    """Vocos has no stream, so each chunk goes in with the frames that its convolutions reach."""
    import vocoder_peers

    vocode, size, reach = vocoder_peers.vocos(device()), 16, 27
    yield from stream_jobs(
        lambda mel: [
            vocode(mel[max(i - reach, 0) : i + size + reach]) for i in range(0, len(mel), size)
        ]
    )


def hifigan():
    import vocoder_peers

    yield from vocoder_jobs(vocoder_peers.hifigan_v2())


def step(optimizer, loss):
    optimizer.zero_grad()
    value = loss()
    value.backward()
    optimizer.step()
    return value.item()


def base_training():
    torch, _, network = diffwave()
    optimizer = torch.optim.Adam(network.parameters(), 2e-4)

    def loss(size):
        with device():
            noise, mel = torch.randn(size, 62 * 256), torch.rand(size, 80, 62)
            return (network(noise, mel, torch.randint(50, (size,)))[:, 0] - noise).abs().mean()

    for size in (1, 2):
        yield Job(f"batch {size}", partial(step, optimizer, partial(loss, size)))


def unet():
    import diffusers

    return diffusers.UNet2DModel.from_pretrained(CIFAR).to(device())


def untrained_unet():
    import diffusers

    return diffusers.UNet2DModel(
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
    ).to(device())


def denoised(network, noise, name, spacing, steps):
    """Channels-last images in [-1, 1] units, from channels-last noise."""
    import diffusers
    import torch

    scheduler = getattr(diffusers, f"{name}MultistepScheduler").from_pretrained(
        CIFAR, timestep_spacing=spacing, local_files_only=True
    )
    scheduler.set_timesteps(steps)
    x = torch.tensor(noise, device=device()).permute(0, 3, 1, 2)
    with torch.no_grad():
        for t in scheduler.timesteps:
            x = scheduler.step(network(x, t).sample, t, x).prev_sample
    return x.permute(0, 2, 3, 1).cpu().numpy()


def ddpm():
    network = unet()
    for count in (1, 16):
        noise = RANDOM.standard_normal((count, 32, 32, 3), "float32")
        yield Job(f"{count} at once", partial(denoised, network, noise, SCHEDULER, SPACING, STEPS))


def ddpm_training(make=unet, batches=(1, 8)):
    import torch

    network = make().train()
    optimizer = torch.optim.Adam(network.parameters(), 2e-4)

    def loss(size):
        with device():
            noise = torch.randn(size, 3, 32, 32)
            return (network(noise, torch.randint(1000, (size,))).sample - noise).square().mean()

    for size in batches:
        yield Job(f"batch {size}", partial(step, optimizer, partial(loss, size)))


def quantiser():
    import torch
    from vector_quantize_pytorch import VectorQuantize

    x, width = torch.tensor(VECTORS, device=device()), VECTORS.shape[-1]

    def loss(dense, layer):
        vectors, _, commitment = layer(dense(x))
        return (vectors - x).square().mean() + commitment

    for codes in CODEBOOKS:
        dense = torch.nn.Linear(width, width).to(device())
        layer = VectorQuantize(width, codes, decay=0.99, rotation_trick=False).to(device())
        optimizer = torch.optim.SGD(dense.parameters(), 0.01)
        yield Job(f"{codes} codes", partial(step, optimizer, partial(loss, dense, layer)))


def quantiser_passes():
    import torch
    from vector_quantize_pytorch import FSQ, ResidualVQ

    def both_ways(layer, x):
        vectors, _, *losses = layer(x)
        torch.autograd.grad(vectors.square().mean() + sum(each.sum() for each in losses), x)

    options = {"num_quantizers": 4, "codebook_size": 512, "decay": 0.99, "rotation_trick": False}
    for name, layer, x in quantiser_jobs(FSQ(LEVELS), ResidualVQ(dim=VECTORS.shape[-1], **options)):
        yield Job(name, partial(both_ways, layer, torch.tensor(x, requires_grad=True)))


def sd_vae():
    import diffusers
    import torch

    network = diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").to(device())
    for side in AUTOENCODER_SIDES:
        x = torch.rand(1, 3, side, side, device=device())
        yield Job(f"{side} x {side}", torch.inference_mode()(partial(network, x)))


def random_pipeline(folder):
    """Saves a small `LDMPipeline` of 64-pixel pictures."""
    import diffusers
    import torch

    torch.manual_seed(0)

    def levels(down, up, *widths):
        kinds = {"down_block_types": [down] * len(widths), "up_block_types": [up] * len(widths)}
        return {"block_out_channels": widths, **kinds}

    coder = diffusers.VQModel(**levels("DownEncoderBlock2D", "UpDecoderBlock2D", 32, 64, 128))
    network = diffusers.UNet2DModel(16, **levels("DownBlock2D", "UpBlock2D", 64, 128, 128))
    diffusers.LDMPipeline(coder, network, diffusers.DDIMScheduler()).save_pretrained(folder)
    return folder


def latent_pipeline():
    import diffusers

    with tempfile.TemporaryDirectory() as folder:
        pipeline = diffusers.LDMPipeline.from_pretrained(random_pipeline(folder))
    pipeline.set_progress_bar_config(disable=True)
    for count in PIPELINE_COUNTS:
        work = partial(pipeline, count, num_inference_steps=PIPELINE_STEPS, output_type="np")
        yield Job(f"{count} at once", work)
