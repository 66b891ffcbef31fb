"""Time kerasgen beside its peers, in float32, and print a Markdown table.

    python scripts/benchmark.py [CASE ...] [--backends tensorflow jax torch]

Each row runs in a process of its own. Cold is the first call, with any compilation; warm is the
median of the next ones; memory is the process's peak. Run nothing else at the same time.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time

WARM_SECONDS = 1.5
MOST_WARM_CALLS = 7


def measure(case: str, side: str) -> None:
    """In the child process: print the figures of each of a case's sizes."""
    from benchmark_cases import CASES

    for size, work, repeats in CASES[case][side]():
        times: list[float] = []
        while len(times) < 2 or (sum(times[1:]) < WARM_SECONDS and len(times) <= MOST_WARM_CALLS):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        usage = (
            resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        memory = max(each.ru_maxrss for each in usage) / 1e6
        print(
            json.dumps([size, times[0], repeats * statistics.median(times[1:]), memory]), flush=True
        )


def run(case: str, side: str, backend: str) -> list[list]:
    process = subprocess.run(
        [sys.executable, __file__, case, "--side", side],
        env={**os.environ, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise SystemExit(process.stderr)
    return [json.loads(line) for line in process.stdout.splitlines() if line.startswith("[")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--backends", nargs="+", default=["tensorflow", "jax", "torch"])
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        return measure(args.cases[0], args.side)
    from benchmark_cases import CASES

    print("| Case | Size | Run by | Cold, s | Warm, s | Peak, GB | Times the peer's speed |")
    print("|---|---|---|---|---|---|---|")
    for case in args.cases or CASES:
        sides, peer = CASES[case], {}
        runs = [("peer", "torch", "peer")] if "peer" in sides else []
        for backend in args.backends:
            if "textbook" in sides:
                runs.append(("textbook", backend, f"textbook, {backend}"))
            runs.append(("ours", backend, backend))
        runs += [(side, "tensorflow", side) for side in ("export", "command") if side in sides]
        for side, backend, label in runs:
            for size, cold, warm, memory in run(case, side, backend):
                if side in ("peer", "textbook"):
                    peer[size] = warm
                ratio = f"{peer[size] / warm:.1f}" if size in peer else ""
                row = (case, size, label, f"{cold:.2f}", f"{warm:.3g}", f"{memory:.1f}", ratio)
                print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
