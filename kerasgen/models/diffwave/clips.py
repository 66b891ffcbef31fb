"""DiffWave as a generator of whole clips, by label or without one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasgen import noise
from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.waves import as_waves
from kerasgen.backend import Tensor
from kerasgen.checks import require_count, require_integer, require_number
from kerasgen.diffusion import process, samplers, schedules
from kerasgen.diffusion.reverse import ReverseStep
from kerasgen.models.base import GenerativeModel
from kerasgen.models.denoiser import Denoiser, SamplingLoop, unguided_without
from kerasgen.models.diffwave.networks.clip_networks import FastClipNetwork, PaperClipNetwork
from kerasgen.models.diffwave.networks.residual_stack import StackSize
from kerasgen.models.spaces.waves import Waves

_CHANNELS_AND_CYCLES = {"fast": (128, 2), "base": (64, 3), "large": (256, 3)}
_LONGEST = 2**24  # In samples.
_DEFAULT_STEPS = 16
_DENOISING_STEPS = 4
_INTERPOLATION_LOG_SNR = -1.0
_NOISE_FRAME = 256


class ClipGenerator:
    """The task of a `DiffWave` that makes clips of one length. The model has these methods too."""

    verbs = ("sample", "export")
    settings = ("sampler", "steps", "guidance_scale", "schedule", "eta")
    recipe, usage = None, "waves = model.sample(4, seed=0)"
    wrong_task = (
        "This DiffWave makes whole clips with `sample`, and is no vocoder. Load one such as "
        "`diffwave_ljspeech`, or make one without `num_classes` and `unconditional`."
    )

    def __init__(
        self, model: GenerativeModel, size: StackSize, rate: int | None, length: int | None
    ) -> None:
        rate, is_fast = rate or MelRecipe.sample_rate, model.architecture == "fast"
        self.length = rate if length is None else require_integer("length", length, 1, _LONGEST)
        channels, cycles = _CHANNELS_AND_CYCLES[model.architecture]
        positions = self.length / (FastClipNetwork.hop_for(rate) if is_fast else 1)
        # A cycle of n blocks reaches 2^n - 1 positions each way.
        cycle = size.dilation_cycle or math.ceil(math.log2(positions / cycles + 1))
        self.model, self.size = model, size.or_else(channels, cycles * cycle, cycle)
        shape = (model.num_classes, self.size.channels, self.size.dilations, "network")
        self.network = FastClipNetwork(rate, *shape) if is_fast else PaperClipNetwork(*shape)
        self.space = Waves(rate, (self.length,), self.network.gain)
        self.denoiser = Denoiser(model, self.network.process, self.network)
        self.objective, self._alpha_bars = self.denoiser.loss, self.network.process.alpha_bars
        self.forward_pass = lambda inputs, training: self.denoiser.noise_in(inputs)
        for name in ("preview", "figures", "endpoints"):  # As for any generator.
            setattr(self, name, getattr(GenerativeModel, name).__get__(model))

    def sample(
        self,
        count: int = 1,
        *,
        seed: int | None = None,
        labels: Any = None,
        sampler: samplers.Sampler | None = None,
        steps: int | None = None,
        guidance_scale: float | None = None,
        schedule: Sequence[float] | None = None,
        eta: float | None = None,
    ) -> np.ndarray:
        """Generate float32 audio in [-1, 1], `(count, length)`.

        Args:
            count: How many clips.
            seed: Clip `i` depends on the seed and `i` alone. `None` gives fresh clips.
            labels: One label or `count`, by number or name. `None` draws them at random.
            sampler: "dpm++", the default, "ddim", "ddpm" (ancestral), or your own function.
            steps: From 1 to T. By default 16.
            guidance_scale: The strength of labels, if not the model's own.
            schedule: Your own variances for ancestral sampling, smallest first, instead of `steps`.
            eta: The fresh noise of "ddim", from none, 0, to that of "ddpm", 1.
        """
        loop = self.sampling(sampler, steps, guidance_scale, schedule, eta=eta)
        return loop.results(count, seed, self.model.labels_for(labels, count))

    def denoise(
        self,
        noisy: Any,
        noise_level: float | None = None,
        *,
        seed: int | None = None,
        labels: Any = None,
        **settings: Any,
    ) -> np.ndarray:
        """Remove noise by taking the clip for a step of the reverse process (section 5.4).

        Args:
            noisy: `(samples,)` or `(batch, samples)`, of at most `length` samples.
            noise_level: The noise's root mean square. By default it is estimated, as white noise.
            seed: As in `sample`. The default sampler draws no noise.
            labels: The clips' classes, if known.
            **settings: As in `sample`. By default four unguided steps of "ddim".
        """
        clips, gain = self._as_clips(noisy), self.network.gain
        waves = np.atleast_2d(as_waves(noisy))
        if noise_level is not None:
            require_number("noise_level", noise_level, 0)
        chosen = self.model.condition.or_unlabelled(labels, len(clips))
        settings = {"sampler": "ddim", "steps": _DENOISING_STEPS, "guidance_scale": 1, **settings}
        # Mirror short clips: silent padding would not look like the noise.
        clips = np.pad(waves, ((0, 0), (0, clips.shape[1] - waves.shape[1])), "symmetric")
        for i, wave in enumerate(waves):
            level = _noise_floor(wave) if noise_level is None else noise_level
            t = self._step_at(-2 * math.log(max(level * gain, 1e-9)))
            start = clips[i : i + 1] * (gain * math.sqrt(self._alpha_bars[t]))
            label = None if chosen is None else chosen[i : i + 1]
            clips[i] = self.sampling(**settings, first_step=t).results(1, seed, label, start)[0]
        return clips[:, : waves.shape[1]].reshape(np.shape(noisy))

    def interpolate(
        self,
        first: Any,
        last: Any,
        count: int = 8,
        *,
        t: int | None = None,
        seed: int | None = None,
        labels: Any = None,
        **settings: Any,
    ) -> np.ndarray:
        """`count` clips that lead from `first` to `last`, `(count, length)` (section 5.4).

        Both are noised to step `t`, blended and denoised. A larger `t` keeps less of them.
        """
        ends = np.concatenate([self._as_clips(clip) for clip in (first, last)]) * self.network.gain
        if len(ends) != 2:
            raise ValueError("`first` and `last` must each be one clip, (samples,).")
        t = self._step_at(_INTERPOLATION_LOG_SNR) if t is None else t
        kept = self._alpha_bars[require_integer("t", t, 0, len(self._alpha_bars) - 1)]
        share = np.linspace(0, 1, require_count(count, self.space.shape))[:, None]
        seed = int(noise.resolve_seed(seed))
        epsilon = self.model.in_batches(self.sampling().start, 1, seed)
        level = process.Level(math.sqrt(kept), math.sqrt(1 - kept))
        start = process.add_noise((1 - share) * ends[0] + share * ends[1], epsilon, level)
        loop = self.sampling(**unguided_without(labels, settings), first_step=t)
        return loop.results(count, seed, self.model.condition.or_unlabelled(labels, count), start)

    def sampling(
        self,
        sampler: samplers.Sampler | None = None,
        steps: int | None = None,
        guidance_scale: float | None = None,
        schedule: Sequence[float] | None = None,
        first_step: int | None = None,
        eta: float | None = None,
    ) -> SamplingLoop:
        """Resolve the settings of `sample`, to start from `first_step` if not from the last."""
        if schedule is None:
            total = len(self._alpha_bars) if first_step is None else first_step + 1
            steps = _DEFAULT_STEPS if steps is None else steps
            steps = steps if first_step is None else min(steps, total)
            t = samplers.visited_steps(total, steps, "trailing")
            sampler = sampler or ("dpm++" if eta is None else "ddim")
            plan = samplers.named(sampler, t, self._alpha_bars[t], eta=eta)
        elif {steps, first_step, eta} == {None} and sampler in (None, "ddpm"):
            plan = samplers.short_schedule(self.network.process.betas, schedule)
        else:
            raise ValueError("A `schedule` is for `sample`, and sets `steps` and `sampler` itself.")
        step = ReverseStep(self.network.process.prediction, limit=self.space.gain)
        return SamplingLoop(self.denoiser, plan, step, self.denoiser.guidance(guidance_scale))

    def sampling_function(self, **settings: Any) -> Callable[[noise.Key, Tensor], Tensor]:
        return self.sampling(**settings).traced

    def _step_at(self, log_snr: float) -> int:
        return int(np.abs(schedules.log_snr(self._alpha_bars) - log_snr).argmin())

    def _as_clips(self, audio: Any) -> np.ndarray:
        waves = np.atleast_2d(as_waves(audio))
        if not 0 < waves.shape[1] <= self.length:
            raise ValueError(
                f"The clip has {waves.shape[1]} samples, but this model takes from 1 to "
                f"{self.length}. Cut it, and check that it has the model's sample rate."
            )
        return np.pad(waves, ((0, 0), (0, self.length - waves.shape[1])))


def _noise_floor(wave: np.ndarray) -> float:
    """Speech is sparse in time and frequency, so the quietest bins hold only noise."""
    size = min(_NOISE_FRAME, len(wave))
    window = np.hanning(size + 2)[1:-1]
    frames = np.lib.stride_tricks.sliding_window_view(wave, size)[:: max(size // 4, 1)]
    power = np.abs(np.fft.rfft(frames * window)) ** 2 / np.sum(window**2)
    # In a bin of Gaussian noise, the power follows an exponential law, with this first quartile.
    return math.sqrt(np.quantile(power, 0.25) / -math.log(0.75))
