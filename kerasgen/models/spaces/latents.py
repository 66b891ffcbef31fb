"""An autoencoder's latents."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from kerasgen.models.spaces.pixels import Pixels

_SPREADS = 2  # In unit scale they then vary about as much as pictures do.


class Latents(Pixels):
    """Their range only sets the scale. Values may lie beyond it, and are not clipped."""

    range_argument, slack = "latent_range", math.inf
    limits = (-math.inf, math.inf)

    def measured(self, batches: Iterable[Any]) -> Self:
        if self.low is not None:
            return self
        values = np.concatenate([self.shaped(batch, self.shape) for batch in batches])
        mean, spread = (f(values, axis=(0, 1, 2), dtype=float) for f in (np.mean, np.std))
        reach = _SPREADS * np.maximum(spread, 1e-6)
        low, high = (tuple(bound.tolist()) for bound in (mean - reach, mean + reach))
        return dataclasses.replace(self, low=low, high=high)
