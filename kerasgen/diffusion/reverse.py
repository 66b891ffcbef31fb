"""The reverse step, which the DDPM, the vocoder and the clip generator all take."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from kerasgen.backend import Tensor
from kerasgen.diffusion import process, samplers


class SolverState(NamedTuple):
    noisy: Tensor
    memory: Tensor = 0  # What the solver keeps of earlier steps.


class Solver:
    """Moves by the coefficients of a `samplers.Plan`, and remembers the last estimate of x_0."""

    def begin(self, start: Tensor) -> SolverState:
        return SolverState(start, start)

    def advance(
        self, state: SolverState, step: samplers.Plan, estimate: Tensor, *terms: Tensor
    ) -> SolverState:
        """`terms` are the fresh noise, and what clipping took off the `estimate`."""
        moved = samplers.advance(step, state.noisy, estimate, terms[0], state.memory, terms[1])
        return SolverState(moved, estimate)


@dataclasses.dataclass(frozen=True)
class ReverseStep:
    """From a network's output at one noise level to the signal at the next."""

    prediction: str
    limit: float | None = None  # Estimates of x_0 are clipped to this size.
    solver: Solver = Solver()  # noqa: RUF009

    def __call__(
        self,
        state: SolverState,
        step: samplers.Plan,
        output: Tensor,
        fresh_noise: Tensor,
        improve: Callable[[Tensor], Tensor] = lambda estimate: estimate,
    ) -> SolverState:
        """`improve` may add what else is known of x_0, such as some pixels or its mel."""
        raw = process.estimate_clean(self.prediction, output, state.noisy, step.level)
        # Adding zero times the raw estimate keeps an overflow from being clipped out of sight.
        clipped = ops.clip(raw, -self.limit, self.limit) + 0 * raw if self.limit else raw
        excess = raw - clipped if self.limit else 0
        return self.solver.advance(state, step, improve(clipped), fresh_noise, excess)
