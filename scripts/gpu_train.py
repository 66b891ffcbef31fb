"""Train several presets at once on one GPU, within a few minutes.

    KERAS_BACKEND=jax python scripts/gpu_train.py NAME ... --data FOLDER [--within 8]

Each logs to runs/NAME/log.txt. Score runs/NAME/preset with `--split validation`, and replace the
preset only if it is better.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def start(name: str, options: list[str]) -> subprocess.Popen:
    run = ROOT / "runs" / name
    run.mkdir(parents=True, exist_ok=True)
    with (run / "log.txt").open("a") as log:
        return subprocess.Popen(
            [sys.executable, "-u", ROOT / "scripts/train_preset.py", name, *options],
            env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # To share the card.
            stdout=log,
            stderr=log,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--within", type=float, default=8, help="minutes")
    args = parser.parse_args()
    options = [f"--data={args.data}", f"--within={args.within}"]
    runs = {name: start(name, options) for name in args.names}
    if failed := [name for name, process in runs.items() if process.wait()]:
        raise SystemExit(f"See the logs of {', '.join(failed)}.")


if __name__ == "__main__":
    main()
