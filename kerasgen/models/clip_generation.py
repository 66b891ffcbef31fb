"""DiffWave as a generator of whole clips, by label or without one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasgen import noise
from kerasgen.audio.waves import as_waves
from kerasgen.backend import Tensor
from kerasgen.checks import require_count, require_integer, require_number
from kerasgen.diffusion import process, samplers, schedules
from kerasgen.models.diffusion_sampler import (
    Request,
    Sampling,
    SamplingStep,
    resolve_guidance,
    unguided_without,
)
from kerasgen.models.labelled_model import LabelledModel

_DEFAULT_STEPS = 16
_DENOISING_STEPS = 4
_INTERPOLATION_LOG_SNR = -1.0
_NOISE_FRAME = 256


class ClipGeneration(LabelledModel):
    """The methods of `DiffWave` that make clips of `length` samples."""

    length: int | None
    guidance_scale: float

    def sample(
        self, count: int = 1, *, seed: int | None = None, labels: Any = None, **settings: Any
    ) -> np.ndarray:
        """Generate float32 audio in [-1, 1], `(count, length)`.

        Args:
            count: How many clips.
            seed: Clip `i` depends on the seed and `i` alone. `None` gives fresh clips.
            labels: One label or `count`, by number or name. `None` draws them at random.
            **settings: `sampler`, `steps`, `guidance_scale` and `schedule`: see `sampling`.
        """
        sampling, count = self.sampling(**settings), require_count(count, self.sample_shape)

        def generate(key: noise.Key, labels: Tensor) -> Tensor:
            return sampling.result(Request(key, self.labels_or_random(key, labels)))

        return self._to_audio(self.in_batches(generate, count, seed, self.as_labels(labels, count)))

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
        chosen = self.labels_or_none(labels, len(clips))
        settings = {"sampler": "ddim", "steps": _DENOISING_STEPS, "guidance_scale": 1, **settings}
        # Mirror short clips: silent padding would not look like the noise.
        clips = np.pad(waves, ((0, 0), (0, clips.shape[1] - waves.shape[1])), "symmetric")
        for i, wave in enumerate(waves):
            level = _noise_floor(wave) if noise_level is None else noise_level
            t = self._step_at(-2 * math.log(max(level * gain, 1e-9)))
            start = clips[i : i + 1] * (gain * math.sqrt(self._alpha_bars[t]))
            label = None if chosen is None else chosen[i : i + 1]
            clips[i] = self._finish(start, t, seed, label, settings)[0]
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
        share = np.linspace(0, 1, require_count(count, self.sample_shape))[:, None]
        seed = int(noise.resolve_seed(seed))
        epsilon = self.in_batches(self.sampling().start, 1, seed)
        level = process.Level(math.sqrt(kept), math.sqrt(1 - kept))
        start = process.add_noise((1 - share) * ends[0] + share * ends[1], epsilon, level)
        settings = unguided_without(labels, settings)
        return self._finish(start, t, seed, self.labels_or_none(labels, count), settings)

    def sampling(
        self,
        sampler: str | None = None,
        steps: int | None = None,
        guidance_scale: float | None = None,
        schedule: Sequence[float] | None = None,
        first_step: int | None = None,
    ) -> Sampling:
        """Resolve the settings that every generation method takes.

        Args:
            sampler: "dpm++", the default, "ddim", or "ddpm" (ancestral).
            steps: From 1 to T. By default 16.
            guidance_scale: The strength of labels, if not the model's own.
            schedule: Your own variances for ancestral sampling, smallest first, instead of `steps`.
            first_step: The step that sampling starts from, if not the last.
        """
        network, length = self.network, self._required_length()
        if schedule is None:
            total = len(network.betas) if first_step is None else first_step + 1
            steps = _DEFAULT_STEPS if steps is None else steps
            steps = steps if first_step is None else min(steps, total)
            t = samplers.visited_steps(total, steps, "trailing")
            plan = samplers.named(sampler or "dpm++", t, self._alpha_bars[t])
        elif steps is None and sampler in (None, "ddpm") and first_step is None:
            plan = samplers.short_schedule(network.betas, schedule)
        else:
            raise ValueError("A `schedule` is for `sample`, and sets `steps` and `sampler` itself.")
        step = SamplingStep(
            network, network.prediction, self.num_classes, network.gain, plan.adds_noise
        )
        return Sampling(self, (length,), plan, step, resolve_guidance(self, guidance_scale))

    def sampling_function(self, **settings: Any) -> Callable[[noise.Key, Tensor], Tensor]:
        sampling = self.sampling(**settings)
        return lambda key, labels: sampling.traced_result(Request(key, labels)) / self.network.gain

    @property
    def _alpha_bars(self) -> np.ndarray:
        return schedules.alpha_bars(self.network.betas)

    def _step_at(self, log_snr: float) -> int:
        return int(np.abs(schedules.log_snr(self._alpha_bars) - log_snr).argmin())

    def _finish(
        self, start: np.ndarray, t: int, seed: int | None, labels: Any, settings: dict[str, Any]
    ) -> np.ndarray:
        """Run the reverse process from step `t`."""
        sampling = self.sampling(**settings, first_step=t)

        def generate(key: noise.Key, labels: Tensor, start: Tensor) -> Tensor:
            return sampling.result(Request(key, labels), start)

        return self._to_audio(self.in_batches(generate, len(start), seed, labels, start))

    def _to_audio(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values / np.float32(self.network.gain), -1, 1)

    def _as_clips(self, audio: Any) -> np.ndarray:
        waves, length = np.atleast_2d(as_waves(audio)), self._required_length()
        if not 0 < waves.shape[1] <= length:
            raise ValueError(
                f"The clip has {waves.shape[1]} samples, but this model takes from 1 to {length}. "
                "Cut it, and check that it has the model's sample rate."
            )
        return np.pad(waves, ((0, 0), (0, length - waves.shape[1])))

    def _required_length(self) -> int:
        if not self.length:
            raise ValueError(
                "This DiffWave is a vocoder: give `vocode` a mel. To make audio from nothing, "
                "load `diffwave_digits`, or make a model with `num_classes` or `unconditional`."
            )
        return self.length


def _noise_floor(wave: np.ndarray) -> float:
    """Speech is sparse in time and frequency, so the quietest bins hold only noise."""
    size = min(_NOISE_FRAME, len(wave))
    window = np.hanning(size + 2)[1:-1]
    frames = np.lib.stride_tricks.sliding_window_view(wave, size)[:: max(size // 4, 1)]
    power = np.abs(np.fft.rfft(frames * window)) ** 2 / np.sum(window**2)
    return math.sqrt(np.quantile(power, 0.25) / -math.log(0.75))  # Its power is exponential.
