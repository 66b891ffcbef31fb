"""One step of image sampling, with guidance, clipping and known pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from keras import ops

from kerasgen import noise
from kerasgen.backend import Tensor
from kerasgen.diffusion import process, samplers

START_STREAM, _FIRST_STEP_STREAM = 0, 1


class Request(NamedTuple):
    """What stays the same over the steps of one batch. All but `key` may be `None`."""

    key: noise.Key
    labels: Tensor
    guidance_scale: Tensor
    known: Tensor = None  # Images in [-1, 1], which hold wherever `missing` is False.
    missing: Tensor = None


class State(NamedTuple):
    noisy: Tensor
    estimate: Tensor  # The latest estimate of the clean images.


@dataclass(frozen=True)
class SamplingStep:
    """The choices that shape the compiled step. The rest arrives as data, and compiles nothing."""

    denoise: Callable[[Tensor, Tensor, Tensor], Tensor]
    prediction: process.Prediction
    no_label: int | None
    clip: bool

    def __call__(self, state: State, index: Tensor, row: samplers.Plan, request: Request) -> State:
        noisy = state.noisy
        output = self._guided_output(noisy, row.t, request)
        raw = process.estimate_clean(self.prediction, output, noisy, row.level)
        # Adding zero times the raw estimate keeps an overflow from being clipped out of sight.
        estimate = ops.clip(raw, -1.0, 1.0) + 0 * raw if self.clip else raw
        excess = raw - estimate
        if request.known is not None:
            estimate = ops.where(request.missing, estimate, request.known)
        fresh = noise.normal(request.key, _FIRST_STEP_STREAM + index, noisy.shape[1:])
        return State(
            samplers.advance(row, noisy, estimate, fresh, state.estimate, excess), estimate
        )

    def _guided_output(self, noisy: Tensor, t: Tensor, request: Request) -> Tensor:
        """Classifier-free guidance (Ho and Salimans 2022): extrapolate away from "no label"."""
        labels, t = request.labels, t + ops.zeros_like(noisy[:, 0, 0, 0])
        if request.guidance_scale is None:
            return self.denoise(noisy, t, labels)
        pairs = ((noisy, noisy), (t, t), (labels, ops.zeros_like(labels) + self.no_label))
        labelled, unlabelled = ops.split(self.denoise(*map(ops.concatenate, pairs)), 2)
        return unlabelled + request.guidance_scale * (labelled - unlabelled)
