"""A solver of the sampling path whose coefficients are fitted to one trained network.

Each state is a weighted sum of the start noise and of all noise estimates so far, with its own
weights for each band of spatial frequency. Much of the path's curvature is linear in those bands,
so it costs no steps, and the first stretch needs no network at all. The lowest frequencies also get
an offset, because a network drifts in brightness and colour whatever the noise.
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
_OFFSET_SIDE = 8  # Frequencies along each axis.
_ROUNDING = 1e-5  # Terms that differ by a smaller share count as one, or weights would explode.


@dataclasses.dataclass(frozen=True, eq=False)
class FittedSolver(Solver):
    """The steps `t` to visit, and the coefficients of each of the `len(t) + 1` states."""

    shape: tuple[int, ...]
    t: np.ndarray
    weights: np.ndarray  # (states, terms, bands)
    offsets: np.ndarray  # (states, height, width, channels), as frequencies.

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FittedSolver":
        t, weights = (np.array(config[name], np.float32) for name in ("t", "weights"))
        shape, states = tuple(config["shape"]), len(t) + 1
        offsets = np.zeros((states, *shape), np.float32)
        stored = config.get("offsets", [0] * states)
        offsets[:, _has_offset(shape)] = np.reshape(stored, (states, -1))
        return cls(shape, t, weights.reshape(states, states, _BANDS), offsets)

    def get_config(self) -> dict[str, Any]:
        arrays = {"weights": self.weights, "offsets": self.offsets[:, _has_offset(self.shape)]}
        lists = {name: [float(f"{x:.6g}") for x in array.ravel()] for name, array in arrays.items()}
        return {"shape": list(self.shape), "t": self.t.tolist(), **lists}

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
        state = ops.sum(terms * weights, axis=1) + ops.take(self.offsets, index, axis=0)
        return SolverState(_transform(state, inverse=True), (terms, index + 1))


def fit(
    start: np.ndarray,
    t: Sequence[float],
    targets: Sequence[np.ndarray],
    predict_noise: Callable[[np.ndarray, float], np.ndarray],
) -> FittedSolver:
    """Least squares, a state at a time. `targets` are exact paths at each `t` and at the end."""
    bands, terms = _bands(start.shape[1:]), [to_numpy(_transform(start))]
    weights = np.zeros((len(targets), len(targets), _BANDS), np.float32)
    offsets = np.zeros((len(targets), *bands.shape), np.float32)
    has_offset = _has_offset(bands.shape)
    for i, target in enumerate(targets):
        known, wanted = np.stack(terms, axis=-1), to_numpy(_transform(target))
        inputs = known - known.mean(axis=0) * has_offset[..., None]
        for band in np.unique(bands):
            rows = inputs[:, bands == band].reshape(-1, i + 1).astype(np.float64)
            values = wanted[:, bands == band].ravel()
            weights[i, : i + 1, band] = np.linalg.lstsq(rows, values, _ROUNDING)[0]
        state = np.einsum("nhwck,khwc->nhwc", known, weights[i, : i + 1][:, bands])
        offsets[i] = (wanted - state).mean(axis=0) * has_offset
        if i < len(t):
            noisy = to_numpy(_transform(state + offsets[i], inverse=True))
            terms.append(to_numpy(_transform(predict_noise(noisy, t[i]))))
    return FittedSolver(start.shape[1:], np.array(t, np.float32), weights, offsets)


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


def _has_offset(shape: Sequence[int]) -> np.ndarray:
    return np.indices(shape)[:2].max(axis=0) < _OFFSET_SIDE


def _bands(shape: Sequence[int]) -> np.ndarray:
    rows, columns, channels = np.indices(shape)
    rings = np.digitize(np.hypot(rows / shape[0], columns / shape[1]), _BAND_EDGES)
    return (2 * rings + (channels > 0)).astype(np.int32)
