"""The fast vocoder's warm starts: first estimates of the audio, which diffusion then improves.

A start first makes a `draft` from the mel alone, and then continues the previous tile from that.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import ops

from kerasgen.audio import phase
from kerasgen.audio.stft import Spectrum
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import join
from kerasgen.models.diffwave.networks.magnitude_prior import MagnitudePrior
from kerasgen.models.diffwave.networks.phase_prior import PhasePrior, previous_frame, turns
from kerasgen.models.diffwave.networks.vocoder import Effort, MelFeatures

_KEPT_PAST_HELD = 3  # In frames.


class StepSchedule(NamedTuple):
    """A default schedule: evenly spaced in the log signal-to-noise ratio."""

    steps: int
    first_log_snr: float
    last_log_snr: float
    fresh_noise: float  # The share of each step's fresh noise that is added.


class GriffinLimStart:
    """Many Griffin-Lim iterations on the prior's magnitudes, from noise."""

    efforts: ClassVar = {
        "fast": Effort(steps=1, iterations=16, matches=2),
        "balanced": Effort(steps=3, iterations=64, matches=2),
        "best": Effort(steps=3, iterations=256, matches=2),
    }
    sampling = StepSchedule(steps=3, first_log_snr=2.0, last_log_snr=7.0, fresh_noise=0.7)
    tile_frames, lead_in, crop_frames = 112, 4, 36
    prior_matches, overshoot = 3, 0.0
    needs_phase_prior = False

    def __init__(self, prior: MagnitudePrior, phase_prior: None) -> None:
        self.stft = prior.recipe.stft
        self.noise_share = np.ones(len(prior.covered), np.float32)

    def draft(self, white: Tensor, condition: MelFeatures, held: int) -> dict[str, Any]:
        guess = self.stft.filter(white, condition["colour"] / self.stft.window_norm)
        return {"guess": guess, "magnitude": condition["magnitude"]}

    def __call__(self, draft: dict[str, Any], previous: Tensor, iterations: int) -> Tensor:
        def project(spectrum: Spectrum) -> Spectrum:
            return spectrum.with_magnitude(draft["magnitude"])

        guess, size = draft["guess"], 0 if previous is None else previous.shape[1]
        if size:
            guess = ops.concatenate([previous, guess[:, size:]], axis=1)
        return phase.alternate_projections(self.stft, project, guess, iterations, 0.4975, size // 2)


class IntegratedStart:
    """One pass that integrates the predicted turns of the phase. It assumes no single pitch."""

    efforts: ClassVar = {
        "fast": Effort(steps=0, iterations=0, matches=1),
        "balanced": Effort(steps=1, iterations=0, matches=3),
        "best": Effort(steps=2, iterations=48, guidance=16, matches=2),
    }
    sampling = StepSchedule(steps=1, first_log_snr=2.0, last_log_snr=6.0, fresh_noise=0.7)
    tile_frames, lead_in, crop_frames = 144, 5, 48
    # Overlapping frames undo a part of each match to the mel, so all but the last overshoot.
    prior_matches, overshoot = 1, 0.6
    needs_phase_prior = True
    unsure_noise = 0.03  # The noise in a bin with no certainty, beside a sure vote's weight of 1.
    quorum = 0.55  # Likewise. See `phase_votes`.

    def __init__(self, prior: MagnitudePrior, phase_prior: PhasePrior) -> None:
        self.stft, self.bins = prior.recipe.stft, phase_prior.bins
        self.anchor = np.float32(100) * (np.arange(self.bins) == 0)
        self.agreeing = prior.agreeing
        # The start's low phases are better than the denoiser's, so diffusion disturbs them less.
        position = np.arange(len(prior.covered)) / phase_prior.learned_bins
        self.noise_share = np.interp(position, (0.9, 1.5), (0.25, 1)).astype(np.float32)

    def draft(self, white: Tensor, condition: MelFeatures, held: int) -> dict[str, Any]:
        bins, kept, magnitude = self.bins, self._kept_frames(held), condition["magnitude"]
        size = magnitude[..., :bins] / ops.max(magnitude[..., :bins], axis=-1, keepdims=True)
        weight = ops.sqrt(size * previous_frame(size))[:, kept:]
        random = self.stft(white).map(lambda x: x[:, kept:]).with_magnitude(1.0)
        in_time, across = (
            turns(condition, name).map(lambda x: x[:, kept:]).no_longer_than(1.0)
            for name in ("in_time", "across")
        )
        doubt = self.unsure_noise * (1.02 - in_time.power())
        push = random.map(lambda x: x[..., :bins]).times(size[:, kept:] * doubt)
        # The lowest bin is real. Holding its phase keeps an offset from turning into a rumble.
        push = Spectrum(ops.add(push.real, self.anchor), push.imag)
        return {
            "votes": phase.phase_votes(
                in_time.times(weight), across, push, self.quorum * size[:, kept:]
            ),
            "upper": random.times(magnitude[:, kept:]).map(lambda x: x[..., bins:]),
            "magnitude": magnitude[:, kept:, :bins],
            **{name: condition[name] for name in ("log_mel", "unrestored")},
        }

    def __call__(self, draft: dict[str, Any], previous: Tensor, iterations: int) -> Tensor:
        stft, magnitude = self.stft, draft["magnitude"]
        if previous is None:
            held, first = 0, Spectrum(*[ops.zeros_like(magnitude[:, 0])] * 2)
        else:
            held = previous.shape[1] // 2
            kept = stft(previous).map(lambda x: x[:, : self._kept_frames(held)])
            first = kept.map(lambda x: x[:, -1, : self.bins]).with_magnitude(1.0)
        lower = phase.integrate(first, draft["votes"]).times(magnitude)
        spectrum = Spectrum(*map(join, zip(lower, draft["upper"], strict=True)))
        if held:
            spectrum = Spectrum(*(ops.concatenate(x, 1) for x in zip(kept, spectrum, strict=True)))
        wave = stft.inverse(spectrum)
        return self.agreeing(wave, draft, iterations, held) if iterations else wave

    def _kept_frames(self, held: int) -> int:
        """Frames that touch a held sample stay as they are, so the rest joins without a seam."""
        return held // self.stft.hop + _KEPT_PAST_HELD if held else 0


STARTS: dict[str, Any] = {"integration": IntegratedStart, "griffin-lim": GriffinLimStart}
