"""Train DDPMs on Gaussian data whose conditional law is known, and compare their samples with it.

python scripts/score_conditions.py [--steps 3000]
"""

import argparse
import itertools

import numpy as np

import kerasgen
from kerasgen.callbacks import Budget

CENTRES, SPREADS = np.array([280, 0]), np.array([8, 0.004])
GRIDS = {"image_shape": (8, 8), "signal_shape": (32,)}
EXAMPLES, TRIALS, SAMPLES = 8192, 4, 1024


def conditions(random: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Two features, in units as far apart as the data's."""
    return np.float32([1000, 0] + random.uniform(-1, 1, (count, *shape)) * [50, 0.1])


def true_mean(condition: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """A vector tilts the mean along the first axis. An array sets it for each of its cells."""
    shift = 2 * (condition - [1000, 0]) / [50, 0.1]
    if condition.ndim == 2:
        tilt = np.linspace(-0.5, 1, grid[0]).reshape(-1, *[1] * len(grid)) + np.zeros((*grid, 1))
        return CENTRES + SPREADS * shift.reshape(-1, *[1] * len(grid), 2) * tilt
    for axis, side in enumerate(grid, 1):
        shift = shift.repeat(side // shift.shape[axis], axis)
    return CENTRES + SPREADS * shift


def errors(argument: str, on_grid: bool, steps: int, samples: int = SAMPLES) -> tuple[float, ...]:
    """The RMS and the worst error of a value's mean, in its spreads, and its worst spread."""
    random, grid = np.random.default_rng(0), GRIDS[argument]
    shape = (*(side // 2 for side in grid if on_grid), 2)
    given = conditions(random, EXAMPLES, shape)
    data = true_mean(given, grid) + SPREADS * random.normal(size=(EXAMPLES, *grid, 2))
    network = {"widths": (16, 16), "dropout": 0}
    model = kerasgen.DDPM(
        **{argument: (*grid, 2)}, condition_shape=shape, value_range="auto", **network
    )
    model.compile()
    model.fit(data, condition=given, epochs=10**6, callbacks=[Budget(0.003, steps)], verbose=0)
    means, spreads = [], []
    for seed, condition in enumerate(conditions(random, TRIALS, shape)):
        made = model.sample(samples, condition=condition, seed=seed).astype(float)
        means.append((made.mean(axis=0) - true_mean(condition[None], grid)[0]) / SPREADS)
        spreads.append(made.std(axis=0) / SPREADS)
    return np.sqrt(np.mean(np.square(means))), np.abs(means).max(), np.min(spreads), np.max(spreads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    args = parser.parse_args()
    print("| Data | Condition | Error of the mean, RMS | Worst | Spread |\n|---|---|---|---|---|")
    for argument, on_grid in itertools.product(GRIDS, (False, True)):
        figures = "{:.2f} | {:.2f} | {:.2f} to {:.2f}".format(
            *errors(argument, on_grid, args.steps)
        )
        print(f"| `{argument}` | {'Array' if on_grid else 'Vector'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
