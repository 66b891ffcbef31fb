"""Check the presets on a GPU against the CPU, and take a training step of each, all at once.

    python scripts/gpu_check.py [PRESET ...] [--backends jax torch] [--minutes 8]

It needs only Keras, NumPy and the backends. Rows are kept in runs/gpu_check, so it resumes. With
no GPU it compares the CPU with itself. `benchmark.py` then times the peers on the same card.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "runs/gpu_check"
BUNDLED = sorted(path.parent.name for path in ROOT.glob("zoo/*/weights.npz"))
COUNT = 16


def load(name: str, **overrides: object):
    import keras

    import kerasgen

    if name != "ddpm_cifar10":
        return kerasgen.zoo.load(name, **overrides)
    keras.utils.set_random_seed(0)  # Its network with seeded weights, which needs no download.
    shape = {"widths": (128, 256, 256, 256), "blocks_per_level": 2, "attention_levels": (1,)}
    model, random = (
        kerasgen.DDPM((32, 32, 3), norm_groups=32, **shape, **overrides),
        np.random.default_rng(0),
    )
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + random.normal(0, 0.005, weight.shape))
    model.reset_average()
    return model


def generate(model, count: int) -> np.ndarray:
    if "vocode" not in model.verbs:
        return model.sample(count, seed=0)
    from kerasgen import audio

    mel = np.load(ROOT / "zoo/diffwave_ljspeech/demo_mel.npy")[None]
    return model.vocode(audio.convert_mel(mel, "tacotron2", model.mel_recipe), seed=0)


def fit_step(name: str, policy: str, samples: np.ndarray) -> bool:
    model = load(name, dtype=policy)
    model.compile()
    labels = np.zeros(len(samples), int) if model.num_classes else None
    history = model.fit(samples, labels, batch_size=2, steps_per_epoch=1, verbose=0).history
    return bool(np.isfinite(history["loss"][0]))


def measure(name: str, output: Path, reference: Path) -> None:
    """In a child process. The CPU's writes the `reference`, and the GPU's its row."""
    model = load(name)
    made = generate(model, COUNT)
    if not reference.exists():
        return np.save(reference, made)
    expected = np.load(reference).astype(float)
    if made.dtype == np.uint8:
        agreement = f"{np.mean(np.abs(made - expected).max(axis=(1, 2, 3)) <= 1):.0%} of images"
    else:
        error = np.sum((made - expected) ** 2) + 1e-12
        agreement = f"{10 * np.log10(np.sum(expected**2) / error):.0f} dB"
    value = model.weights[0].value
    trains = [fit_step(name, policy, made) for policy in ("float32", "mixed_bfloat16")]
    device = getattr(value.device, "device_kind", value.device)
    if str(device).startswith("cuda"):
        device = sys.modules["torch"].cuda.get_device_name()
    output.write_text(json.dumps([str(device), agreement, *map(str, trains)]))


def check(name: str, backend: str, deadline: float) -> list[str]:
    row, reference = (RESULTS / f"{name}-{backend}.{end}" for end in ("json", "npy"))
    on_cpu = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "2"}
    on_gpu = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Or one process takes most of the card.
    try:
        for result, settings in ((reference, on_cpu), (row, on_gpu)):
            if not result.exists():
                subprocess.run(
                    [sys.executable, __file__, name, "--child", row, reference],
                    env={**os.environ, "KERAS_BACKEND": backend, **settings},
                    timeout=max(deadline - time.monotonic(), 0.1),
                    check=True,
                )
    except subprocess.TimeoutExpired:
        return [name, backend, "Out of time: run it again"]
    except subprocess.CalledProcessError:
        return [name, backend, "Failed"]
    return [name, backend, *json.loads(row.read_text())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=[*BUNDLED, "ddpm_cifar10"])
    parser.add_argument("--backends", nargs="+", default=["jax", "torch"])
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--child", nargs=2, type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return measure(args.presets[0], *args.child)
    RESULTS.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + 60 * args.minutes
    print("| Preset | Backend | Device | Agrees with the CPU | Trains | In bfloat16 |")
    print("|---|---|---|---|---|---|")
    cases = itertools.product(args.presets, args.backends)
    with ThreadPoolExecutor(max(os.cpu_count() // 3, 1)) as pool:
        for row in pool.map(lambda case: check(*case, deadline), cases):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
