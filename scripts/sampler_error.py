"""Print how far our samplers of `ddpm_cifar10`, and diffusers', land from the exact path.

    python scripts/sampler_error.py

The error is the RMS distance in grey levels from 200 unclipped DDIM steps of diffusers, on noise
that nothing was fitted to. That reference is kept in runs/.
"""

import numpy as np
from benchmark_inputs import ROOT
from benchmark_peers import denoised, unet

from kerasgen import zoo

NOISE = np.random.default_rng(2027).standard_normal((32, 32, 32, 3), np.float32)
REFERENCE = ROOT / "runs/ddim_200.npy"
STEPS = 13  # All schedulers are tried with this many, and the best with more or fewer.
SCHEDULERS = ("UniPCMultistepScheduler", "DPMSolverMultistepScheduler", "DEISMultistepScheduler")

model, network = zoo.load("ddpm_cifar10"), unet()
if not REFERENCE.exists():
    REFERENCE.parent.mkdir(exist_ok=True)
    np.save(
        REFERENCE, denoised(network, NOISE, "DDIMScheduler", "trailing", 200, clip_sample=False)
    )
exact = (127.5 * (np.load(REFERENCE) + 1)).clip(0, 255)


def show(name: str, steps: int, pixels: np.ndarray) -> float:
    error = np.sqrt(np.mean(np.square(pixels.clip(0, 255).round() - exact)))
    print(f"| {name} | {steps} | {error:.1f} |", flush=True)
    return error


def peer(name: str, spacing: str, steps: int) -> float:
    made = 127.5 * (denoised(network, NOISE, name, spacing, steps) + 1)
    return show(f"diffusers {name.removesuffix('MultistepScheduler')}, {spacing}", steps, made)


ours = show("The default", len(model.solver.t), model.sample(noise=NOISE))
for sampler in ("dpm++", "ddim"):
    show(
        f'`"{sampler}"`',
        12,
        model.sample(noise=NOISE, sampler=sampler, steps=12, spacing="trailing", clip=False),
    )
errors = {
    (n, s): peer(n, s, STEPS) for n in SCHEDULERS for s in ("trailing", "linspace", "leading")
}
best, steps = min(errors, key=errors.get), STEPS
direction = 1 if errors[best] > ours else -1
while (peer(*best, steps := steps + direction) > ours) == (direction > 0):
    pass
