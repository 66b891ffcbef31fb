"""DiffWave (Kong et al. 2021): waveform diffusion, from a mel, a label or nothing."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from kerasgen import noise
from kerasgen.audio.mel import MelRecipe, RecipeLike, resolve_recipe
from kerasgen.audio.mel_checks import oriented
from kerasgen.audio.waves import as_clips, as_waves, to_float
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad
from kerasgen.batches import Crops, PairedCrops
from kerasgen.checks import (
    MOST_FEATURES,
    MOST_LAYERS,
    require_choice,
    require_integer,
    require_number,
)
from kerasgen.data.datasets import is_array, unpack_validation
from kerasgen.diffusion import process
from kerasgen.models.base import Batch
from kerasgen.models.clip_generation import ClipGeneration
from kerasgen.models.diffusion_sampler import hide_some
from kerasgen.models.sampler_loss import error_of_samples
from kerasgen.models.vocoding import Vocoding
from kerasgen.networks.clip_networks import FastClipNetwork, PaperClipNetwork
from kerasgen.networks.fast_vocoder import FastVocoder, Parts
from kerasgen.networks.paper_vocoder import VARIANTS, PaperVocoder
from kerasgen.networks.vocoder_starts import STARTS

# Channels, blocks, and blocks per cycle of dilations.
_VOCODER_SIZES = {"fast": (48, 4, 5), "base": (64, 30, 10), "large": (128, 30, 10)}
# Channels, and cycles of dilations.
_CLIP_SIZES = {"fast": (128, 2), "base": (64, 3), "large": (256, 3)}
_STEP_STREAM, _NOISE_STREAM, _FIRST_SMOOTHING_STREAM = 0, 1, 100
_MOST = {"channels": MOST_FEATURES, "num_blocks": MOST_LAYERS, "dilation_cycle": 24}
_MOST_RATE, _MOST_LENGTH = 384_000, 2**24
_VOCODER_VERSION = 2  # Of its stored config.
_SHORTEST_EXAMPLE = 8  # In frames.
_SPARE_FRAMES = 4  # Toolkits pad in different ways, so a mel and its audio may differ by this.


@keras.saving.register_keras_serializable("kerasgen")
class DiffWave(Vocoding, ClipGeneration):
    """A vocoder, or a generator of whole clips.

        model = DiffWave(sample_rate=22050)
        model.compile()
        model.fit(clips, epochs=100)  # A list of waveforms of any lengths.
        wave = model.vocode(model.mel(clips[0]))

        model = DiffWave(sample_rate=8000, num_classes=10)  # Or `unconditional=True`.
        model.compile()
        model.fit(clips, labels, epochs=100)
        waves = model.sample(4, labels=3)

    `model((noisy, t, mel))`, `model((noisy, t, labels))` or `model((noisy, t))` estimates the
    noise in `noisy`, `(batch, samples)`, at the steps `t`, `(batch,)`.

    Args:
        sample_rate: Samples per second. By default the recipe's, which is 22,050.
        architecture: "fast", which trains on a CPU, or the paper's "base" or "large".
        num_classes: The number of labels. It makes a generator.
        class_names: Names that may be used in place of label numbers.
        unconditional: Make a generator that takes no labels.
        length: The samples in a generator's clips; by default one second's. It makes a generator.
        guidance_scale: The default strength of labels. 1 is none, and 0 ignores the label.
        mel_recipe: An `audio.MelRecipe`, or a name in `audio.RECIPES`. By default Tacotron 2's.
        variant: Whose wiring the paper's vocoder has: "lmnt", "speechbrain" or "philsyn".
        channels: The residual width, if not the architecture's own.
        num_blocks: The number of residual blocks, likewise.
        dilation_cycle: Dilations double for this many blocks, then start again at 1. A
            generator's default lets every sample see the whole clip.
        start: The fast vocoder's warm start. "integration" predicts how the phase turns and adds
            the turns up. "griffin-lim" has no weights, and takes several times as long.
        restorer: Let the fast vocoder learn to restore the smooth mels of text-to-speech models.
        hints: Show its denoiser Griffin-Lim iterates. Steps are then much slower.
        sampler_loss: The weight of a spectral loss on the fast vocoder's own samples. It suits
            the end of training: about 50 makes speech cleaner, and a step much slower.
        seed: Fixes the noise and the crops in training.
    """

    data_kind = "audio"

    def __init__(
        self,
        sample_rate: int | None = None,
        architecture: str = "fast",
        *,
        num_classes: int | None = None,
        class_names: Sequence[str] | None = None,
        unconditional: bool = False,
        length: int | None = None,
        guidance_scale: float = 2.0,
        mel_recipe: RecipeLike | None = None,
        variant: str = "lmnt",
        channels: int | None = None,
        num_blocks: int | None = None,
        dilation_cycle: int | None = None,
        start: str = "integration",
        restorer: bool = True,
        hints: bool = False,
        sampler_loss: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, class_names, **kwargs)
        require_choice("architecture", architecture, _VOCODER_SIZES)
        if unconditional and self.num_classes:
            raise ValueError("An `unconditional` model takes no labels. Drop it or the classes.")
        self.is_vocoder = not (unconditional or self.num_classes or length is not None)
        has_variants = self.is_vocoder and architecture != "fast"
        require_choice("variant", variant, VARIANTS if has_variants else ("lmnt",))
        require_choice("start", start, STARTS)
        self.parts = Parts(start, bool(restorer), bool(hints))
        if (sampler_loss or self.parts != Parts()) and (has_variants or not self.is_vocoder):
            raise ValueError(
                'Only a "fast" vocoder has a `start`, `restorer`, `hints` or `sampler_loss`. '
                "Drop it."
            )
        self.sampler_loss = require_number("sampler_loss", sampler_loss, 0)
        if sample_rate is not None:
            sample_rate = require_integer("sample_rate", sample_rate, 1, _MOST_RATE)
        self.architecture, self.variant = architecture, variant
        self.guidance_scale = require_number("guidance_scale", guidance_scale)
        if self.is_vocoder:
            self.mel_recipe = _recipe_for(sample_rate, mel_recipe)
            self.sample_rate, self.length = self.mel_recipe.sample_rate, None
            self.settings = ("quality", "steps", "warm_start", "schedule")
        elif mel_recipe is None:
            self.sample_rate = sample_rate or MelRecipe.sample_rate
            self.length = (
                self.sample_rate
                if length is None
                else require_integer("length", length, 1, _MOST_LENGTH)
            )
            self.sample_shape = (self.length,)
            self.settings = ("sampler", "steps", "guidance_scale", "schedule")
        else:
            raise ValueError(
                "Only a vocoder has a `mel_recipe`. Drop it, or the generator's options."
            )
        self._set_size(channels, num_blocks, dilation_cycle)
        with self.policy_scope():
            network = self._make_network()
        # Inside the sampler's loop, XLA's gradients of convolutions are over ten times slower.
        self.trains_with_xla = architecture == "fast" and not sampler_loss
        self.default_batch_size = network.batch_size
        self.adopt(network, network.loss_names + ("sampler_loss",) * bool(sampler_loss))

    def _set_size(self, channels: int | None, num_blocks: int | None, cycle: int | None) -> None:
        default = _VOCODER_SIZES[self.architecture]
        if self.length:
            width, cycles = _CLIP_SIZES[self.architecture]
            stride = FastClipNetwork.hop_for(self.sample_rate) if self.architecture == "fast" else 1
            # A cycle of n blocks reaches 2^n - 1 positions each way.
            usual = cycle or math.ceil(math.log2(self.length / stride / cycles + 1))
            default = (width, cycles * usual, usual)
        given = {"channels": channels, "num_blocks": num_blocks, "dilation_cycle": cycle}
        self.channels, self.num_blocks, self.dilation_cycle = (
            require_integer(name, own if size is None else size, 1, _MOST[name])
            for (name, size), own in zip(given.items(), default, strict=True)
        )

    def _make_network(self) -> Any:
        dilations = [2 ** (i % self.dilation_cycle) for i in range(self.num_blocks)]
        size = (self.channels, dilations, "network")
        if self.length and self.architecture == "fast":
            return FastClipNetwork(self.sample_rate, self.num_classes, *size)
        if self.length:
            return PaperClipNetwork(self.num_classes, *size)
        if self.architecture == "fast":
            return FastVocoder(self.mel_recipe, self.parts, *size)
        return PaperVocoder(self.mel_recipe, self.architecture, VARIANTS[self.variant], *size)

    @property
    def data_form(self) -> int:
        return self.sample_rate

    def get_config(self) -> dict[str, Any]:
        names = ["architecture", "channels", "num_blocks", "dilation_cycle"]
        names += ["sample_rate", "length", "guidance_scale"] if self.length else ["variant"]
        names += ["sampler_loss"] if self.sampler_loss else []
        config = {**super().get_config(), **{name: getattr(self, name) for name in names}}
        if self.length:
            return config
        parts = self.parts._asdict() if self.architecture == "fast" else {}
        recipe = dataclasses.asdict(self.mel_recipe)
        return {**config, **parts, "mel_recipe": recipe, "version": _VOCODER_VERSION}

    @classmethod
    def upgraded(cls, config: dict[str, Any]) -> dict[str, Any]:
        """A vocoder's config of version 1 has no number, and relied on other defaults."""
        if "version" in config or "mel_recipe" not in config:
            return config
        config = {**config, "version": _VOCODER_VERSION}
        recipe = config["mel_recipe"]
        if isinstance(recipe, dict) and recipe.get("max_frequency") is None:
            config["mel_recipe"] = {**recipe, "max_frequency": "auto"}
        parts = Parts("griffin-lim", restorer=False, hints=True)._asdict()
        return {**parts, **config} if config.get("architecture", "fast") == "fast" else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(cls.upgraded(config))
        if config.pop("version", _VOCODER_VERSION) != _VOCODER_VERSION:
            raise ValueError("This vocoder is from a later release. Upgrade kerasgen.")
        return cls(**config)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        *,
        recipe: RecipeLike | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train on clips at `sample_rate`, or on mels and their clips. See `GenerativeModel.fit`.

        `recipe` says how given mels were made, as in `vocode`, those of `validation_data` too.
        """
        if recipe is not None:
            x, y = self._translated(x, y, recipe)
            if (validation := kwargs.get("validation_data")) is not None:
                mels, clips, weights = unpack_validation(validation)
                kwargs["validation_data"] = (*self._translated(mels, clips, recipe), weights)
        return super().fit(x, y, batch_size, epochs, **kwargs)

    def _translated(self, x: Any, y: Any, recipe: RecipeLike) -> tuple[Any, Any]:
        x, y = _unzipped(x, y) if is_array(x) and len(x) else (x, None)
        if y is None:
            raise ValueError(
                "`recipe` describes the mels in `fit(mels, clips)`, as lists or arrays. To train "
                "on audio alone for another recipe, make the model with that `mel_recipe`."
            )
        return self._as_pairs(x, y, recipe)

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        if not isinstance(inputs, tuple | list) or len(inputs) not in (3, 2 if self.length else 3):
            raise ValueError(
                "Call a DiffWave on `(noisy, t, mel)`, `(noisy, t, labels)` or `(noisy, t)`. To "
                "make audio, use `vocode` or `sample`."
            )
        noisy, t, *given = (ops.cast(x, "float32") for x in inputs)
        network, t = self.network, ops.reshape(t, (-1,))
        if self.length:
            labels = given[0] if given else ops.zeros_like(t) + (self.num_classes or 0)
            output = network(noisy, t, self.batch_labels(labels))
        else:
            output = network(noisy, t, network.condition(given[0]))
        level = process.level_at(network.betas, t, rank=2)
        return process.estimate_noise(network.prediction, output, noisy, level)

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        """The paper's Algorithm 1."""
        network = self.network
        t = ops.floor(noise.spread_uniform(key, _STEP_STREAM) * len(network.betas))
        level = process.level_at(network.betas, t, rank=2)

        def error(clean: Tensor, epsilon: Tensor, condition: Any) -> Tensor:
            output = network(process.add_noise(clean, epsilon, level), t, condition)
            return output - process.target(network.prediction, clean, epsilon, level)

        if self.length:
            clean = ops.reshape(to_float(batch.data), (-1, self.length)) * network.gain
            labels = self.batch_labels(batch.labels)
            labels = hide_some(labels, self.num_classes, key) if training else labels
            epsilon = noise.normal(key, _NOISE_STREAM, (self.length,))
            return {"denoiser_loss": ops.mean(ops.square(error(clean, epsilon, labels)), axis=1)}
        mel, clean = self._mel_and_audio(batch, key)
        condition = network.condition(mel)
        epsilon = network.draw_noise(key, _NOISE_STREAM, condition)
        losses = network.losses_of(error(clean, epsilon, condition), clean, condition)
        if self.sampler_loss:
            losses["sampler_loss"] = self.sampler_loss * error_of_samples(
                network, clean, condition, key
            )
        return losses

    def _mel_and_audio(self, batch: Batch, key: noise.Key) -> tuple[Tensor, Tensor]:
        """A vocoder's batch holds audio, whose mel is computed here, or a mel and its audio."""
        if len(batch.data.shape) == 3:
            spare = (_SPARE_FRAMES + 1) * self.hop
            waves = pad(to_float(batch.labels), ((0, 0), (0, spare)))
            return ops.cast(batch.data, "float32"), waves[:, : ops.shape(batch.data)[1] * self.hop]
        waves = to_float(batch.data)[:, : ops.shape(batch.data)[1] // self.hop * self.hop]
        mel = self.mel_recipe.from_magnitude(self.mel_recipe.stft(waves).magnitude())
        return self.network.training_mel(mel, key, _FIRST_SMOOTHING_STREAM), waves

    def check_batch(self, data: Any, labels: Any) -> None:
        if not self.length and len(data.shape) == 3 and labels is not None:
            self.translation(None).checked(data[0])  # A dataset's axes cannot be swapped for it.
            self._as_pairs(data, labels)
            data = labels
        waves = as_waves(data)
        shortest = self.length or _SHORTEST_EXAMPLE * self.hop
        if waves.ndim != 2 or not shortest <= waves.shape[1] <= (self.length or math.inf):
            raise ValueError(
                f"The dataset gives audio of shape {waves.shape}. Expected batches, (batch, "
                f"samples), of {'exactly' if self.length else 'at least'} {shortest} samples."
            )
        if self.num_classes:
            self.required_labels(labels, len(waves))

    def array_arguments(
        self, x: Any, y: Any, sample_weight: Any, options: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        options = dict(options)
        sizes = (
            self.length or self.network.crop_frames * self.hop,
            options.pop("batch_size") or self.default_batch_size,
            options.pop("steps_per_epoch", None),
        )
        stream = self.batch_stream(options, training)
        x, y = _unzipped(x, y)
        if self.length:
            clips = as_clips(x)
            labels = self.training_labels(y, len(clips))
            crops = Crops(clips, labels, sample_weight, *sizes, **stream)
        elif y is None:
            crops = Crops(as_clips(x), None, sample_weight, *sizes, **stream)
        else:
            mels, clips = self._as_pairs(x, y)
            frames = (mels, self.hop, self.mel_recipe.floor)
            crops = PairedCrops(*frames, clips, None, sample_weight, *sizes, **stream)
        return {**options, "x": crops, **({"shuffle": False} if training else {})}

    def _as_pairs(
        self, mels: Any, waves: Any, recipe: RecipeLike | None = None
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        if np.ndim(mels[0]) < 2 or len(mels) != len(waves):
            raise ValueError(
                "A vocoder trains on audio alone, or on as many mels as clips: `fit(mels, clips)`. "
                "For labels, make a model with `num_classes`."
            )
        translation = self.translation(recipe)
        mels = (translation.checked(oriented(mel, translation.source.bands)) for mel in mels)
        pairs = map(translation.pair, mels, as_clips(waves))
        mels, clips = map(list, zip(*pairs, strict=True))
        for i, (mel, clip) in enumerate(zip(mels, clips, strict=True)):
            if abs(len(mel) - len(clip) / self.hop) > _SPARE_FRAMES:
                raise ValueError(
                    f"Mel {i} has {len(mel)} frames, but its clip has {len(clip) // self.hop}, at "
                    f"{self.hop} samples each. Align them, and check the clip's sample rate."
                )
        return mels, clips


def _unzipped(x: Any, y: Any) -> tuple[Any, Any]:
    """`x` and `y`, also from a list of their pairs."""
    if isinstance(x[0], tuple) and y is None:
        x, y = zip(*x, strict=True)
    return x, y


def _recipe_for(sample_rate: int | None, recipe: Any) -> MelRecipe:
    if recipe is None:
        return MelRecipe(sample_rate or MelRecipe.sample_rate)
    recipe = resolve_recipe(recipe)
    if sample_rate not in (None, recipe.sample_rate):
        raise ValueError(
            f"`sample_rate` is {sample_rate}, but the mel recipe is for {recipe.sample_rate} "
            f"Hz. Pass `mel_recipe=audio.MelRecipe(sample_rate={sample_rate})`."
        )
    return recipe
