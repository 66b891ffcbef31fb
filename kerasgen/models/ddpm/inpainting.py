"""Fills the holes in images or signals of any size."""

from typing import Any

import numpy as np

from kerasgen import noise
from kerasgen.models.ddpm import tiling
from kerasgen.models.denoiser import SamplingLoop

_SEED_STRIDE = 0x9E3779B1  # Between the seeds of tiles.


def inpainted(loop: SamplingLoop, data: Any, mask: Any, seed: int | None, given: Any) -> np.ndarray:
    model = loop.denoiser.model
    space, condition, seed = model.space, model.condition, int(noise.resolve_seed(seed))
    values, is_one = space.batch_of_any_size(data)
    if condition.has_arrays and len(condition.space.shape) > 1:  # A grid fixes the data's size.
        space.shaped(values, space.shape)
    missing = np.isnan(values)
    if mask is not None:
        mask = np.asarray(mask)[None] if is_one else mask
        missing = missing | space.checked_mask(mask, values.shape, per_channel=True)
    elif not missing.any():
        raise ValueError("Nothing is missing. Pass a `mask`, or mark missing values with NaN.")
    space.require_in_range(values, where=~missing)
    values = np.where(missing, space.from_unit(np.zeros(1, np.float32)), values)
    given = condition.or_unlabelled(given, len(values))

    def fill(number: int, tiles: np.ndarray, holes: np.ndarray) -> np.ndarray:
        tile_seed = (seed + number * _SEED_STRIDE) % 2**32
        return np.where(
            holes, loop.results(len(tiles), tile_seed, given, None, tiles, holes), tiles
        )

    made = space.finished(tiling.filled(values, missing, space.shape[:-1], fill))
    made = space.with_known(values, missing, made)
    return made.reshape(np.shape(data)) if is_one else made
