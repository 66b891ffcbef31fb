"""A solver of the sampling path whose coefficients are fitted to one trained network.

Each state is a weighted sum of the start noise and of all noise estimates so far, with its own
weights for each band of spatial frequency. Much of the path's curvature is linear in those bands,
so it costs no steps, and the first stretch needs no network at all.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen.backend import Tensor, to_numpy
from kerasgen.diffusion.process import estimate_noise
from kerasgen.diffusion.reverse import Solver, SolverState
from kerasgen.diffusion.samplers import Plan

_BAND_EDGES = np.array([0.5, 1.5, 3, 5, 8, 12, 18, 26]) / 32  # As shares of the highest frequency.
_BANDS = 2 * (len(_BAND_EDGES) + 1)  # Brightness and colour have their own.


@dataclasses.dataclass(frozen=True, eq=False)
class FittedSolver(Solver):
    """The steps `t` to visit, and `weights`: `(len(t) + 1 states, len(t) + 1 terms, bands)`."""

    shape: tuple[int, ...]
    t: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FittedSolver":
        t, weights = (np.array(config[name], np.float32) for name in ("t", "weights"))
        return cls(tuple(config["shape"]), t, weights.reshape(len(t) + 1, len(t) + 1, _BANDS))

    def get_config(self) -> dict[str, Any]:
        weights = [float(f"{weight:.6g}") for weight in self.weights.ravel()]
        return {"shape": list(self.shape), "t": self.t.tolist(), "weights": weights}

    def begin(self, start: Tensor) -> SolverState:
        return self._with_term(0.0, ops.zeros((), "int32"), start)

    def advance(self, state: SolverState, step: Plan, estimate: Tensor, *_: Tensor) -> SolverState:
        terms, index = state.memory
        epsilon = estimate_noise("clean", estimate, state.noisy, step.level)
        return self._with_term(terms, index, epsilon)

    def _with_term(self, terms: Tensor, index: Tensor, term: Tensor) -> SolverState:
        slot = ops.equal(ops.arange(len(self.weights), dtype="int32"), index)
        terms = terms + ops.cast(slot, "float32")[:, None, None, None] * _transform(term)[:, None]
        weights = ops.take(ops.take(self.weights, index, axis=0), _bands(self.shape), axis=1)
        noisy = _transform(ops.sum(terms * weights, axis=1), inverse=True)
        return SolverState(noisy, (terms, index + 1))


def fit(
    start: np.ndarray,
    t: Sequence[float],
    targets: Sequence[np.ndarray],
    predict_noise: Callable[[np.ndarray, float], np.ndarray],
) -> FittedSolver:
    """Least squares, a state at a time. `targets` are exact paths at each `t` and at the end."""
    bands, terms = _bands(start.shape[1:]), [to_numpy(_transform(start))]
    weights = np.zeros((len(targets), len(targets), _BANDS), np.float32)
    for i, target in enumerate(targets):
        known, wanted = np.stack(terms, axis=-1), to_numpy(_transform(target))
        for band in np.unique(bands):
            rows = known[:, bands == band].reshape(-1, i + 1).astype(np.float64)
            weights[i, : i + 1, band] = np.linalg.lstsq(rows, wanted[:, bands == band].ravel())[0]
        if i < len(t):
            state = np.einsum("nhwck,khwc->nhwc", known, weights[i, : i + 1][:, bands])
            noisy = to_numpy(_transform(state, inverse=True))
            terms.append(to_numpy(_transform(predict_noise(noisy, t[i]))))
    return FittedSolver(start.shape[1:], np.array(t, np.float32), weights)


def _transform(images: Tensor, inverse: bool = False) -> Tensor:
    """The orthonormal DCT over height, width and channels."""
    for _ in range(3):
        basis = _cosines(images.shape[-1])
        images = ops.transpose(ops.matmul(images, basis if inverse else basis.T), (0, 3, 1, 2))
    return images


@functools.cache
def _cosines(size: int) -> np.ndarray:
    basis = np.cos(np.pi * np.arange(size)[:, None] * (np.arange(size) + 0.5) / size)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)


def _bands(shape: Sequence[int]) -> np.ndarray:
    rows, columns, channels = np.indices(shape)
    rings = np.digitize(np.hypot(rows / shape[0], columns / shape[1]), _BAND_EDGES)
    return (2 * rings + (channels > 0)).astype(np.int32)
