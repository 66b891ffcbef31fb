"""Runs a model of one size over data of any size."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import optree

from kerasgen import progress

Window = tuple[slice, ...]
_TILES_AT_ONCE = 64


def windows(size: Sequence[int], tile: Sequence[int], overlap: float = 0) -> Iterator[Window]:
    """Evenly spread tiles that cover `size`, and share at least `overlap` of their sides."""
    axes = []
    for whole, part in zip(size, tile, strict=True):
        count = math.ceil((whole - part) / max(round(part * (1 - overlap)), 1)) + 1
        starts = np.linspace(0, whole - part, count).round().astype(int)
        axes.append([slice(start, start + part) for start in starts])
    return itertools.product(*axes)


def some_windows(x: Any, y: Any, tile: Sequence[int], count: int) -> tuple[np.ndarray, Any]:
    """Up to `count` tiles from examples of any sizes, and the `y` of each."""
    fitting = [i for i, each in enumerate(x) if np.all(np.less_equal(tile, each.shape[:-1]))]
    places = [(i, at) for i in fitting for at in windows(x[i].shape[:-1], tile)]
    if not places:
        raise ValueError(f"No example is as large as the model's {tile}, so none can be scored.")
    chosen = [places[i] for i in np.random.RandomState(0).permutation(len(places))[:count]]
    rows = [i for i, _ in chosen]
    return np.stack([x[i][at] for i, at in chosen]), optree.tree_map(lambda a: a[rows], y)


def enlarged(
    small: np.ndarray,
    tile: tuple[int, ...],
    factor: int,
    seed: Sequence[int],
    enlarge: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """One picture from `enlarge(small tiles, their start noise)`, as floats.

    Overlapping tiles start from the same noise, so they draw nearly the same detail, and a
    crossfade between them leaves no seam.
    """
    height, width, channels = small.shape
    lack = [(0, max(part - whole, 0)) for whole, part in zip(small.shape, tile, strict=True)]
    small = np.pad(small, lack, "symmetric")
    shape = (small.shape[0] * factor, small.shape[1] * factor, channels)
    start = np.random.RandomState(seed).standard_normal(shape).astype(np.float32)
    total, weight = np.zeros(shape, np.float32), np.zeros((*shape[:2], 1), np.float32)
    ramps = [np.hanning(side * factor + 2)[1:-1] for side in tile[:2]]
    fade = np.outer(*ramps).astype(np.float32)[..., None]
    places = list(windows(small.shape[:2], tile[:2], overlap=0.25))
    groups = range(0, len(places), _TILES_AT_ONCE)
    for first in progress.track(groups, "Upsampling", len(groups)):
        group = places[first : first + _TILES_AT_ONCE]
        large = [tuple(slice(s.start * factor, s.stop * factor) for s in at) for at in group]
        made = enlarge(np.stack([small[at] for at in group]), np.stack([start[at] for at in large]))
        for at, values in zip(large, made, strict=True):
            total[at] += fade * values
            weight[at] += fade
    return (total / weight)[: height * factor, : width * factor]


def filled(
    values: np.ndarray,
    missing: np.ndarray,
    tile: tuple[int, ...],
    fill: Callable[[int, np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """A batch with its holes filled by `fill(tile number, tiles, their masks)`.

    Each tile is centred on the first hole that is left, and takes earlier tiles' work as known.
    Holes in its last quarter wait for a tile that sees their far side.
    """
    size = values.shape[1:-1]
    lack = [(0, 0), *((0, max(b - a, 0)) for a, b in zip(size, tile, strict=True)), (0, 0)]
    values = np.pad(values, lack, "edge")
    missing = np.pad(missing, lack, constant_values=True)
    left: Any = missing.any(axis=(0, -1))
    for number in itertools.count():
        first = np.unravel_index(int(left.argmax()), left.shape)
        if not left[first]:
            break
        near = left[tuple(slice(a, a + side) for a, side in zip(first, tile, strict=True))]
        window, inner = [], []
        for axis, (place, side, whole) in enumerate(zip(first, tile, left.shape, strict=True)):
            is_hole: Any = near.swapaxes(0, axis).reshape(near.shape[axis], -1).any(axis=1)
            extent = int(np.argmin([*is_hole, False]))
            start = int(np.clip(place - max((side - extent) // 2, side // 4), 0, whole - side))
            window.append(slice(start, start + side))
            inner.append(
                slice(None if start + side == whole else max(side * 3 // 4, place - start + 1))
            )
        at, kept = (slice(None), *window), (slice(None), *inner)
        values[at][kept] = fill(number, values[at], missing[at])[kept]
        missing[at][kept] = left[tuple(window)][tuple(inner)] = False
    return values[(slice(None), *map(slice, size))]


def centre(picture: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The middle of a picture, mirrored up to `shape` if it is smaller."""
    picture = np.atleast_3d(picture)
    top, left = (
        max(whole - part, 0) // 2 for whole, part in zip(picture.shape[:2], shape, strict=False)
    )
    piece = picture[top : top + shape[0], left : left + shape[1]]
    return np.pad(piece, [(0, b - a) for a, b in zip(piece.shape, shape, strict=True)], "symmetric")
