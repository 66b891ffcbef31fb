"""Prepares pictures with holes for an encoder."""

from typing import Any

import numpy as np

_SPREAD_PIXELS = 24


def holes_in_cells(missing: np.ndarray, side: int) -> np.ndarray:
    """Which squares of `side` pixels have a part that is `missing`, `(n, rows, columns)`."""
    touched = missing[..., 0]
    for axis in (1, 2):
        touched = np.logical_or.reduceat(touched, np.arange(0, touched.shape[axis], side), axis)
    return touched


def spread_into(missing: np.ndarray, images: np.ndarray, value_range: Any) -> np.ndarray:
    """Continue the known pixels into the hole, as far as the encoder sees.

    The codes around a hole must depend neither on what it hid, nor on an edge that was never there.
    """

    def neighbours(x: np.ndarray) -> np.ndarray:
        x = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        return x[:, :-2, 1:-1] + x[:, 2:, 1:-1] + x[:, 1:-1, :-2] + x[:, 1:-1, 2:]

    values, known = np.where(missing, 0, images).astype(np.float32), (~missing).astype(np.float32)
    for _ in range(_SPREAD_PIXELS):
        counts = neighbours(known)
        values = np.where(known, values, neighbours(values) / np.maximum(counts, 1))
        known = np.maximum(known, counts > 0)
    return np.where(known, values, np.mean(value_range, axis=0))
