"""DiffWave as a vocoder."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasgen import audio, noise, progress
from kerasgen.audio.mel import MelRecipe, RecipeLike, resolve_recipe
from kerasgen.audio.translation import Translation
from kerasgen.backend import to_numpy, to_tensors
from kerasgen.backend.threads import map_ahead
from kerasgen.checks import require_choice, require_finite, require_integer
from kerasgen.diffusion import samplers
from kerasgen.models.labelled_model import LabelledModel
from kerasgen.models.vocoder_tiles import TiledSampler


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
        recipe: RecipeLike | None = None,
        quality: str = "balanced",
        warm_start: bool | None = None,
        schedule: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> Any:
        """Turn mels into float32 audio in [-1, 1], at `sample_rate`.

        Each frame gives `hop` samples, or as many as last as long as a frame of `recipe`.

        Args:
            mel: `(frames, bands)`, a batch of them, or a list of any lengths. The result has the
                same form.
            steps: Passes of the denoiser, if not those of `quality`. From noise, the default is
                6. 0 gives the warm start alone.
            recipe: How the mel was made, if not by `mel_recipe`: a name in `audio.RECIPES`, such
                as "espnet", or an `audio.MelRecipe`.
            quality: "fast", "balanced" or "best".
            warm_start: Begin from an estimate of the audio instead of noise. On by default; the
                paper's architectures have none.
            schedule: Your own variances, smallest first, instead of `steps`.
            seed: The same seed gives the same audio. `None` gives fresh audio.
        """
        sampler, plan = self.tiled_sampler(steps, warm_start, schedule, quality)
        translation = self.translation(recipe)
        is_list = isinstance(mel, list | tuple) and all(np.ndim(item) == 2 for item in mel)
        if not is_list:
            mel = to_numpy(mel)
        is_single = not is_list and mel.ndim != 3
        mels = [translation.checked(item) for item in ([mel] if is_single else mel)]
        waves = [np.empty(translation.samples(len(item)), np.float32) for item in mels]
        base_seed = noise.resolve_seed(seed)
        for index, (item, wave) in enumerate(zip(mels, waves, strict=True)):
            run = functools.partial(self._run_tiles, sampler, plan, map_ahead, base_seed, index)
            tiles, filled = len(item) // sampler.tile_frames + 1, 0
            for piece in progress.track(translation.audio([item], run), "Vocoding", tiles):
                wave[filled : filled + len(piece)] = piece
                filled += len(piece)
        if is_list or is_single:
            return waves if is_list else waves[0]
        return np.array(waves, np.float32).reshape(len(mel), translation.samples(mel.shape[1]))

    def stream(
        self,
        mel_chunks: Iterable[Any],
        *,
        recipe: RecipeLike | None = None,
        quality: str = "balanced",
        steps: int | None = None,
        warm_start: bool | None = None,
        schedule: Sequence[float] | None = None,
        seed: int | None = None,
        live: bool = True,
    ) -> Iterator[np.ndarray]:
        """Yield audio while chunks of one mel, `(frames, bands)` of any sizes, still arrive.

        The pieces join without seams, and memory does not grow. With `live=False` the pieces are
        longer and cheaper, and join into `vocode`'s audio. The other arguments are `vocode`'s.
        """
        sampler, plan = self.tiled_sampler(steps, warm_start, schedule, quality)
        if live:
            sampler = dataclasses.replace(sampler, tile_frames=self.network.live_tile_frames)
        # Working ahead would hold back live audio until later chunks arrive.
        settings = (sampler, plan, map if live else map_ahead, noise.resolve_seed(seed), 0)
        translation = self.translation(recipe)
        chunks = translation.checked_chunks(mel_chunks)
        return translation.audio(chunks, functools.partial(self._run_tiles, *settings))

    def translation(self, recipe: RecipeLike | None) -> Translation:
        """What lets this vocoder take the mels of `recipe`."""
        self._require_vocoder()
        return Translation(None if recipe is None else resolve_recipe(recipe), self.mel_recipe)

    def tiled_sampler(
        self,
        steps: int | None = None,
        warm_start: bool | None = None,
        schedule: Sequence[float] | None = None,
        quality: str = "balanced",
    ) -> tuple[TiledSampler, samplers.Plan]:
        """The tile function and its coefficients, for the settings of `vocode`."""
        self._require_vocoder()
        network, has_start = self.network, self.network.start is not None
        require_choice("quality", quality, network.efforts)
        effort = network.efforts[quality]
        warm_start = has_start if warm_start is None else warm_start
        if warm_start and not has_start:
            raise ValueError('Only the "fast" architecture has a warm start. Drop `warm_start`.')
        if steps is not None:
            require_integer("steps", steps, 0 if warm_start else 1, len(network.betas))
        if schedule is None:
            usual = effort.steps if warm_start == has_start else None
            plan = network.default_plan(usual if steps is None else steps, warm_start)
        elif steps is None:
            plan = samplers.short_schedule(network.betas, schedule)
        else:
            raise ValueError("Pass `steps` or `schedule`, not both: a schedule sets the steps.")
        guidance = max(effort.guidance, 0 if warm_start else network.guidance_from_noise)
        effort = effort._replace(steps=len(plan.t), guidance=guidance)
        return TiledSampler(network, effort, warm_start, network.tile_frames), plan

    def tile_functions(self, sampler: TiledSampler) -> tuple[Callable[..., Any], ...]:
        """`sampler.prepare` and `sampler` itself, compiled."""
        prepare = self.generation_function((sampler, "prepare"), sampler.prepare)
        return prepare, self.generation_function(sampler, sampler)

    def _run_tiles(
        self,
        sampler: TiledSampler,
        plan: samplers.Plan,
        map_tiles: Callable[..., Iterator[Any]],
        seed: np.int32,
        index: int,
        chunks: Iterable[np.ndarray],
    ) -> Iterator[np.ndarray]:
        """Yield the audio of one mel, which arrives in `chunks`, as soon as each tile can run."""
        prepare, run = self.tile_functions(sampler)
        key, plan = to_tensors((noise.Key(seed, np.array([index], np.int32)), plan))
        carry = sampler.first_carry()
        tiles = map_tiles(
            lambda tile: (tile, prepare(tile.mel, tile.start, key)), sampler.windows(chunks)
        )
        for (_, start, frames), prepared in tiles:
            carry, wave = run(carry, prepared, start, frames, key, plan)
            first = int(start) - sampler.lag
            wave = to_numpy(wave)[0, max(-first, 0) * self.hop : (int(frames) - first) * self.hop]
            if len(wave):
                yield np.clip(require_finite(wave), -1, 1)

    def _require_vocoder(self) -> None:
        if not self.is_vocoder:
            raise ValueError(
                "This DiffWave makes whole clips with `sample`, and is no vocoder. Load one such "
                "as `diffwave_ljspeech`, or make one without `num_classes` and `unconditional`."
            )
