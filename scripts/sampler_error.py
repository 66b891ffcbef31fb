"""Print how far each deterministic sampler of `ddpm_cifar10` lands from the exact path.

    python scripts/sampler_error.py

The error is the RMS distance in grey levels from 200 unclipped DDIM steps on the same noise.
"""

import numpy as np

from kerasgen import zoo

COUNT, STEPS = 4, (6, 12, 20)

model = zoo.load("ddpm_cifar10")


def sample(sampler: str, spacing: str, steps: int) -> np.ndarray:
    return model.sample(COUNT, seed=0, sampler=sampler, spacing=spacing, steps=steps, clip=False)


exact = sample("ddim", "trailing", 200).astype(float)
for sampler in ("ddim", "dpm++"):
    for spacing in ("trailing", "quadratic"):
        errors = (np.sqrt(np.mean((sample(sampler, spacing, n) - exact) ** 2)) for n in STEPS)
        print(f"| {sampler} | {spacing} | {' | '.join(f'{e:.1f}' for e in errors)} |", flush=True)
