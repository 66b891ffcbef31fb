"""How far a set of samples lies from the real data, in the eyes of a feature extractor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kerasgen import progress
from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import to_numpy

_BATCH_SIZE = 64
_BLOCK = 1024  # Pairs are held for this many rows at a time.


class Features(NamedTuple):
    """A feature extractor. Its name goes beside each figure, since no two extractors compare."""

    name: str
    extract: Callable[[np.ndarray], Any]  # From a batch of examples to `(batch, ...)`.

    def of(self, examples: np.ndarray) -> np.ndarray:
        starts = range(0, len(examples), _BATCH_SIZE)
        batches = (
            examples[i : i + _BATCH_SIZE] for i in progress.track(starts, self.name, len(starts))
        )
        return np.concatenate([_rows(self.extract(batch)) for batch in batches])

    def distances(self, real: np.ndarray, made: np.ndarray) -> dict[str, float]:
        """The Fréchet and kernel distances, by name."""
        pair = self.of(real), self.of(made)
        return {
            f"Fréchet distance ({self.name})": frechet_distance(*pair),
            f"kernel distance ({self.name})": kernel_distance(*pair),
        }


def frechet_distance(first: Any, second: Any) -> float:
    """The squared distance between Gaussians fitted to two sets of features (Heusel et al. 2017).

    It is biased upwards for small sets, so compare figures at one size only.
    """
    a, b = _pair(first, second)
    gap = np.sum(np.square(a.mean(axis=0) - b.mean(axis=0)))
    # With covariances A'A and B'B, the trace of their product's root is the nuclear norm of AB'.
    a, b = (_covariance_root(x) for x in (a, b))
    shared = np.linalg.norm(a @ b.T, "nuc")
    return max(float(gap + np.sum(a * a) + np.sum(b * b) - 2 * shared), 0.0)


def kernel_distance(first: Any, second: Any) -> float:
    """The unbiased squared MMD with a cubic kernel (Binkowski et al. 2018). It can be below 0."""
    a, b = _pair(first, second)

    def mean_kernel(x: np.ndarray, y: np.ndarray) -> float:
        width, blocks = x.shape[1], range(0, len(x), _BLOCK)
        total = sum(np.sum((x[i : i + _BLOCK] @ y.T / width + 1) ** 3) for i in blocks)
        if x is not y:
            return total / (len(x) * len(y))
        return (total - np.sum((np.sum(x * x, axis=1) / width + 1) ** 3)) / (len(x) * (len(x) - 1))

    return float(mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b))


def nearest_distance(queries: Any, pool: Any = None) -> float:
    """The mean distance from each query to its nearest in `pool`, or to the nearest other query.

    Beside the same figure for real data, a low one shows copying or collapse.
    """
    a = _rows(queries).astype(np.float64)
    others, nearest = a if pool is None else _rows(pool), np.full(len(a), np.inf)
    for start in range(0, len(others), _BLOCK):
        b = others[start : start + _BLOCK].astype(np.float64)
        squares = np.sum(a * a, axis=1)[:, None] - 2 * a @ b.T + np.sum(b * b, axis=1)
        if pool is None:
            np.fill_diagonal(squares[start:], np.inf)
        nearest = np.minimum(nearest, squares.min(axis=1))
    return float(np.sqrt(nearest.clip(0)).mean())


def _covariance_root(x: np.ndarray) -> Any:
    return np.linalg.qr((x - x.mean(axis=0)) / np.sqrt(len(x) - 1), mode="r")


def _rows(values: Any) -> np.ndarray:
    return to_numpy(values).reshape(len(values), -1)


def _pair(first: Any, second: Any) -> tuple[np.ndarray, np.ndarray]:
    if min(len(first), len(second)) < 2:
        raise ValueError("A distance between sets needs at least two examples in each.")
    a, b = (_rows(x).astype(np.float64) for x in (first, second))
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"The sets have {a.shape[1]} and {b.shape[1]} features. Use the same.")
    return a, b


def coarse_spectrogram(sample_rate: int) -> Features:
    """The log mel of a clip, averaged over eight stretches of time."""
    recipe = MelRecipe(sample_rate, hop=128, fft_size=512, bands=16)

    def extract(clips: np.ndarray) -> np.ndarray:
        mels = np.stack([recipe(clip) for clip in clips])
        parts = np.array_split(mels, min(8, mels.shape[1]), axis=1)
        return np.stack([part.mean(axis=1) for part in parts], axis=1) / 4

    return Features("coarse mel", extract)
