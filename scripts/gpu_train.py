"""Train several presets at once on one GPU, for a few minutes. Run it again to resume.

    KERAS_BACKEND=jax python scripts/gpu_train.py [NAME ...] --data FOLDER [--scale 10]

A finished run replaces the preset's weights only if its validation loss is lower. Then score it,
rewrite its card and recipe, and say in the changelog that seeds give new samples.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or each JAX process takes most of the card.
ROOT = Path(__file__).resolve().parent.parent
# Furthest from its goal first. A VQ-VAE's released codebook may not change, so none is here.
PRESETS = ("diffwave_ljspeech", "diffwave_digits", "pixelrnn_multiscale_mnist", "pixelcnn_cifar10")


def replace_if_better(name: str, data: Path) -> None:
    from preset_data import LOADERS

    from kerasgen import zoo

    old, new = ROOT / "zoo" / name, ROOT / "runs" / name / "preset"
    validation = LOADERS[json.loads((old / "recipe.json").read_text())["data"]](data, "validation")

    def loss(folder: Path) -> float:
        model = zoo.load(folder)
        model.compile()
        return model.evaluate(*validation, verbose=0, return_dict=True)["loss"]

    before, after = loss(old), loss(new)
    print(f"{name}: {before:.4f} to {after:.4f}, {'replaced' if after < before else 'kept'}")
    if after < before:
        for file in ("preset.json", "weights.npz"):
            shutil.copy(new / file, old / file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=PRESETS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scale", type=int, default=10, help="times each recipe's steps")
    parser.add_argument("--minutes", type=float, default=8)
    args = parser.parse_args()
    if any(name.startswith("vqvae") for name in args.names):
        parser.error("a released codebook may not change: give a new VQ-VAE a recipe of its own")
    options = [f"--{name}={getattr(args, name)}" for name in ("data", "scale", "minutes")]
    script = [sys.executable, ROOT / "scripts/train_preset.py"]
    runs = {name: subprocess.Popen([*script, name, *options]) for name in args.names}
    for name in [name for name, process in runs.items() if process.wait() == 0]:
        replace_if_better(name, args.data)


if __name__ == "__main__":
    main()
