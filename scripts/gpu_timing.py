"""Time the vocoder beside Vocos, and a DDPM's training step beside diffusers', on a GPU.

    python scripts/gpu_timing.py

All processes compile at once, and are then timed one by one, so the card waits little. The peers
and both DDPMs have random weights, which need no download.
"""

import json
import os
import statistics
import subprocess
import sys
import timeit
from functools import partial

import benchmark_cases as ours
import benchmark_peers as peers
import gpu_check

BATCHES, CALLS = (16, 128), 15
CASES = {
    "Vocos": peers.vocos,
    "diffwave_ljspeech": ours.vocoder,
    "diffusers, training": lambda: peers.ddpm_training(peers.untrained_unet, BATCHES),
    "ddpm_cifar10, training": partial(
        ours.training, partial(gpu_check.load, "ddpm_cifar10"), BATCHES, ours.pictures
    ),
}
PEERS = ("Vocos", "diffusers, training")


def measure(case: str) -> None:
    """In a child process, which waits for its turn after the cold calls."""
    jobs = list(CASES[case]())
    for job in 2 * jobs:
        job.work()
    print("ready", flush=True)
    sys.stdin.read()
    times = {x.size: statistics.median(timeit.repeat(x.work, number=1, repeat=CALLS)) for x in jobs}
    print(json.dumps(times))


def start(case: str, backend: str) -> subprocess.Popen:
    settings = {"KERAS_BACKEND": backend, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, __file__, case], env=os.environ | settings, **pipes)


def main() -> None:
    runs = {
        (case, backend): start(case, backend)
        for case in CASES
        for backend in (["torch"] if case in PEERS else ["jax", "torch"])
    }
    ready = {name: run for name, run in runs.items() if "ready\n" in run.stdout}
    print("| Case | Backend | Warm, ms |\n|---|---|---|")
    for (case, backend), run in ready.items():
        times = json.loads(run.communicate()[0].splitlines()[-1])
        figures = "; ".join(f"{size}: {1000 * seconds:.3g}" for size, seconds in times.items())
        print(f"| {case} | {backend} | {figures} |", flush=True)
    if failed := runs.keys() - ready.keys():
        raise SystemExit(f"Failed: {sorted(failed)}")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
