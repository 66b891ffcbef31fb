"""Sampling whole examples by diffusion, with guidance, clipping and known values."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from kerasgen import noise, progress
from kerasgen.backend import Tensor
from kerasgen.checks import require_number
from kerasgen.diffusion import process, samplers
from kerasgen.diffusion.fitted_solver import FittedSolver
from kerasgen.models.labelled_model import LabelledModel

START_STREAM, _FIRST_STEP_STREAM = 0, 1
_LABEL_DROPOUT, _DROPOUT_STREAM = 0.1, 2


class Request(NamedTuple):
    """What stays the same over the steps of one batch. All but `key` may be `None`."""

    key: noise.Key
    labels: Tensor
    known: Tensor = None  # Images in [-1, 1], which hold wherever `missing` is False.
    missing: Tensor = None


class State(NamedTuple):
    noisy: Tensor
    estimate: Tensor  # The latest estimate of the clean data.


@dataclass(frozen=True)
class SamplingStep:
    """The choices that shape the compiled step. The rest arrives as data, and compiles nothing."""

    denoise: Callable[[Tensor, Tensor, Tensor], Tensor]
    prediction: process.Prediction
    no_label: int | None
    limit: float | None  # Estimates are clipped to this size.
    adds_noise: bool

    def __call__(
        self, state: State, index: Tensor, row: samplers.Plan, request: Request, scale: Tensor
    ) -> State:
        noisy = state.noisy
        output = self.guided_output(noisy, row.t, request.labels, scale)
        raw = process.estimate_clean(self.prediction, output, noisy, row.level)
        # Adding zero times the raw estimate keeps an overflow from being clipped out of sight.
        estimate = ops.clip(raw, -self.limit, self.limit) + 0 * raw if self.limit else raw
        excess = raw - estimate
        if request.known is not None:
            estimate = ops.where(request.missing, estimate, request.known)
        stream = _FIRST_STEP_STREAM + index
        fresh = noise.normal(request.key, stream, noisy.shape[1:]) if self.adds_noise else 0
        return State(
            samplers.advance(row, noisy, estimate, fresh, state.estimate, excess), estimate
        )

    def guided_output(self, noisy: Tensor, t: Tensor, labels: Tensor, scale: Tensor) -> Tensor:
        """Classifier-free guidance (Ho and Salimans 2022): extrapolate away from "no label"."""
        t = t + ops.zeros(ops.shape(noisy)[:1])
        if scale is None:
            return self.denoise(noisy, t, labels)
        pairs = ((noisy, noisy), (t, t), (labels, ops.zeros_like(labels) + self.no_label))
        labelled, unlabelled = ops.split(self.denoise(*map(ops.concatenate, pairs)), 2)
        return unlabelled + scale * (labelled - unlabelled)


@dataclass(frozen=True)
class Sampling:
    """A sampler with its settings resolved, which runs on a model's averaged weights."""

    model: LabelledModel
    shape: tuple[int, ...]  # Of one example.
    plan: samplers.Plan
    step: SamplingStep
    guidance_scale: np.float32 | None

    def start(self, key: noise.Key) -> Tensor:
        draw = self.model.generation_function(
            "start", lambda key: noise.normal(key, START_STREAM, self.shape)
        )
        return draw(key)

    def states(self, request: Request, start: Tensor = None) -> Iterator[Tensor]:
        """The start, which is noise unless given, and then the state after each step."""
        start = self.start(request.key) if start is None else start
        yield start
        state, take_step = self._loop(request, start)
        steps = len(self.plan.t)
        for index in progress.track(range(steps), "Denoising", steps):
            state = take_step(np.int32(index), state)
            yield state[0]

    def result(self, request: Request, start: Tensor = None) -> Tensor:
        return deque(self.states(request, start), maxlen=1)[0]

    def traced_result(self, request: Request) -> Tensor:
        """Like `result`, as one loop of the backend's, for export."""
        state, take_step = self._loop(request, self.start(request.key))
        return ops.fori_loop(0, len(self.plan.t), take_step, state)[0]

    def _loop(self, request: Request, start: Tensor) -> tuple[Any, Callable[[Tensor, Any], Any]]:
        """The first state, which begins with the noisy data, and the step from one to the next."""
        run = self.model.generation_function(self.step, self.step)
        return State(start, start), lambda i, state: run(
            state, i, self.plan.at(i), request, self.guidance_scale
        )


@dataclass(frozen=True)
class FittedSampling(Sampling):
    """Sampling by a `FittedSolver`. Of `plan`, only the steps and their levels count."""

    solver: FittedSolver

    def _loop(self, request: Request, start: Tensor) -> tuple[Any, Callable[[Tensor, Any], Any]]:
        def take_step(index: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            (noisy, terms), row = state, self.plan.at(index)
            output = self.step.guided_output(noisy, row.t, None, None)
            epsilon = process.estimate_noise(self.step.prediction, output, noisy, row.level)
            return self.solver.advance(terms, index + 1, epsilon)

        compiled = self.model.generation_function
        return compiled("fitted start", self.solver.begin)(start), compiled("fitted", take_step)


def resolve_guidance(model: LabelledModel, scale: float | None) -> np.float32 | None:
    """The scale to guide by, or `None` where one pass of the network is enough."""
    if scale not in (None, 1) and not model.num_classes:
        raise ValueError("Guidance needs a model with `num_classes`. Drop `guidance_scale`.")
    scale = require_number("guidance_scale", model.guidance_scale if scale is None else scale)
    return np.float32(scale) if model.num_classes and scale != 1 else None


def unguided_without(labels: object, settings: dict[str, object]) -> dict:
    """With no label there is nothing to guide towards."""
    return {**settings, "guidance_scale": 1} if labels is None else settings


def hide_some(labels: Tensor, no_label: int | None, key: noise.Key) -> Tensor:
    """Training labels with some left out, so that the model can be guided."""
    if labels is None:
        return None
    return ops.where(noise.uniform(key, _DROPOUT_STREAM, ()) < _LABEL_DROPOUT, no_label, labels)
