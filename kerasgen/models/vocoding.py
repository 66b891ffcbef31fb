"""DiffWave as a vocoder."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasgen import audio, noise, progress
from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.mel_checks import as_mel
from kerasgen.backend import to_numpy
from kerasgen.checks import require_finite, require_integer
from kerasgen.diffusion import samplers
from kerasgen.models.labelled_model import LabelledModel
from kerasgen.models.vocoder_tiles import TiledSampler

_UNKNOWN_LENGTH = 2**30


class Vocoding(LabelledModel):
    """The methods of `DiffWave` that turn mels into audio."""

    sample_rate: int
    mel_recipe: MelRecipe

    @property
    def hop(self) -> int:
        """Samples per mel frame."""
        return self.mel_recipe.hop

    def mel(self, wave: Any, sample_rate: int | None = None) -> np.ndarray:
        """The mel that this model expects: `(frames, bands)`, or a batch for a batch.

        Args:
            wave: Mono audio in [-1, 1], or int16: `(samples,)` or `(batch, samples)`.
            sample_rate: The rate of `wave`, if it is not the model's.
        """
        self._require_vocoder()
        waves = audio.resample(wave, sample_rate or self.sample_rate, self.sample_rate)
        if waves.ndim == 1:
            return self.mel_recipe(waves)
        return np.stack([self.mel_recipe(row) for row in waves])

    def vocode(
        self,
        mel: Any,
        steps: int | None = None,
        *,
        warm_start: bool | None = None,
        schedule: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> Any:
        """Turn mels into float32 audio in [-1, 1], with `hop` samples for each frame.

        Args:
            mel: `(frames, bands)`, a batch of them, or a list of any lengths. The result has the
                same form.
            steps: Passes of the denoiser. The default is 3 after a warm start and otherwise 6.
                0 gives the warm start alone.
            warm_start: Begin from a Griffin-Lim estimate instead of noise. On by default; the
                paper's architectures have none.
            schedule: Your own variances, smallest first, instead of `steps`.
            seed: The same seed gives the same audio. `None` gives fresh audio.
        """
        sampler, plan = self.tiled_sampler(steps, warm_start, schedule)
        is_list = isinstance(mel, list | tuple) and all(np.ndim(item) == 2 for item in mel)
        if not is_list:
            mel = to_numpy(mel)
        is_single = not is_list and mel.ndim != 3
        mels = [as_mel(item, self.mel_recipe) for item in ([mel] if is_single else mel)]
        waves = [np.empty(len(item) * self.hop, np.float32) for item in mels]
        base_seed = noise.resolve_seed(seed)
        for index, (item, wave) in enumerate(zip(mels, waves, strict=True)):
            pieces = self._run_tiles(sampler, plan, [item], base_seed, index)
            tiles, filled = len(item) // sampler.tile_frames + 1, 0
            for piece in progress.track(pieces, "Vocoding", tiles):
                wave[filled : filled + len(piece)] = piece
                filled += len(piece)
        if is_list or is_single:
            return waves if is_list else waves[0]
        return np.array(waves, np.float32).reshape(len(mel), mel.shape[1] * self.hop)

    def stream(
        self,
        mel_chunks: Iterable[Any],
        *,
        seed: int | None = None,
        live: bool = True,
        **settings: Any,
    ) -> Iterator[np.ndarray]:
        """Yield audio while chunks of one mel, `(frames, bands)` of any sizes, still arrive.

        The pieces join without seams, and memory does not grow. `settings` are `vocode`'s. With
        `live=False` the pieces are longer and cheaper, and join into exactly `vocode`'s audio.
        """
        sampler, plan = self.tiled_sampler(**settings)
        if live:
            sampler = dataclasses.replace(sampler, tile_frames=self.network.live_tile_frames)
        chunks = (as_mel(chunk, self.mel_recipe) for chunk in mel_chunks)
        return self._run_tiles(sampler, plan, chunks, noise.resolve_seed(seed), 0)

    def tiled_sampler(
        self,
        steps: int | None = None,
        warm_start: bool | None = None,
        schedule: Sequence[float] | None = None,
    ) -> tuple[TiledSampler, samplers.Plan]:
        """The tile function and its coefficients, for the settings of `vocode`."""
        self._require_vocoder()
        network = self.network
        warm_start = network.has_warm_start if warm_start is None else warm_start
        if warm_start and not network.has_warm_start:
            raise ValueError('Only the "fast" architecture has a warm start. Drop `warm_start`.')
        if steps is not None:
            require_integer("steps", steps, 0 if warm_start else 1, len(network.betas))
        if schedule is None:
            plan = network.default_plan(steps, warm_start)
        elif steps is None:
            plan = samplers.short_schedule(network.betas, schedule)
        else:
            raise ValueError("Pass `steps` or `schedule`, not both: a schedule sets the steps.")
        return TiledSampler(network, len(plan.t), warm_start, network.tile_frames), plan

    def _run_tiles(
        self,
        sampler: TiledSampler,
        plan: samplers.Plan,
        chunks: Iterable[np.ndarray],
        seed: np.int32,
        index: int,
    ) -> Iterator[np.ndarray]:
        """Yield the audio of one mel, which arrives in `chunks`, as soon as each tile can run."""
        run = self.generation_function(sampler, sampler)
        key = noise.Key(seed, np.array([index], np.int32))
        carry, start, offsets = sampler.first_carry(), sampler.first_start, sampler.mel_offsets
        pending, dropped = np.zeros((0, self.mel_recipe.bands), np.float32), 0
        source, frames = iter(chunks), _UNKNOWN_LENGTH
        while True:
            while frames == _UNKNOWN_LENGTH and dropped + len(pending) <= start + offsets[-1]:
                chunk = next(source, None)
                if chunk is None:
                    frames = dropped + len(pending)
                else:
                    pending = np.concatenate([pending, chunk])
            first = start - sampler.lag
            if max(first, 0) >= frames:
                return
            window = pending.take(start + offsets - dropped, axis=0, mode="clip")
            carry, wave = run(carry, window[None], np.int32(start), np.int32(frames), key, plan)
            wave = to_numpy(wave)[0, max(-first, 0) * self.hop : (frames - first) * self.hop]
            if len(wave):
                yield np.clip(require_finite(wave), -1, 1)
            start += sampler.tile_frames
            spent = int(np.clip(start + offsets[0] - dropped, 0, len(pending) - 1))
            pending, dropped = pending[spent:], dropped + spent

    def _require_vocoder(self) -> None:
        if not self.is_vocoder:
            raise ValueError(
                "This DiffWave makes whole clips with `sample`, and is no vocoder. Load one such "
                "as `diffwave_ljspeech`, or make one without `num_classes` and `unconditional`."
            )
