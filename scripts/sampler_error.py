"""Print how far our samplers of `ddpm_cifar10`, and diffusers', land from the exact path.

    python scripts/sampler_error.py [--ours dpm++:12 ...] [--peers UniPC:trailing:13 ...]

An image's error is its RMS distance in grey levels from 50 UniPC steps of diffusers, on noise that
nothing was fitted to. The peer's images are kept in runs/sampler_error.
"""

import argparse

import numpy as np
from benchmark_inputs import ROOT
from benchmark_peers import SCHEDULER, SPACING, STEPS, denoised, unet

from kerasgen import zoo

NOISE = np.random.default_rng(2027).standard_normal((8, 16, 32, 32, 3), np.float32)
KEPT = ROOT / "runs/sampler_error"
REFERENCE = "UniPC:trailing:50"


def peer_pixels(setting: str) -> np.ndarray:
    path = KEPT / f"{setting.replace(':', '-')}.npy"
    if not path.exists():
        (name, spacing, steps), network = setting.split(":"), unet()
        KEPT.mkdir(parents=True, exist_ok=True)
        np.save(path, [denoised(network, batch, name, spacing, int(steps)) for batch in NOISE])
    return (127.5 * (np.concatenate(np.load(path)) + 1)).clip(0, 255)


def show(name: str, steps: int | str, pixels: np.ndarray) -> None:
    errors = np.sqrt(np.mean(np.square(pixels.round() - peer_pixels(REFERENCE)), axis=(1, 2, 3)))
    figures = " | ".join(f"{x:.1f}" for x in np.percentile(errors, (50, 95, 100)))
    print(f"| {name} | {steps} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", nargs="*", default=["default"], metavar="SAMPLER:STEPS")
    matched = [f"{SCHEDULER}:{SPACING}:{steps}" for steps in (STEPS - 1, STEPS)]
    parser.add_argument("--peers", nargs="*", default=matched, metavar="SCHEDULER:SPACING:STEPS")
    args = parser.parse_args()
    model, noise = zoo.load("ddpm_cifar10"), np.concatenate(NOISE)
    print("| Sampler | Steps | Median | 95th percentile | Worst |\n|---|---|---|---|---|")
    for setting in args.ours:
        if setting == "default":
            show("The default", len(model.solver.t), model.sample(noise=noise))
            continue
        sampler, steps = setting.split(":")
        options = {"steps": int(steps), "spacing": "trailing", "clip": False}
        show(f'`"{sampler}"`', steps, model.sample(noise=noise, sampler=sampler, **options))
    for setting in args.peers:
        name, spacing, steps = setting.split(":")
        show(f"diffusers {name}, {spacing}", steps, peer_pixels(setting))


if __name__ == "__main__":
    main()
