"""Diffusion of whole examples, with labels, as the DDPM and the clip generator do it."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import optree
from keras import ops

from kerasgen import noise, progress, streams
from kerasgen.backend import Tensor
from kerasgen.checks import require_number
from kerasgen.diffusion.heads import OneHead
from kerasgen.diffusion.process import Process
from kerasgen.diffusion.reverse import ReverseStep, SolverState
from kerasgen.diffusion.samplers import Plan
from kerasgen.models.base import Batch, GenerativeModel

_LEAST_SHARE = 0.05  # Keeps an example with few counted values from outweighing the rest.


class Given(NamedTuple):
    """What stays the same over the steps of one batch. All but `key` may be `None`."""

    key: noise.Key
    labels: Tensor
    known: Tensor = None  # Values in users' units that hold wherever `missing` is False.
    missing: Tensor = None


class Example(NamedTuple):
    """A training batch as the diffusion sees it."""

    clean: Tensor
    labels: Any
    context: Tensor = None  # More input channels for the network.
    counted: Tensor = None  # 1 where the loss counts, if not everywhere.


class Formulation:
    """The plain one: the data itself is diffused, and the network sees nothing beside it."""

    diffuses_the_data = True

    @property
    def context_channels(self) -> int:
        return 0

    def for_training(self, batch: Batch, key: noise.Key) -> Example:
        return Example(*batch)

    def context(self, noisy: Tensor, labels: Any, known: Tensor, missing: Tensor) -> Tensor:
        return None

    def diffused(self, known: Tensor, missing: Tensor) -> Tensor:
        """From known values in unit scale to what the reverse process should end in."""
        return known

    def finished(self, diffused: Tensor, given: Given) -> Tensor:
        """From the end of the reverse process to results in unit scale."""
        return diffused


@dataclass(frozen=True, eq=False)
class Denoiser:
    """A model's `network(x_t, t, labels, dropout_key, context)`, and the process it learns."""

    model: GenerativeModel
    process: Process
    network: Callable[..., Tensor]
    formulation: Formulation = field(default_factory=Formulation)
    heads: OneHead = field(default_factory=OneHead)

    def loss(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        """Training drops some labels, so that the model can be guided."""
        if training:
            condition = self.model.training_condition
            batch = batch._replace(labels=condition.with_some_dropped(batch.labels, key))
        clean, labels, context, counted = self.formulation.for_training(batch, key)
        labels = self.model.condition.of_batch(labels)

        def denoise(noisy: Tensor, t: Tensor) -> Tensor:
            return self.network(noisy, t, labels, key if training else None, context)

        epsilon = noise.normal(key, streams.TRAINING_NOISE, self.model.space.shape)
        error = self.process.denoising_error(denoise, clean, epsilon, key)
        if counted is None:
            return {"denoiser_loss": self.heads.loss(error)}
        share = ops.mean(counted, list(range(1, len(counted.shape)))) + _LEAST_SHARE
        return {"denoiser_loss": self.heads.loss(error * counted) / share}

    def noise_in(self, inputs: Any) -> Tensor:
        if not isinstance(inputs, tuple | list) or len(inputs) not in (2, 3):
            raise ValueError("Call it on `(x_t, t)` or `(x_t, t, labels)`, or use `sample`.")
        noisy, t = (ops.cast(x, "float32") for x in (inputs[0], ops.reshape(inputs[1], (-1,))))
        no_labels = ops.zeros_like(t) + (self.model.num_classes or 0)
        labels = self.model.condition.of_batch(inputs[2] if len(inputs) == 3 else no_labels)
        context = self.formulation.context(noisy, labels, None, None)
        output = self.network(noisy, t, labels, None, context)
        return self.process.noise_in(noisy, t, self.heads.prediction(output))

    def guidance(self, scale: float | None) -> np.float32 | None:
        """The scale to guide by, or `None` where one pass of the network is enough."""
        condition = self.model.training_condition
        can_guide = condition.num_classes or condition.has_arrays
        if scale not in (None, 1) and not can_guide:
            raise ValueError("Guidance needs a model with `num_classes`. Drop `guidance_scale`.")
        scale = self.model.guidance_scale if scale is None else scale
        require_number("guidance_scale", scale)
        return np.float32(scale) if can_guide and scale != 1 else None

    def guided_output(
        self, noisy: Tensor, step: Plan, labels: Any, context: Tensor, scale: Tensor
    ) -> Tensor:
        """Classifier-free guidance (Ho and Salimans 2022): extrapolate away from "no label"."""
        t = step.t + ops.zeros(ops.shape(noisy)[:1])
        if scale is None:
            output = self.network(noisy, t, labels, None, context)
            return self.heads.for_sampling(output, step.level)
        blank = self.model.condition.blank(labels)
        halves: list[Any] = [(noisy, t, given, None, context) for given in (labels, blank)]
        both = optree.tree_map(lambda *pair: ops.concatenate(pair), *halves)
        labelled, unlabelled = ops.split(
            self.heads.for_sampling(self.network(*both), step.level), 2
        )
        return unlabelled + scale * (labelled - unlabelled)


@dataclass(frozen=True)
class SamplingLoop:
    """A sampler with its settings resolved, which runs on the model's averaged weights."""

    denoiser: Denoiser
    plan: Plan
    reverse_step: ReverseStep
    guidance_scale: np.float32 | None

    def results(self, count: int, seed: int | None, labels: Any, *arrays: Any) -> np.ndarray:
        """`count` results. `arrays` may be the start, and then the known values and their mask."""

        def last_state(key: noise.Key, labels: Tensor, start: Tensor = None, *known: Tensor) -> Any:
            given = Given(key, labels, *known)
            return self.finished(deque(self.states(given, start), maxlen=1)[0], given)

        return self.denoiser.model.generate(last_state, count, seed, labels, *arrays)

    def start(self, key: noise.Key) -> Tensor:
        model = self.denoiser.model
        draw = partial(noise.normal, stream=streams.START, shape=model.space.shape)
        return model.generation_function("start", draw)(key)

    def states(self, given: Given, start: Tensor = None) -> Iterator[Tensor]:
        """The start, which is noise unless given, and then the signal after each step."""
        start = self.start(given.key) if start is None else start
        yield start
        state, steps = self._begin(start), len(self.plan.t)
        for index in progress.track(range(steps), "Denoising", steps):
            state = self._step(np.int32(index), state, given)
            yield state.noisy

    def traced(self, key: noise.Key, labels: Tensor) -> Tensor:
        """The last of `states`, from one loop of the backend's, for export."""
        given, first = Given(key, labels), self._begin(self.start(key))
        last = ops.fori_loop(0, len(self.plan.t), lambda i, x: self._step(i, x, given), first)
        return self.finished(last.noisy, given)

    def finished(self, diffused: Tensor, given: Given) -> Tensor:
        formulation = self.denoiser.formulation
        if formulation.diffuses_the_data:
            return diffused
        finish = self.denoiser.model.generation_function("finish", formulation.finished)
        return finish(diffused, given)

    def _begin(self, start: Tensor) -> SolverState:
        solver = self.reverse_step.solver
        return self.denoiser.model.generation_function(solver, solver.begin)(start)

    def _step(self, index: Tensor, state: SolverState, given: Given) -> SolverState:
        """Coefficients and the scale arrive as data, so that other values compile nothing."""
        denoiser, reverse_step, adds_noise = self.denoiser, self.reverse_step, self.plan.adds_noise

        def step(index: Tensor, state: SolverState, row: Plan, given: Given, scale: Tensor) -> Any:
            known = None if given.known is None else denoiser.model.space.to_unit(given.known)
            context = denoiser.formulation.context(state.noisy, given.labels, known, given.missing)
            output = denoiser.guided_output(state.noisy, row, given.labels, context, scale)
            shape = state.noisy.shape[1:]
            fresh = noise.normal(given.key, streams.STEPS + index, shape) if adds_noise else 0
            if known is None:
                return reverse_step(state, row, output, fresh)
            kept = denoiser.formulation.diffused(known, given.missing)
            return reverse_step(
                state, row, output, fresh, lambda x: ops.where(given.missing, x, kept)
            )

        compiled = denoiser.model.generation_function((reverse_step, adds_noise), step)
        return compiled(index, state, self.plan.at(index), given, self.guidance_scale)


def unguided_without(labels: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """With no label there is nothing to guide towards."""
    return {**settings, "guidance_scale": 1} if labels is None else settings
