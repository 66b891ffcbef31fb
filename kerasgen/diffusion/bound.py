"""The terms of the variational bound on an image's code length (Ho et al. 2020, Eq. 5 and 13).

Each is in nats per value, averaged over each image of a batch, for data in [-1, 1].
"""

import itertools
import math

import numpy as np

from kerasgen.checks import require_integer
from kerasgen.diffusion import samplers, schedules


def terms_to_sum(
    total: int, count: int | None, random: np.random.Generator
) -> list[tuple[int, int]]:
    """Steps and their weights: step 0, and one at random from each of `count - 1` ranges."""
    count = total if count is None else require_integer("steps", count, 2, total)
    ends = samplers.visited_steps(total - 1, count - 1, "quadratic")[::-1] + 2
    ranges = itertools.pairwise([0, 1, *ends.tolist()])
    return [(int(random.integers(start, end)), end - start) for start, end in ranges]


def prior_term(betas: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """L_T: how far the noisiest level is from a unit Gaussian."""
    kept = schedules.alpha_bars(betas)[-1]
    return _mean((kept * clean**2 - kept - math.log1p(-kept)) / 2)


def step_term(
    betas: np.ndarray, t: int, variance: str, clean: np.ndarray, estimate: np.ndarray
) -> np.ndarray:
    """The cost of the reverse step from `t`, given the model's `estimate` of the `clean` image."""
    kept = schedules.alpha_bars(betas)
    step = max(t, 1)  # The decoder borrows the next step's variance, since its own is zero.
    posterior = betas[step] * (1 - kept[step - 1]) / (1 - kept[step])
    used = posterior if variance == "small" else betas[t]
    error = clean.astype(np.float64) - estimate
    if t == 0:
        return _mean(_pixel_cost(clean, error, math.sqrt(used)))
    shift = betas[t] * math.sqrt(kept[t - 1]) / (1 - kept[t]) * error
    return _mean((math.log(used / posterior) + (posterior + shift**2) / used - 1) / 2)


def _pixel_cost(clean: np.ndarray, error: np.ndarray, deviation: float) -> np.ndarray:
    """Minus the log of a Gaussian's mass on one of 256 bins, the outer two of which are endless."""
    from scipy.special import erfc

    lower = np.where(clean < -0.999, -np.inf, error - 1 / 255)
    upper = np.where(clean > 0.999, np.inf, error + 1 / 255)
    # Mirror into the upper tail, where erfc keeps its precision.
    near, far = np.where(error < 0, (-upper, -lower), (lower, upper)) / (deviation * math.sqrt(2))
    return -np.log(np.maximum((erfc(near) - erfc(far)) / 2, 1e-300))


def _mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=tuple(range(1, values.ndim)))
