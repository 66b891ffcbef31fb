"""How well an autoencoder does."""

import math
from typing import Any

import numpy as np

from kerasgen.backend import to_numpy


def psnr(real: Any, made: Any, peak: float = 255) -> float:
    """The peak signal-to-noise ratio in decibels, from the mean squared error of all values."""
    real, made = to_numpy(real), to_numpy(made)
    if real.shape != made.shape or not real.size:
        raise ValueError(f"PSNR needs images of one shape, not {real.shape} and {made.shape}.")
    error = np.mean(np.square(made - real.astype(np.float32)), dtype=np.float64)
    return 10 * math.log10(peak**2 / error) if error else math.inf


def codebook_usage(codes: Any, num_codes: int) -> float:
    """The share of the codebook that `codes` use."""
    return len(np.unique(to_numpy(codes))) / num_codes
