"""A DiffWave that leaves to signal processing what it already knows. See docs/diffwave.md."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from kerasgen import noise, streams
from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.smoothing import smoothed
from kerasgen.audio.stft import Spectrum
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import silu
from kerasgen.diffusion import samplers, schedules
from kerasgen.diffusion.process import Process
from kerasgen.models.diffwave.networks.magnitude_prior import MagnitudePrior
from kerasgen.models.diffwave.networks.mel_restorer import MelRestorer
from kerasgen.models.diffwave.networks.phase_prior import PhasePrior
from kerasgen.models.diffwave.networks.residual_stack import ResidualStack, stretch
from kerasgen.models.diffwave.networks.step_embeddings import log_snr_embedding
from kerasgen.models.diffwave.networks.vocoder import MelFeatures, VocoderNetwork
from kerasgen.models.diffwave.networks.vocoder_starts import STARTS, StepSchedule

_TRAINING_STEPS = 241
_CLEANEST, _NOISIEST = 7.0, -5.0  # In log signal-to-noise ratio.
_COLD_SAMPLING = StepSchedule(steps=6, first_log_snr=_NOISIEST, last_log_snr=2.5, fresh_noise=0.5)
_HINT_ITERATIONS, _HINT_MOMENTUM = 4, 0.45
_RESTORED_CHANGE = 0.08  # A frame whose bands change by this many nepers counts as restored.
_VIEWS = 3  # The noisy signal, and its first and last Griffin-Lim iterates.
_LOCAL_WIDTH = 16
_STEP_WIDTH = 64
_FAINTEST_COLOUR = 2e-4  # In the loss, as a share of the frame's loudest bin.
_EDGE_FRAMES = 2  # Frames that reach past a training crop count for nothing.


class Parts(NamedTuple):
    """The optional parts of a fast vocoder. `DiffWave` explains them."""

    start: str = "integration"
    restorer: bool = True
    hints: bool = False


class FastVocoder(VocoderNetwork):
    """Diffusion in noise of the speech's own colour, from a warm start.

    The denoiser works on the folded waveform divided by the noise's colour, so loudness plays no
    part. With hints, it also sees Griffin-Lim iterates, and a second stack weighs those per bin.
    """

    process = Process(schedules.linear_log_snr(_TRAINING_STEPS, _CLEANEST, _NOISIEST), "velocity")
    # Griffin-Lim's influence has no hard edge, but little of it is left at this distance.
    reach = 8
    live_tile_frames = 16
    batch_size = 24
    start: Any

    def __init__(
        self, recipe: MelRecipe, parts: Parts, channels: int, dilations: list[int], name: str
    ) -> None:
        super().__init__(recipe, name)
        self.stft, start = recipe.stft, STARTS[parts.start]
        bins, bands = recipe.filters.shape
        self.condition_widths = {
            "log_mel": bands,
            "features": bands + 1,
            "colour": bins,
            "unrestored": 1,
        }
        self.loss_names = ("denoiser_loss", "prior_loss")
        self.fold = max(n for n in range(1, 17) if recipe.hop % n == 0)
        self.prior = MagnitudePrior(
            recipe, 3 * channels, start.prior_matches, self.child_name("prior")
        )
        self.step = log_snr_embedding(self.process.betas, _STEP_WIDTH, self.child_name("step"))
        self.local = self.dense("local", bands + 1, _LOCAL_WIDTH)
        self.wave_stack = ResidualStack(
            (1 + parts.hints) * self.fold + _LOCAL_WIDTH,
            self.fold,
            channels,
            dilations,
            step_width=_STEP_WIDTH,
            name=self.child_name("wave_stack"),
        )
        self.frame_stack: Any = None
        self.phase_prior: Any = None
        self.restorer: Any = None
        if parts.hints:
            self.condition_widths["magnitude"] = bins
            self.frame_stack = ResidualStack(
                2 * self.prior.covered_bins + bands + 1,
                _VIEWS * bins,
                2 * channels,
                (1, 2, 1),
                step_width=_STEP_WIDTH,
                name=self.child_name("frame_stack"),
            )
            self.view_head = self.dense("view_head", _STEP_WIDTH, _VIEWS, zero=True)
        if start.needs_phase_prior:
            self.loss_names += ("phase_loss",)
            self.phase_prior = PhasePrior(
                self.stft, recipe.sample_rate, channels, self.child_name("phase_prior")
            )
        if parts.restorer:
            self.loss_names += ("restorer_loss",)
            self.restorer = MelRestorer(recipe, 3 * channels, self.child_name("restorer"))
        self.start = start(self.prior, self.phase_prior)
        self.efforts, self.tile_frames = start.efforts, start.tile_frames
        self.lead_in, self.crop_frames = start.lead_in, start.crop_frames
        # Only a denoiser with hints is worth its nine passes from both starts.
        self.sampled_in_training = (4, (True, False)) if parts.hints else (2, (True,))
        self.guidance_from_noise = 0 if parts.hints else 12  # Hints do the same job.
        # Hearing cares less for the phase of high frequencies.
        hertz = np.fft.rfftfreq(recipe.fft_size, 1 / recipe.sample_rate)
        weights = np.select([hertz < 4000, hertz < 8000], [1.0, 0.5], 0.1)
        self.bin_weights = (weights / weights.mean()).astype(np.float32)

    def training_mel(self, mel: Tensor, key: noise.Key) -> Tensor:
        if self.restorer is None:
            return mel
        recipe = self.recipe
        return recipe.from_log(smoothed(recipe.to_log(mel), recipe, key, streams.MEL_SMOOTHING))

    def condition(self, mel: Tensor) -> MelFeatures:
        """Each part learns from its own loss alone, so no gradient passes from one to the next."""
        given = self.recipe.to_log(ops.maximum(mel, self.recipe.floor))
        found = {"log_mel": given}
        if self.restorer is not None:
            restored = self.restorer(given)
            levelled = self.restorer.at_level_of(given, ops.stop_gradient(restored))
            found = {"restored": restored, "log_mel": levelled}
        change = ops.mean(ops.abs(found["log_mel"] - given), axis=-1, keepdims=True)
        found["unrestored"] = ops.relu(1 - change / _RESTORED_CHANGE)
        found |= self.prior(found["log_mel"])
        if self.phase_prior is not None:
            found |= self.phase_prior(found)
        # Some noise in every bin lets the denoiser fill the valleys that the prior got wrong.
        spare = ops.multiply(found["envelope"], 0.01 + 0.09 * self.prior.covered)
        return {**found, "colour": found["magnitude"] + spare}

    def colour(self, white: Tensor, condition: MelFeatures) -> Tensor:
        share = self.start.noise_share / np.float32(self.stft.window_norm)
        return self.stft.filter(white, ops.multiply(condition["colour"], share))

    def call(self, noisy: Tensor, t: Tensor, condition: MelFeatures) -> Tensor:
        step = silu(self.step(t))
        views = self._whitened_views(noisy, condition)
        correction = self._wave_correction(views, step, condition["features"])
        share = ops.convert_to_tensor(self.start.noise_share)
        # The best linear estimate of the velocity. It is zero where the noise has its full share.
        a, b = self.process.level(t, rank=3)
        linear = a * b * (share**2 - 1) / (a**2 + (b * share) ** 2)
        velocity = correction.times(ops.sqrt(share)).plus(views[0].times(linear))
        if self.frame_stack is not None:
            gains = self._view_gains(views, step, condition["features"])
            for view, gain in zip(views, gains, strict=True):
                velocity = velocity.plus(view.times(gain))
        return self.stft.inverse(velocity.times(condition["colour"]))

    def _whitened_views(self, noisy: Tensor, condition: MelFeatures) -> list[Spectrum]:
        """The noisy signal and, with hints, its first and last Griffin-Lim iterates."""
        iterates, whitening = [self.stft(noisy)], 1 / (condition["colour"] + 1e-12)
        if self.frame_stack is None:
            return [iterates[0].times(whitening)]
        # Near-empty bins would make gradients through the phase explode.
        phases = iterates[0].map(ops.stop_gradient)
        for i in range(_HINT_ITERATIONS):
            wave = self.stft.inverse(phases.with_magnitude(condition["magnitude"]))
            phases = current = self.stft(wave)
            if i:
                phases = current.plus(iterates[-1].times(-_HINT_MOMENTUM))
            iterates.append(current)
        return [iterates[i].times(whitening) for i in (0, 1, -1)]

    def _wave_correction(self, views: list[Spectrum], step: Tensor, features: Tensor) -> Spectrum:
        batch, norm = ops.shape(features)[0], self.stft.window_norm
        waves = (ops.clip(self.stft.inverse(view) * norm, -8.0, 8.0) for view in views[::2])
        folded = [ops.reshape(wave, (batch, -1, self.fold)) for wave in waves]
        local = stretch(ops.cast(self.local(features), "float32"), self.recipe.hop // self.fold)
        correction = self.wave_stack(ops.concatenate([*folded, local], axis=-1), step)
        return self.stft(ops.reshape(correction, (batch, -1)) / norm)

    def _view_gains(self, views: list[Spectrum], step: Tensor, features: Tensor) -> list[Tensor]:
        noisy, last, bins = views[0], views[-1], self.prior.covered_bins
        size = 2 * ops.sqrt(noisy.magnitude()) - 2
        agreement = noisy.real * last.real + noisy.imag * last.imag
        inputs = [ops.minimum(size, 8.0)[..., :bins], ops.clip(agreement, -4, 4)[..., :bins]]
        by_bin = self.frame_stack(ops.concatenate([*inputs, features], axis=-1), step)
        overall = ops.cast(self.view_head(step), "float32")
        return [
            overall[:, i, None, None] + 0.3 * gain
            for i, gain in enumerate(ops.split(by_bin, _VIEWS, axis=-1))
        ]

    def losses_of(self, error: Tensor, clean: Tensor, condition: MelFeatures) -> dict[str, Tensor]:
        # Pseudo-Huber, because whitened speech has outliers.
        colour = ops.multiply(condition["colour"], np.sqrt(self.start.noise_share))
        # In the empty bins of band-limited audio, mere leakage would swamp every other gradient.
        colour = colour + _FAINTEST_COLOUR * ops.max(colour, axis=-1, keepdims=True)
        power = self.stft(error).times(1 / colour).power()
        denoiser = ops.multiply(2 * (ops.sqrt(power + 1) - 1), self.bin_weights)
        true = self.stft(clean)
        true_gain = true.magnitude() / condition["envelope"]
        prior = ops.abs(ops.exp(condition["log_gain"] / 2) - ops.sqrt(true_gain))
        inner = (slice(None), slice(_EDGE_FRAMES, -_EDGE_FRAMES))
        losses = {
            "denoiser_loss": ops.mean(denoiser[inner], axis=(1, 2)),
            "prior_loss": ops.mean(prior[inner], axis=(1, 2)),
        }
        if self.phase_prior is not None:
            losses["phase_loss"] = ops.mean(self.phase_prior.errors(condition, true)[inner], axis=1)
        if self.restorer is not None:
            log_mel = self.recipe.to_log(self.recipe.from_magnitude(true.magnitude()))
            losses["restorer_loss"] = self.restorer.errors(condition["restored"], log_mel)
        return losses

    def default_plan(self, steps: int | None, warm_start: bool) -> samplers.Plan:
        usual, first, last, share = self.start.sampling if warm_start else _COLD_SAMPLING
        log_snr = np.linspace(first, last, usual if steps is None else steps)
        t = (_CLEANEST - log_snr) / (_CLEANEST - _NOISIEST) * (_TRAINING_STEPS - 1)
        plan = samplers.ancestral(t, 1 / (1 + np.exp(-log_snr)))
        # Less noise helps a few long steps. Over many short ones the shortfall would add up.
        shortfall = (1 - share) * usual / max(len(t), usual)
        return plan._replace(fresh_noise=plan.fresh_noise * np.float32(1 - shortfall))

    def guide(self, estimate: Tensor, condition: MelFeatures, projections: int) -> Tensor:
        return self.prior.agreeing(estimate, condition, projections)

    def finish(self, signal: Tensor, condition: MelFeatures, matches: int) -> Tensor:
        for _ in range(matches - 1):
            # The next round makes up the level that loud audio loses to clipping.
            signal = ops.clip(self._match_mel(signal, condition, self.start.overshoot), -1.0, 1.0)
        return self._match_mel(signal, condition)

    def _match_mel(self, wave: Tensor, condition: MelFeatures, overshoot: float = 0.0) -> Tensor:
        """Give the result the level of the mel in each band, and silence where all are silent."""
        spectrum, log_mel = self.stft(wave), condition["log_mel"]
        gain = self.prior.matching_gain(spectrum.magnitude(), log_mel, overshoot)
        silence = self.recipe.log_floor + 1e-3
        audible = ops.mean(ops.cast(log_mel > silence, "float32"), axis=-1, keepdims=True)
        # Above the last band there is only a guess from the mel's shape, which its floor distorts.
        trust = ops.maximum(audible, ops.multiply(ops.sign(audible), self.prior.covered))
        return self.stft.inverse(spectrum.times(gain * trust))
