"""DiffWave as a vocoder."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import audio, noise, progress, streams
from kerasgen.audio.mel import MelRecipe, RecipeLike, resolve_recipe
from kerasgen.audio.translation import Translation
from kerasgen.backend import Tensor, to_numpy, to_tensors
from kerasgen.backend.threads import map_ahead
from kerasgen.catalogue import BUNDLED
from kerasgen.checks import require_choice, require_finite, require_integer
from kerasgen.data.datasets import is_array, unpack_validation
from kerasgen.diffusion import samplers
from kerasgen.export.endpoints import Endpoint
from kerasgen.metrics import speech
from kerasgen.models.base import Batch, GenerativeModel
from kerasgen.models.diffwave import exports
from kerasgen.models.diffwave.networks.fast_vocoder import FastVocoder, Parts
from kerasgen.models.diffwave.networks.paper_vocoder import VARIANTS, PaperVocoder
from kerasgen.models.diffwave.networks.residual_stack import StackSize
from kerasgen.models.diffwave.sampler_loss import error_of_samples
from kerasgen.models.diffwave.tiles import TiledSampler
from kerasgen.models.diffwave.vocoder_data import Recordings, paired
from kerasgen.models.spaces.waves import unzipped

_SIZES = {"fast": (48, 4, 5), "base": (64, 30, 10), "large": (128, 30, 10)}  # As `StackSize`.
_PREVIEW_SECONDS = 5
_SCORED_SECONDS = 20  # PESQ's library cannot take recordings of many sentences.


class Vocoder:
    """The task of a `DiffWave` that turns mels into audio. The model has these methods too."""

    verbs, settings = ("vocode", "export"), ("quality", "steps", "warm_start", "schedule")
    length, usage = None, "wave = model.vocode(mel, seed=0)"
    wrong_task = (
        "This DiffWave is a vocoder: give `vocode` a mel. To make audio from nothing, load "
        "`diffwave_digits`, or make a model with `num_classes` or `unconditional`."
    )

    def __init__(
        self, model: GenerativeModel, size: StackSize, rate: int | None, recipe: Any, parts: Parts
    ) -> None:
        recipe = resolve_recipe(recipe or MelRecipe(rate or MelRecipe.sample_rate))
        if rate not in (None, recipe.sample_rate):
            raise ValueError(
                f"`sample_rate` is {rate}, but the mel recipe is for {recipe.sample_rate} Hz. Pass "
                f"`mel_recipe=audio.MelRecipe(sample_rate={rate})`."
            )
        self.model, self.recipe = model, recipe
        self.size = size.or_else(*_SIZES[model.architecture])
        shape = (self.size.channels, self.size.dilations, "network")
        if model.architecture == "fast":
            self.network: Any = FastVocoder(recipe, parts, *shape)
        else:
            self.network = PaperVocoder(recipe, model.architecture, VARIANTS[model.variant], *shape)
        crop = (self.network.crop_frames * recipe.hop,)
        self.space = Recordings(recipe.sample_rate, crop, recipe=recipe)

    def mel(self, wave: Any, sample_rate: int | None = None) -> np.ndarray:
        """The mel that this model expects: `(frames, bands)`, or a batch for a batch.

        Args:
            wave: Mono audio in [-1, 1], or int16: `(samples,)` or `(batch, samples)`.
            sample_rate: The rate of `wave`, if it is not the model's.
        """
        waves = audio.resample(wave, sample_rate or self.space.sample_rate, self.space.sample_rate)
        if waves.ndim == 1:
            return self.recipe(waves)
        return np.stack([self.recipe(row) for row in waves])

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
        sampler = sampler.for_live_audio() if live else sampler
        # Working ahead would hold back live audio until later chunks arrive.
        settings = (sampler, plan, map if live else map_ahead, noise.resolve_seed(seed), 0)
        translation = self.translation(recipe)
        chunks = translation.checked_chunks(mel_chunks)
        return translation.audio(chunks, functools.partial(self._run_tiles, *settings))

    def translation(self, recipe: RecipeLike | None) -> Translation:
        """What lets this vocoder take the mels of `recipe`."""
        return Translation(None if recipe is None else resolve_recipe(recipe), self.recipe)

    def tiled_sampler(
        self,
        steps: int | None = None,
        warm_start: bool | None = None,
        schedule: Sequence[float] | None = None,
        quality: str = "balanced",
    ) -> tuple[TiledSampler, samplers.Plan]:
        """The tile function and its coefficients, for the settings of `vocode`."""
        network, has_start = self.network, self.network.start is not None
        require_choice("quality", quality, network.efforts)
        effort = network.efforts[quality]
        warm_start = has_start if warm_start is None else warm_start
        if warm_start and not has_start:
            raise ValueError('Only the "fast" architecture has a warm start. Drop `warm_start`.')
        if steps is not None:
            require_integer("steps", steps, 0 if warm_start else 1, len(network.process.betas))
        if schedule is None:
            usual = effort.steps if warm_start == has_start else None
            plan = network.default_plan(usual if steps is None else steps, warm_start)
        elif steps is None:
            plan = samplers.short_schedule(network.process.betas, schedule)
        else:
            raise ValueError("Pass `steps` or `schedule`, not both: a schedule sets the steps.")
        guidance = max(effort.guidance, 0 if warm_start else network.guidance_from_noise)
        effort = effort._replace(steps=len(plan.t), guidance=guidance)
        return TiledSampler(network, effort, warm_start, network.tile_frames), plan

    def tile_functions(self, sampler: TiledSampler) -> tuple[Callable[..., Any], ...]:
        """`sampler.prepare` and `sampler` itself, compiled."""
        prepare = self.model.generation_function((sampler, "prepare"), sampler.prepare)
        return prepare, self.model.generation_function(sampler, sampler)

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
            first, hop = int(start) - sampler.lag, self.recipe.hop
            wave = to_numpy(wave)[0, max(-first, 0) * hop : (int(frames) - first) * hop]
            if len(wave):
                yield np.clip(require_finite(wave), -1, 1)

    # Training.

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        """The paper's Algorithm 1, and the losses of the network's other parts."""
        network, (clean, mel) = self.network, batch.data
        if mel is None:
            mel = self.recipe.from_magnitude(self.recipe.stft(clean).magnitude())
            mel = network.training_mel(mel, key)
        condition = network.condition(mel)
        epsilon = network.draw_noise(key, streams.TRAINING_NOISE, condition)
        denoise = functools.partial(network, condition=condition)
        error = network.process.denoising_error(denoise, clean, epsilon, key)
        losses = network.losses_of(error, clean, condition)
        if weight := self.model.sampler_loss:
            losses["sampler_loss"] = weight * error_of_samples(network, clean, condition, key)
        return losses

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        if not isinstance(inputs, tuple | list) or len(inputs) != 3:
            raise ValueError("Call a vocoder on `(noisy, t, mel)`. To make audio, use `vocode`.")
        noisy, t, mel = (ops.cast(x, "float32") for x in inputs)
        network, t = self.network, ops.reshape(t, (-1,))
        return network.process.noise_in(noisy, t, network(noisy, t, network.condition(mel)))

    def translated(self, data: Any, recipe: RecipeLike) -> tuple[Any, Any, Any]:
        """Mels of `recipe` in the model's own, with their clips and weights."""
        x, y, weights = unpack_validation(data)
        x, y = unzipped(x, y) if is_array(x) and len(x) else (x, None)
        if y is None:
            raise ValueError(
                "`recipe` describes the mels in `fit(mels, clips)`, as lists or arrays. To train "
                "on audio alone for another recipe, make the model with that `mel_recipe`."
            )
        return *paired(x, y, self.translation(recipe)), weights

    # Previews, scores and exports.

    def preview(self, examples: Any = None) -> np.ndarray:
        rate = self.recipe.sample_rate
        examples = examples or [audio.read(BUNDLED / "diffwave_ljspeech/sample.flac", rate)]
        return self.vocode(self.mel(examples[0][: _PREVIEW_SECONDS * rate]), seed=0)

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        rate, rows, figures = self.recipe.sample_rate, [], {}
        for clip in progress.track(x, "Scoring", len(x)):
            pair = (real := clip[: _SCORED_SECONDS * rate], self.vocode(self.mel(real), seed=seed))
            distance = speech.mel_distance(*pair, self.recipe)
            rows.append((distance, speech.pesq(*pair, rate), speech.stoi(*pair, rate)))
        for name, values in zip(("mel distance", "PESQ", "STOI"), np.transpose(rows), strict=True):
            if len(scored := values[~np.isnan(values)]):  # A clip may be too short or too quiet.
                figures[name] = float(scored.mean())
            figures[f"{name} examples"] = len(scored)
        return figures

    def endpoints(self, settings: dict[str, Any]) -> dict[str, Endpoint]:
        return exports.endpoints(self, settings)
