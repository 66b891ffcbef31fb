"""Samplers. Each turns the noise levels to visit into a plan: a table of step coefficients.

Every sampler here moves by the same linear rule, `advance`, so one compiled loop runs them all.
The coefficients are worked out once, in float64.
"""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from kerasgen.backend import Tensor
from kerasgen.checks import require_choice, require_integer, require_number
from kerasgen.diffusion import schedules
from kerasgen.diffusion.process import Level

SAMPLERS = ("dpm++", "ddim", "ddpm")
SPACINGS = ("trailing", "leading", "linspace", "quadratic")
_MOST_REPEATS = 1000


class Plan(NamedTuple):
    """A sampler's coefficients: one float32 entry per step, noisiest first."""

    t: Tensor  # The training step that the network is told, which may be fractional.
    signal: Tensor
    noise: Tensor
    # The weights of what `advance` sums.
    noisy: Tensor
    estimate: Tensor
    fresh_noise: Tensor
    previous_estimate: Tensor
    excess: Tensor

    def at(self, step: int | Tensor) -> "Plan":
        """The entries of one step."""
        on_host = isinstance(step, int | np.integer) and isinstance(self.t, np.ndarray)
        return Plan(*(column[step] if on_host else ops.take(column, step) for column in self))

    @property
    def level(self) -> Level:
        return Level(self.signal, self.noise)

    @property
    def adds_noise(self) -> bool:
        return bool(np.any(self.fresh_noise))


# A name in `SAMPLERS`, or a function from the steps to visit and their alpha-bars to a plan.
Sampler = str | Callable[[np.ndarray, np.ndarray], Plan]


def advance(
    step: Plan,
    noisy: Tensor,
    estimate: Tensor,
    fresh_noise: Tensor,
    previous_estimate: Tensor = 0,
    excess: Tensor = 0,
) -> Tensor:
    """Take one step from `noisy`.

    `estimate` and `previous_estimate` are this step's and the last step's x_0, and `excess` is
    what clipping took off this one. `fresh_noise` has unit variance.
    """
    return (
        step.noisy * noisy
        + step.estimate * estimate
        + step.fresh_noise * fresh_noise
        + step.previous_estimate * previous_estimate
        + step.excess * excess
    )


def visited_steps(total: int, count: int, spacing: str) -> np.ndarray:
    """`count` of the steps 0 ... `total` - 1, strictly falling.

    "trailing" spreads them evenly down from the last, "leading" up from the first, and "linspace"
    from end to end. "quadratic" crowds them towards the clean end, where the path curves most.
    """
    require_integer("steps", count, 1, total)
    require_choice("spacing", spacing, SPACINGS)
    rank = np.arange(count, 0, -1)
    if spacing == "trailing":
        return np.round(rank * total / count).astype(int) - 1
    if spacing == "linspace":
        return np.linspace(total - 1, 0, count).round().astype(int)
    if spacing == "leading":
        return (rank - 1) * (total // count)
    return rank - 1 + np.round((total - count) * (rank / count) ** 2).astype(int)


def ddim(t: np.ndarray, alpha_bar: np.ndarray, eta: float = 0.0) -> Plan:
    """DDIM (Song et al. 2021, Eq. 12 and 16). `eta` runs from deterministic, 0, to ancestral, 1.

    `t` holds the steps to visit, noisiest first, and `alpha_bar` their levels.
    """
    following = np.append(alpha_bar[1:], 1)
    variance = eta**2 * (1 - following) / (1 - alpha_bar) * (1 - alpha_bar / following)
    signal = np.sqrt(alpha_bar)
    noisy = np.sqrt(np.maximum(1 - following - variance, 0) / (1 - alpha_bar))
    plan = Plan(
        t=t,
        signal=signal,
        noise=np.sqrt(1 - alpha_bar),
        noisy=noisy,
        estimate=np.sqrt(following) - noisy * signal,
        fresh_noise=np.sqrt(variance),
        previous_estimate=np.zeros_like(signal),
        excess=-noisy * signal,  # The direction to x_t comes from the unclipped estimate.
    )
    return Plan(*(np.asarray(column, np.float32) for column in plan))


def dpm_solver(t: np.ndarray, alpha_bar: np.ndarray) -> Plan:
    """DPM-Solver++(2M) (Lu et al. 2022, Algorithm 2): DDIM on an extrapolated estimate."""
    plan = ddim(t, alpha_bar)
    gaps = np.diff(schedules.log_snr(alpha_bar))
    slope = np.zeros(len(t), np.float32)  # The first step has no history; the last, no finite gap.
    slope[1:-1] = gaps[1:] / gaps[:-1] / 2
    return plan._replace(
        estimate=plan.estimate * (1 + slope),
        previous_estimate=-plan.estimate * slope,
        excess=np.zeros_like(slope),
    )


def ancestral(t: np.ndarray, alpha_bar: np.ndarray, variance: str = "small") -> Plan:
    """Ho et al. 2020, Algorithm 2, with the posterior's variance ("small") or beta ("large")."""
    plan = ddim(t, alpha_bar, eta=1.0)._replace(excess=np.zeros(len(t), np.float32))
    if variance == "small":
        return plan
    betas = np.append(1 - alpha_bar[:-1] / alpha_bar[1:], 0)
    return plan._replace(fresh_noise=np.sqrt(betas).astype(np.float32))


def name_of(sampler: Sampler) -> str:
    """What a config calls a sampler. Your own must be registered with Keras to be found again."""
    name = sampler if isinstance(sampler, str) else keras.saving.get_registered_name(sampler)
    if not keras.saving.get_registered_object(name):
        require_choice("sampler", name, SAMPLERS)
    return name


def named(
    sampler: Sampler,
    t: np.ndarray,
    alpha_bar: np.ndarray,
    variance: str = "small",
    eta: float | None = None,
) -> Plan:
    """The plan of one of `SAMPLERS`, or of a user's function."""
    if eta is not None and sampler != "ddim":
        raise ValueError('Only `sampler="ddim"` has an `eta`. Drop one of the two.')
    if sampler == "ddim":
        return ddim(t, alpha_bar, require_number("eta", eta or 0, 0, 1))
    if sampler == "ddpm":
        return ancestral(t, alpha_bar, variance)
    if isinstance(sampler, str):
        sampler = keras.saving.get_registered_object(name_of(sampler)) or dpm_solver
    return Plan(*(np.asarray(column, np.float32) for column in sampler(t, alpha_bar)))


def short_schedule(training_betas: ArrayLike, betas: ArrayLike) -> Plan:
    """Ancestral sampling with other variances than in training (Kong et al. 2021, Algorithm 3)."""
    t = schedules.matching_steps(training_betas, betas)
    return ancestral(t[::-1], schedules.alpha_bars(betas)[::-1])


def with_repeats(plan: Plan, alpha_bar: np.ndarray, repeats: int) -> Plan:
    """Visit each level `repeats` times, as RePaint does (Lugmayr et al. 2022).

    Each extra visit is an ancestral step and the forward step that undoes it, in one row.
    """
    down = ancestral(plan.t, alpha_bar)
    kept = alpha_bar / np.append(alpha_bar[1:], 1)
    back = down._replace(
        noisy=down.noisy * np.sqrt(kept),
        estimate=down.estimate * np.sqrt(kept),
        fresh_noise=np.sqrt(kept * down.fresh_noise**2 + 1 - kept),
    )
    extra = require_integer("repeats", repeats, 1, _MOST_REPEATS) - 1
    visits = np.stack([*[back] * extra, plan], axis=-1)
    return Plan(*visits.reshape(len(plan), -1).astype(np.float32))
