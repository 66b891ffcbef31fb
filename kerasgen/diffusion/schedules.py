"""Noise schedules. Each is a float64 array of variances, beta_t, for steps t = 0 ... T - 1."""

import numpy as np
from numpy.typing import ArrayLike


def linear(steps: int = 1000, first: float = 1e-4, last: float = 0.02) -> np.ndarray:
    """Variances that rise evenly (Ho et al. 2020, section 4)."""
    return np.linspace(first, last, steps)


def cosine(steps: int = 1000) -> np.ndarray:
    """A signal that falls as a cosine (Nichol and Dhariwal 2021, Eq. 17)."""
    angles = (np.arange(steps + 1) / steps + 0.008) / 1.008 * np.pi / 2
    kept = np.cos(angles) ** 2
    return np.minimum(1 - kept[1:] / kept[:-1], 0.999)


def su(steps: int = 1000) -> np.ndarray:
    """Su Jianlin's: step t = 1 ... T keeps sqrt(1 - 0.02 t / T) of the signal."""
    return 0.02 * np.arange(1, steps + 1) / steps


def linear_log_snr(steps: int, first: float, last: float) -> np.ndarray:
    """A log signal-to-noise ratio that falls evenly from `first` to `last`."""
    return _variances_for(np.linspace(first, last, steps))


def straight(steps: int = 1000, centre: float = 0.7) -> np.ndarray:
    """The levels of flow matching's path (1 - s) x_0 + s epsilon, scaled to unit variance.

    Most steps lie at the noisy end, where shapes form: the logit of s has its median at
    `centre`. A DDIM step between two levels is that path's Euler step.
    """
    share = (np.arange(steps) + 0.5) / steps
    return _variances_for(-2 * (centre + 0.65 * np.log(share / (1 - share))))


def _variances_for(log_snrs: np.ndarray) -> np.ndarray:
    kept = 1 / (1 + np.exp(-log_snrs))
    return 1 - kept / np.append(1, kept[:-1])


NAMED = {"linear": linear, "cosine": cosine, "su": su, "straight": straight}


def alpha_bars(betas: ArrayLike) -> np.ndarray:
    """The share of the signal's variance that is left after each step."""
    variances = np.asarray(betas, np.float64)
    if variances.ndim != 1 or not variances.size or not np.all((variances > 0) & (variances < 1)):
        raise ValueError(f"A schedule must be a list of variances between 0 and 1, not {betas!r}.")
    return np.cumprod(1 - variances)


def log_snr(alpha_bar: np.ndarray) -> np.ndarray:
    """The log of the signal's variance over the noise's."""
    return np.log(alpha_bar) - np.log1p(-alpha_bar)


def matching_steps(training_betas: ArrayLike, betas: ArrayLike) -> np.ndarray:
    """The fractional training steps with the noise levels of another schedule.

    Interpolates in sqrt(alpha-bar): Kong et al. 2021, Eq. 14.
    """
    trained, wanted = alpha_bars(training_betas), alpha_bars(betas)
    if wanted[-1] < trained[-1] * (1 - 1e-6):
        raise ValueError(
            f"This schedule ends with {wanted[-1]:.3g} of the signal's variance, but the model "
            f"was trained down to {trained[-1]:.3g} only. Use fewer or smaller variances."
        )
    return np.interp(-np.sqrt(wanted), -np.sqrt(trained), np.arange(len(trained)))
