"""DiffWave (Kong et al. 2021): waveform diffusion, as a vocoder."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasgen import audio, noise, progress
from kerasgen.audio.mel import MelRecipe, resolve_recipe
from kerasgen.audio.mel_checks import as_mel
from kerasgen.audio.waves import as_waves
from kerasgen.backend import Tensor, to_numpy
from kerasgen.batches import Crops
from kerasgen.checks import require_choice, require_finite, require_integer
from kerasgen.diffusion import process, samplers, schedules
from kerasgen.models.base import Batch, GenerativeModel
from kerasgen.models.vocoder_tiles import TiledSampler
from kerasgen.networks.fast_vocoder import FastVocoder
from kerasgen.networks.paper_vocoder import PaperVocoder
from kerasgen.networks.vocoder import VocoderNetwork

# Channels, blocks, and blocks per cycle of dilations.
_SIZES = {"fast": (64, 8, 5), "base": (64, 30, 10), "large": (128, 30, 10)}
# The training schedule, and the six variances of fast sampling.
_PAPER_SCHEDULES = {
    "base": (schedules.linear(50, 1e-4, 0.05), (1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5)),
    "large": (schedules.linear(200, 1e-4, 0.02), (1e-4, 1e-3, 0.01, 0.05, 0.2, 0.7)),
}
_STEP_STREAM, _NOISE_STREAM = 0, 1
_SHORTEST_EXAMPLE = 8  # In frames.
_UNKNOWN_LENGTH = 2**30


@keras.saving.register_keras_serializable("kerasgen")
class DiffWave(GenerativeModel):
    """A vocoder: it turns mel spectrograms into audio.

        model = DiffWave(sample_rate=22050)
        model.compile()
        model.fit(clips, epochs=100)  # A list of waveforms of any lengths.
        wave = model.vocode(model.mel(clips[0]))

    `model((noisy, t, mel))` estimates the noise in `noisy`, `(batch, frames * hop)`, at the
    steps `t`, `(batch,)`, given `mel`, `(batch, frames, bands)`.

    Args:
        sample_rate: Samples per second. By default the recipe's, which is 22,050.
        architecture: "fast", which trains on a CPU, or the paper's "base" or "large".
        mel_recipe: An `audio.MelRecipe`, or a name in `audio.RECIPES`. By default Tacotron 2's.
        channels: The residual width, if not the architecture's own.
        num_blocks: The number of residual blocks, likewise.
        dilation_cycle: Dilations double for this many blocks, then start again at 1.
        seed: Fixes the noise and the crops in training.
    """

    network: VocoderNetwork
    settings = ("steps", "warm_start", "schedule")

    def __init__(
        self,
        sample_rate: int | None = None,
        architecture: str = "fast",
        *,
        mel_recipe: str | dict[str, Any] | MelRecipe | None = None,
        channels: int | None = None,
        num_blocks: int | None = None,
        dilation_cycle: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_choice("architecture", architecture, _SIZES)
        if mel_recipe is None:
            mel_recipe = MelRecipe() if sample_rate is None else MelRecipe(int(sample_rate))
        self.mel_recipe = recipe = resolve_recipe(mel_recipe)
        if sample_rate not in (None, recipe.sample_rate):
            raise ValueError(
                f"`sample_rate` is {sample_rate}, but the mel recipe is for {recipe.sample_rate} "
                f"Hz. Pass `mel_recipe=audio.MelRecipe(sample_rate={sample_rate})`."
            )
        self.architecture = architecture
        given = (channels, num_blocks, dilation_cycle)
        self.channels, self.num_blocks, self.dilation_cycle = (
            default if size is None else size
            for size, default in zip(given, _SIZES[architecture], strict=True)
        )
        if min(self.channels, self.num_blocks, self.dilation_cycle) < 1:
            raise ValueError("`channels`, `num_blocks` and `dilation_cycle` must be at least 1.")
        dilations = [2 ** (i % self.dilation_cycle) for i in range(self.num_blocks)]
        network: VocoderNetwork
        with self.policy_scope():
            if architecture == "fast":
                network = FastVocoder(recipe, self.channels, dilations, "network")
            else:
                betas = _PAPER_SCHEDULES[architecture]
                network = PaperVocoder(recipe, self.channels, dilations, *betas, "network")
        self.adopt(network, network.loss_names)

    @property
    def sample_rate(self) -> int:
        return self.mel_recipe.sample_rate

    @property
    def hop(self) -> int:
        """Samples per mel frame."""
        return self.mel_recipe.hop

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "architecture": self.architecture,
            "mel_recipe": dataclasses.asdict(self.mel_recipe),
            "channels": self.channels,
            "num_blocks": self.num_blocks,
            "dilation_cycle": self.dilation_cycle,
        }

    # Generation.

    def mel(self, wave: Any, sample_rate: int | None = None) -> np.ndarray:
        """The mel that this model expects: `(frames, bands)`, or a batch for a batch.

        Args:
            wave: Mono audio in [-1, 1], or int16: `(samples,)` or `(batch, samples)`.
            sample_rate: The rate of `wave`, if it is not the model's.
        """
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
        self, mel_chunks: Iterable[Any], *, seed: int | None = None, **settings: Any
    ) -> Iterator[np.ndarray]:
        """Yield audio while chunks of one mel, `(frames, bands)` of any sizes, still arrive.

        The pieces join without seams, and memory does not grow. `settings` are `vocode`'s.
        """
        sampler, plan = self.tiled_sampler(**settings)
        sampler = dataclasses.replace(sampler, tile_frames=2 * self.network.reach)
        chunks = (as_mel(chunk, self.mel_recipe) for chunk in mel_chunks)
        return self._run_tiles(sampler, plan, chunks, noise.resolve_seed(seed), 0)

    def tiled_sampler(
        self,
        steps: int | None = None,
        warm_start: bool | None = None,
        schedule: Sequence[float] | None = None,
    ) -> tuple[TiledSampler, samplers.Plan]:
        """The tile function and its coefficients, for the settings of `vocode`."""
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

    # Training.

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        if not isinstance(inputs, tuple | list) or len(inputs) != 3:
            raise ValueError("Call a DiffWave on `(noisy, t, mel)`. To make audio, use `vocode`.")
        noisy, t, mel = (ops.cast(x, "float32") for x in inputs)
        network = self.network
        output = network(noisy, t, network.condition(mel))
        level = process.level_at(network.betas, t, rank=2)
        return process.estimate_noise(network.prediction, output, noisy, level)

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        """The paper's Algorithm 1, on waveforms whose mels are computed on the way."""
        network, recipe = self.network, self.mel_recipe
        frames = ops.shape(batch.data)[1] // self.hop
        clean = ops.cast(batch.data[:, : frames * self.hop], "float32")
        if keras.backend.standardize_dtype(batch.data.dtype) == "int16":
            clean = clean / 32768
        condition = network.condition(recipe.from_magnitude(recipe.stft(clean).magnitude()))
        t = ops.floor(noise.spread_uniform(key, _STEP_STREAM) * len(network.betas))
        level = process.level_at(network.betas, t, rank=2)
        white = ops.reshape(noise.normal(key, _NOISE_STREAM, (frames, self.hop)), ops.shape(clean))
        epsilon = network.colour(white, condition)
        output = network(process.add_noise(clean, epsilon, level), t, condition)
        error = output - process.target(network.prediction, clean, epsilon, level)
        return network.losses_of(error, clean, condition)

    def check_batch(self, data: Any, labels: Any) -> None:
        waves, shortest = as_waves(data), _SHORTEST_EXAMPLE * self.hop
        if waves.ndim != 2 or waves.shape[1] < shortest:
            raise ValueError(
                f"The dataset gives audio of shape {waves.shape}. Expected batches, "
                f"(batch, samples), of at least {shortest} samples."
            )

    def array_arguments(
        self, x: Any, y: Any, sample_weight: Any, options: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        if y is not None:
            raise ValueError("A vocoder trains on audio alone and computes its mels. Drop `y`.")
        clips = [as_waves(clip) for clip in ([x] if len(x) and np.ndim(x[0]) == 0 else x)]
        if any(clip.ndim != 1 for clip in clips):
            raise ValueError("Each clip must be mono, (samples,). Load it with `audio.read`.")
        options = dict(options)
        crops = Crops(
            clips,
            sample_weight,
            self.network.crop_frames * self.hop,
            options.pop("batch_size") or self.network.batch_size,
            options.pop("steps_per_epoch", None),
            seed=self.seed,
            first_step=int(self.trained_steps.numpy()) if training else None,
        )
        return {**options, "x": crops, **({"shuffle": False} if training else {})}
