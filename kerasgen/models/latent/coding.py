"""Pictures of any size to latents and back, for models whose network is an autoencoder."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import progress
from kerasgen.backend import Tensor, to_numpy
from kerasgen.images import MOST_PIXELS
from kerasgen.models.base import GenerativeModel
from kerasgen.models.ddpm.tiling import windows

_TILE_PIXELS = 768  # A side. A larger picture goes through the network tile by tile.
_BATCH_PIXELS = 2**18


class HasLatents(GenerativeModel):
    """Its network has `encode`, `decode`, `quantized`, and the `reach` of both, in latents."""

    downsampling: int
    latent_channels: int

    def grid_for(self, size: Sequence[int]) -> tuple[int, ...]:
        """The height and width of the latents of pictures of this `size`."""
        return tuple(-(-side // self.downsampling) for side in size[:2])

    def latents(self, images: Any) -> np.ndarray:
        """The encoder's float32 output, `(n, h, w, features)`, for pictures of any size."""
        return self.encoded(images, lambda latents: latents)

    def from_latents(self, latents: Any, size: Sequence[int] | None = None) -> np.ndarray:
        """The pictures that `latents` stand for. A model with codes quantises them first.

        `size` crops them. By default latents of the model's own size give its `image_shape`, and
        others `downsampling` pixels each.
        """
        latents = to_numpy(latents)
        is_shaped = latents.ndim == 4 and latents.shape[3] == self.latent_channels
        if not (is_shaped and latents.dtype.kind == "f" and np.isfinite(latents).all()):
            raise ValueError(
                f"The latents are {latents.dtype} of shape {latents.shape}. Expected, as from "
                f"`latents`, finite floats of shape (n, height, width, {self.latent_channels})."
            )
        return self.decoded_grids(latents, self.unit_images_of, size)

    def reconstruct(self, images: Any) -> np.ndarray:
        """`decode(encode(images))`, at the size of `images`."""
        images = self.space.checked_at_any_size(images)
        return self.from_latents(self.latents(images), images.shape[1:3])

    def latents_of(self, images: Tensor) -> Tensor:
        def encode(images: Tensor) -> Tensor:
            space = dataclasses.replace(self.space, shape=tuple(images.shape[1:]))
            return ops.cast(self.network.encode(space.to_unit(images)), "float32")

        return self.generation_function("latents", encode)(images)

    def unit_images_of(self, latents: Tensor) -> Tensor:
        def decode(latents: Tensor) -> Tensor:
            return self.network.decode(self.network.quantized(latents))

        return self.generation_function("from latents", decode)(latents)

    def cropped(self, images: Tensor) -> Tensor:
        """The decoder's pictures, without what padded the model's own size."""
        return images[:, : self.image_shape[0], : self.image_shape[1]]

    def encoded(self, images: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`finish` of the latents of a few pictures at a time."""
        images = self.space.checked_at_any_size(images)
        grid, step = self.grid_for(_checked_size(images.shape[1:3])), self.downsampling
        grey = np.float32(np.mean(self.value_range, axis=0))

        def encode(rows: slice, at: Sequence[slice]) -> np.ndarray:
            part = images[rows, *_scaled(at, step)]
            sides = (step * (each.stop - each.start) for each in at)
            whole = np.full((len(part), *sides, part.shape[3]), grey, np.float32)
            whole[:, : part.shape[1], : part.shape[2]] = part
            return self.in_batches(lambda _, x: self.latents_of(x), len(part), 0, whole)

        return self._in_tiles(len(images), grid, 1, encode, finish)

    def decoded_grids(
        self, grids: np.ndarray, decode: Callable[[Tensor], Tensor], size: Sequence[int] | None
    ) -> np.ndarray:
        """Results from codes or latents, of which `decode` makes pictures in unit scale."""
        grid, step = grids.shape[1:3], self.downsampling
        if size is None:
            is_own = grid == self.grid_for(self.image_shape)
            size = self.image_shape if is_own else [step * side for side in grid]
        height, width = _checked_size(size[:2])
        if self.grid_for(size) != grid:
            raise ValueError(f"A grid of {grid} is not that of pictures of {tuple(size)}.")

        def run(rows: slice, at: Sequence[slice]) -> np.ndarray:
            part = grids[rows, *at]
            return self.in_batches(lambda _, x: decode(x), len(part), 0, part)

        def finish(unit: np.ndarray) -> np.ndarray:
            return self.space.results(unit[:, :height, :width])

        return self._in_tiles(len(grids), grid, step, run, finish)

    def _in_tiles(
        self,
        count: int,
        grid: Sequence[int],
        scale: int,
        run: Callable[[slice, Sequence[slice]], np.ndarray],
        finish: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """`run(rows, window of the grid)` gives `scale` results a side for each place.

        What lies within the network's reach of a cut is dropped, so convolutions give exactly
        what they would on the whole. A crossfade beyond that hides the drift of normalisations.
        """
        reach = self.network.reach
        side = max(_TILE_PIXELS // self.downsampling, 6 * reach)
        tile = [min(whole, side) for whole in grid]
        places = list(windows(grid, tile, overlap=3 * reach / side))
        fitting = _BATCH_PIXELS // (math.prod(tile) * self.downsampling**2)
        at_once = max([1, *(size for size in self.batch_sizes if size <= fitting)])

        def blended(rows: slice) -> np.ndarray:
            total, weight = None, np.zeros((grid[0] * scale, grid[1] * scale, 1), np.float32)
            for at in progress.track(places, "Tiles", len(places)):
                made, where = run(rows, at), _scaled(at, scale)
                if total is None:
                    total = np.zeros((len(made), *weight.shape[:2], made.shape[3]), np.float32)
                ramps = (_ramp(where[axis], weight.shape[axis], reach * scale) for axis in (0, 1))
                fade = np.outer(*ramps)[..., None]
                total[:, *where] += fade * made
                weight[where] += fade
            return np.divide(total, weight, out=total)  # type: ignore[arg-type]

        join = blended if len(places) > 1 else lambda rows: run(rows, places[0])
        starts = range(0, max(count, 1), at_once)
        tracked = progress.track(starts, "Working", len(starts))
        return np.concatenate([finish(join(slice(first, first + at_once))) for first in tracked])


def _scaled(window: Sequence[slice], scale: int) -> tuple[slice, ...]:
    return tuple(slice(each.start * scale, each.stop * scale) for each in window)


def _ramp(part: slice, whole: int, margin: int) -> np.ndarray:
    """Weights that are 0 within `margin` of a cut, and rise to 1 over as much again."""
    rising = np.clip(np.arange(1, part.stop - part.start + 1, dtype="f4") / margin - 1, 0, 1)
    flat = np.ones_like(rising)
    return np.minimum(rising if part.start else flat, rising[::-1] if part.stop < whole else flat)


def _checked_size(size: Sequence[int]) -> Sequence[int]:
    if not 0 < math.prod(size) <= MOST_PIXELS:
        raise ValueError(f"Pictures of {tuple(size)} are empty or over {MOST_PIXELS:,} pixels.")
    return size
