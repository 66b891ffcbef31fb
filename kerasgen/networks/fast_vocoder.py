"""A DiffWave that leaves to signal processing what it already knows. See docs/diffwave.md."""

import numpy as np
from keras import ops

from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.stft import Spectrum
from kerasgen.backend import Tensor, cond
from kerasgen.diffusion import samplers, schedules
from kerasgen.networks.magnitude_prior import MagnitudePrior
from kerasgen.networks.residual_stack import ResidualStack, stretch
from kerasgen.networks.step_embeddings import log_snr_embedding
from kerasgen.networks.vocoder import Condition, VocoderNetwork

_TRAINING_STEPS = 241
_CLEANEST, _NOISIEST = 7.0, -5.0  # In log signal-to-noise ratio.
# Steps, their first and last log SNR, and the share of each step's fresh noise that is added.
_WARM_SAMPLING, _COLD_SAMPLING = (3, 2.0, 7.0, 0.7), (6, _NOISIEST, 2.5, 0.5)
_WARM_ITERATIONS, _WARM_MOMENTUM = 64, 0.4975
_HINT_ITERATIONS, _HINT_MOMENTUM = 4, 0.45
_VIEWS = 3  # The noisy signal, and its first and last Griffin-Lim iterates.
_LOCAL_WIDTH = 16
_STEP_WIDTH = 64
_EDGE_FRAMES = 2  # Frames that reach past a training crop count for nothing.


class FastVocoder(VocoderNetwork):
    """Diffusion in noise of the speech's own colour, guided by Griffin-Lim.

    One stack works on the folded waveform, and a second on frames, where it weighs three views
    of the signal. Both see the signal divided by the noise's colour, so loudness plays no part.
    """

    prediction = "velocity"
    betas = schedules.linear_log_snr(_TRAINING_STEPS, _CLEANEST, _NOISIEST)
    # Griffin-Lim's influence has no hard edge, but little of it is left at this distance.
    reach = 8
    tile_frames, live_tile_frames = 112, 16
    crop_frames = 36
    batch_size = 24
    loss_names = ("denoiser_loss", "prior_loss")
    has_warm_start = True
    lead_in = 4

    def __init__(self, recipe: MelRecipe, channels: int, dilations: list[int], name: str) -> None:
        super().__init__(recipe, name)
        self.stft = recipe.stft
        bins, bands = recipe.filters.shape
        self.condition_widths = {
            "log_mel": bands,
            "features": bands + 1,
            "magnitude": bins,
            "colour": bins,
        }
        self.fold = max(n for n in range(1, 17) if recipe.hop % n == 0)
        self.prior = MagnitudePrior(recipe, 3 * channels, self.child_name("prior"))
        self.step = log_snr_embedding(self.betas, _STEP_WIDTH, self.child_name("step"))
        self.local = self.dense("local", bands + 1, _LOCAL_WIDTH)
        self.wave_stack = ResidualStack(
            2 * self.fold + _LOCAL_WIDTH,
            self.fold,
            channels,
            dilations,
            step_width=_STEP_WIDTH,
            name=self.child_name("wave_stack"),
        )
        self.frame_stack = ResidualStack(
            2 * self.prior.covered_bins + bands + 1,
            _VIEWS * bins,
            2 * channels,
            (1, 2, 1),
            step_width=_STEP_WIDTH,
            name=self.child_name("frame_stack"),
        )
        self.view_head = self.dense("view_head", _STEP_WIDTH, _VIEWS, zero=True)
        # Hearing cares less for the phase of high frequencies.
        hertz = np.fft.rfftfreq(recipe.fft_size, 1 / recipe.sample_rate)
        weights = np.select([hertz < 4000, hertz < 8000], [1.0, 0.5], 0.1)
        self.bin_weights = (weights / weights.mean()).astype(np.float32)

    def condition(self, mel: Tensor) -> Condition:
        prior = self.prior(mel)
        # Some noise in every bin lets the denoiser fill the valleys that the prior got wrong.
        spare = ops.multiply(prior["envelope"], 0.01 + 0.09 * self.prior.covered)
        return {**prior, "colour": prior["magnitude"] + spare}

    def colour(self, white: Tensor, condition: Condition) -> Tensor:
        return self.stft.filter(white, condition["colour"] / self.stft.window_norm)

    def call(self, noisy: Tensor, t: Tensor, condition: Condition) -> Tensor:
        step = ops.silu(self.step(t))
        views = self._whitened_views(noisy, condition)
        velocity = self._wave_correction(views, step, condition["features"])
        gains = self._view_gains(views, step, condition["features"])
        for view, gain in zip(views, gains, strict=True):
            velocity = velocity.plus(view.times(gain))
        return self.stft.inverse(velocity.times(condition["colour"]))

    def _whitened_views(self, noisy: Tensor, condition: Condition) -> list[Spectrum]:
        iterates = [self.stft(noisy)]
        # Near-empty bins would make gradients through the phase explode.
        phases = Spectrum(*map(ops.stop_gradient, iterates[0]))
        for i in range(_HINT_ITERATIONS):
            wave = self.stft.inverse(phases.with_magnitude(condition["magnitude"]))
            phases = current = self.stft(wave)
            if i:
                phases = current.plus(iterates[-1].times(-_HINT_MOMENTUM))
            iterates.append(current)
        whitening = 1 / (condition["colour"] + 1e-12)
        return [iterates[i].times(whitening) for i in (0, 1, -1)]

    def _wave_correction(self, views: list[Spectrum], step: Tensor, features: Tensor) -> Spectrum:
        batch, norm = ops.shape(features)[0], self.stft.window_norm
        waves = (ops.clip(self.stft.inverse(views[i]) * norm, -8.0, 8.0) for i in (0, -1))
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

    def losses_of(self, error: Tensor, clean: Tensor, condition: Condition) -> dict[str, Tensor]:
        # Pseudo-Huber, because whitened speech has outliers.
        power = self.stft(error).times(1 / condition["colour"]).power()
        denoiser = ops.multiply(2 * (ops.sqrt(power + 1) - 1), self.bin_weights)
        true_gain = self.stft(clean).magnitude() / condition["envelope"]
        prior = ops.abs(ops.exp(condition["log_gain"] / 2) - ops.sqrt(true_gain))
        return {
            name: ops.mean(loss[:, _EDGE_FRAMES:-_EDGE_FRAMES], axis=(1, 2))
            for name, loss in zip(self.loss_names, (denoiser, prior), strict=True)
        }

    def default_plan(self, steps: int | None, warm_start: bool) -> samplers.Plan:
        usual, first, last, share = _WARM_SAMPLING if warm_start else _COLD_SAMPLING
        log_snr = np.linspace(first, last, usual if steps is None else steps)
        t = (_CLEANEST - log_snr) / (_CLEANEST - _NOISIEST) * (_TRAINING_STEPS - 1)
        plan = samplers.ancestral(t, 1 / (1 + np.exp(-log_snr)))
        # Less noise helps a few long steps. Over many short ones the shortfall would add up.
        shortfall = (1 - share) * usual / max(len(t), usual)
        return plan._replace(fresh_noise=plan.fresh_noise * np.float32(1 - shortfall))

    def warm_start(self, guess: Tensor, condition: Condition, held: int) -> Tensor:
        """Fast Griffin-Lim (Perraudin et al. 2013), whose phase grows out of the held samples."""

        def project(wave: Tensor) -> Tensor:
            wave = self.stft.inverse(self.stft(wave).with_magnitude(condition["magnitude"]))
            return ops.concatenate([guess[:, :held], wave[:, held:]], axis=1)

        def iterate(_: Tensor, waves: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            current, previous = waves
            return project(current - _WARM_MOMENTUM * previous), current

        return project(ops.fori_loop(0, _WARM_ITERATIONS, iterate, (guess, guess))[0])

    def constrain(self, signal: Tensor, condition: Condition, last: bool | Tensor) -> Tensor:
        def finish() -> Tensor:
            # The second round makes up the level that loud audio loses to clipping.
            clipped = ops.clip(self._match_mel(signal, condition), -1.0, 1.0)
            return self._match_mel(clipped, condition)

        return cond(last, finish, lambda: signal)

    def _match_mel(self, wave: Tensor, condition: Condition) -> Tensor:
        """Give the result the level of the mel in each band, and silence where all are silent."""
        spectrum, log_mel = self.stft(wave), condition["log_mel"]
        gain = self.prior.matching_gain(spectrum.magnitude(), log_mel)
        silence = self.recipe.to_log(self.recipe.floor) + 1e-3
        audible = ops.mean(ops.cast(log_mel > silence, "float32"), axis=-1, keepdims=True)
        # Above the last band there is only a guess from the mel's shape, which its floor distorts.
        trust = ops.maximum(audible, ops.multiply(ops.sign(audible), self.prior.covered))
        return self.stft.inverse(spectrum.times(gain * trust))
