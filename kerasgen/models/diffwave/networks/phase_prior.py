"""Predicts how the phase turns from each frame and bin to the next."""

import math

import numpy as np
from keras import ops

from kerasgen.audio.stft import STFT, Spectrum
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import cast, join, pad
from kerasgen.layers.module import Module, project
from kerasgen.models.diffwave.networks.residual_stack import ResidualStack
from kerasgen.models.diffwave.networks.vocoder import MelFeatures

# A mel tells most about the phase in its narrow, low bands, and hearing cares most there.
_LEARNED_HERTZ, _COHERENT_HERTZ = 1080, 4200
_FOLD = 4  # Bins per position.
_INPUTS, _OUTPUTS = 5, 5  # Per bin.
_GAUSSIAN_WIDTH = 0.24  # Of the Gaussian that stands in for the Hann window, over its size squared.


class PhasePrior(Module):
    """Corrects the turns that the magnitudes imply, and says how sure each is.

    Under a Gaussian window, the slopes of the log magnitudes give the slopes of the phase (Průša
    et al. 2017). A small network slides over the low bins and corrects those and the magnitudes.
    Each turn is a complex number, trained to be the mean of the true unit turns, so its length is
    its certainty.
    """

    def __init__(self, stft: STFT, sample_rate: int, width: int, name: str) -> None:
        super().__init__(name)
        self.stft = stft
        per_hertz, most = stft.fft_size / sample_rate, stft.fft_size // 2
        self.bins = min(math.ceil(_COHERENT_HERTZ * per_hertz), most)
        row = max(min(int(_LEARNED_HERTZ * per_hertz), most - 1) // _FOLD, 1)
        self.learned_bins = row * _FOLD
        # With frames laid end to end, a dilation of one row steps in time, and 1 in frequency.
        self.stack = ResidualStack(
            _FOLD * _INPUTS,
            _FOLD * _OUTPUTS,
            width,
            (row, 1, row, 1, row),
            name=self.child_name("stack"),
        )
        upper_bins = self.bins - self.learned_bins
        self.certainty_head = self.dense("certainty_head", 2 * self.bins, 2 * upper_bins, zero=True)

    def call(self, prior: MelFeatures) -> MelFeatures:
        """From what `MagnitudePrior` gives.

        Returns:
            in_time_real, in_time_imag: The turn from the previous frame, for the first `bins`.
            across_real, across_imag: The turn from the next lower bin.
            low_log_gain: The corrected log of the magnitude over the envelope, in the low bins.
            magnitude: With that correction. It carries no gradient.
        """
        low = self.learned_bins
        log, log_envelope = (
            ops.log(prior[name][..., : self.bins + 1] + 1e-12) for name in ("magnitude", "envelope")
        )
        slope = pad(log[..., 2:] - log[..., :-2], ((0, 0), (0, 0), (1, 0))) / 2
        log, log_gain = log[..., :-1], (log - log_envelope)[..., :-1]
        rise = ops.clip(log - previous_frame(log), -3, 3)
        corrections = self._corrections(*(x[..., :low] for x in (log, slope, rise, log_gain)))
        certainties = project(self.certainty_head, join([log_gain, ops.abs(log_gain)]))
        certainties = ops.split(ops.sigmoid(cast(certainties, "float32")), 2, axis=-1)
        result = {}
        for i, (name, angle) in enumerate(self._implied_angles(slope, rise).items()):
            factor = Spectrum(
                join([corrections[2 * i] + 0.7, certainties[i]]),
                pad(corrections[2 * i + 1], ((0, 0), (0, 0), (0, self.bins - low))),
            )
            turn = factor.turned(Spectrum(ops.cos(angle), ops.sin(angle)))
            result[f"{name}_real"], result[f"{name}_imag"] = turn
        change, magnitude = ops.clip(corrections[-1], -4, 4), prior["magnitude"]
        corrected = magnitude[..., :low] * ops.exp(ops.stop_gradient(change))
        return {
            **result,
            "low_log_gain": log_gain[..., :low] + change,
            "magnitude": join([corrected, magnitude[..., low:]]),
        }

    def _corrections(
        self, log: Tensor, slope: Tensor, rise: Tensor, log_gain: Tensor
    ) -> list[Tensor]:
        batch, frames, bins = ops.shape(log)
        shape = ops.maximum(log - ops.max(log, axis=-1, keepdims=True), -9) / 1.5 + 2
        place = ops.add(ops.zeros_like(log), np.linspace(-2, 2, bins, dtype=np.float32))
        inputs = [shape, 2 * ops.clip(slope, -3, 3), 1.5 * rise, 2 * log_gain, place]
        outputs = self.stack(join([ops.reshape(x, (batch, -1, _FOLD)) for x in inputs]))
        return [ops.reshape(x, (batch, frames, bins)) for x in ops.split(outputs, _OUTPUTS, -1)]

    def _implied_angles(self, slope: Tensor, rise: Tensor) -> dict[str, Tensor]:
        stft = self.stft
        ratio = stft.hop * stft.fft_size / (_GAUSSIAN_WIDTH * stft.window_size**2)
        centres = 2 * np.pi * (np.arange(self.bins) * stft.hop / stft.fft_size % 1)
        rise = rise + ops.concatenate([rise[:, 1:], rise[:, -1:]], axis=1)
        rise = (rise + join([rise[..., :1], rise[..., :-1]])) / 4
        return {
            "in_time": ops.add((slope + previous_frame(slope)) * (ratio / 2), np.float32(centres)),
            "across": math.pi - rise / ratio,  # A frame's time is counted from its start.
        }

    def errors(self, condition: MelFeatures, true: Spectrum) -> Tensor:
        """The error of the turns and of the low magnitudes in each frame, `(batch, frames)`."""
        low = self.learned_bins
        true = true.map(lambda x: x[..., : self.bins])
        size = true.magnitude()
        true_gain = size[..., :low] / condition["envelope"][..., :low]
        gain_error = ops.abs(ops.exp(condition["low_log_gain"] / 2) - ops.sqrt(true_gain))
        loudness = (size / ops.max(size, axis=-1, keepdims=True)) ** 0.4
        total = 4 * ops.sum(loudness[..., :low] * gain_error, axis=-1)
        phases = true.with_magnitude(1.0)
        for name, before in (("in_time", previous_frame), ("across", _lower_bin)):
            true_turn = phases.turned(phases.map(before).conjugate())
            error = turns(condition, name).plus(true_turn.times(-1.0)).power()
            total += 2 * ops.sum(loudness * before(loudness) * error, axis=-1)
        return total / low


def turns(condition: MelFeatures, name: str) -> Spectrum:
    """The turns "in_time" or "across", from what `PhasePrior` gave."""
    return Spectrum(condition[f"{name}_real"], condition[f"{name}_imag"])


def previous_frame(x: Tensor) -> Tensor:
    return ops.concatenate([x[:, :1], x[:, :-1]], axis=1)


def _lower_bin(x: Tensor) -> Tensor:
    return pad(x[..., :-1], ((0, 0), (0, 0), (1, 0)))
