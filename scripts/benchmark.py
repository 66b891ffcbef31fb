"""Time kerasgen beside its peers, in float32, and print Markdown tables.

    python scripts/benchmark.py [CASE ...] [--runners tensorflow jax onnx ...]

Each runner of each case has a process of its own. Run nothing else at the same time.
"""

import argparse
import functools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from benchmark_cases import CASES

BACKENDS = ("tensorflow", "jax", "torch")
RUNNERS = (*BACKENDS, "export", "onnx", "litert", "browser", "command")


def _needs_more(warm: list[float]) -> bool:
    """Up to 25 warm calls in 1.5 s, but three if they fit in about 15 s."""
    return sum(warm) < (10 if len(warm) < 3 else 1.5) and len(warm) < 25


def measure(case: str, side: str) -> None:
    """In the child process: print the figures of each of a case's sizes."""
    if side in ("ours", "textbook") and os.environ["KERAS_BACKEND"] != "tensorflow":
        sys.modules["tensorflow"] = None  # Keras would import it, and swell the peak.
    if side != "command":
        __import__("torch" if side in ("peer", "hifigan") else "kerasgen")
    start = time.perf_counter()
    for job in CASES[case][side]():
        load, times = time.perf_counter() - start, []
        while _needs_more(times[1:]) and not (job.warm_already and times):
            start = time.perf_counter()
            job.work()
            times += [time.perf_counter() - start] * (2 if job.warm_already else 1)
        who = resource.RUSAGE_CHILDREN if side == "command" else resource.RUSAGE_SELF
        warm, peak = job.repeats * statistics.median(times[1:]), resource.getrusage(who).ru_maxrss
        print(json.dumps([job.size, load, times[0], warm, peak / 1e6]), flush=True)
        start = time.perf_counter()


@functools.cache
def run(case: str, side: str, backend: str) -> list[list]:
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that cold means cold.
        process = subprocess.run(
            [sys.executable, __file__, case, "--side", side],
            env={**os.environ, "KERAS_BACKEND": backend, "KERASGEN_CACHE": cache},
            capture_output=True,
            text=True,
        )
    if process.returncode:
        raise SystemExit(process.stderr)
    return [json.loads(line) for line in process.stdout.splitlines() if line.startswith("[")]


def report(case: str, runners: list[str]) -> None:
    sides, peer, rows = CASES[case], {}, []
    runs = (
        [(sides.get("peer of", case), "peer", "torch", "peer")]
        if {"peer", "peer of"} & set(sides)
        else []
    )
    if "hifigan" in sides:
        runs.append((case, "hifigan", "torch", "HiFi-GAN V2"))
    for backend in filter(BACKENDS.__contains__, runners):
        if "textbook" in sides:
            runs.append((case, "textbook", backend, f"textbook, {backend}"))
        if "ours" in sides:
            runs.append((case, "ours", backend, backend))
    # After the default backend's own peer, if there is one for each.
    extras = [(case, side, "tensorflow", side) for side in runners if side in sides]
    place = next((i + 1 for i, entry in enumerate(runs) if entry[3] == "tensorflow"), len(runs))
    for owner, side, backend, label in [*runs[:place], *extras, *runs[place:]]:
        for size, load, cold, warm, peak in run(owner, side, backend):
            if side in ("peer", "textbook"):
                peer[size] = warm
            ratio = f"{peer[size] / warm:.1f}" if size in peer and side != "command" else ""
            rows.append(
                (size, label, f"{load:.1f}", f"{cold:.2f}", f"{warm:.3g}", f"{peak:.1f}", ratio)
            )
    print(f"\n### {case}\n")
    print("| Size | Run by | Load, s | Cold, s | Warm, s | Peak, GB | Times the peer's speed |")
    print("|---|---|---|---|---|---|---|")
    sizes = [row[0] for row in rows]
    for row in sorted(rows, key=lambda row: sizes.index(row[0])):
        print("| " + " | ".join(row) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--runners", nargs="+", default=RUNNERS, choices=RUNNERS)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        return measure(args.cases[0], args.side)
    for case in args.cases or CASES:
        report(case, args.runners)


if __name__ == "__main__":
    main()
