"""The `DiffWave` class, which hands its work to one of two tasks."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Self

import keras

from kerasgen import families
from kerasgen.audio.mel import RecipeLike
from kerasgen.checks import require_choice, require_integer, require_number
from kerasgen.data.source import Source
from kerasgen.models.base import AVERAGE_DECAY, GenerativeModel
from kerasgen.models.conditions import classes_of_data
from kerasgen.models.diffwave.clips import ClipGenerator
from kerasgen.models.diffwave.networks.fast_vocoder import Parts
from kerasgen.models.diffwave.networks.paper_vocoder import VARIANTS
from kerasgen.models.diffwave.networks.residual_stack import StackSize
from kerasgen.models.diffwave.networks.vocoder_starts import STARTS
from kerasgen.models.diffwave.vocoder import Vocoder
from kerasgen.models.spaces.base import Space

_CONFIG_VERSION = 2
_HIGHEST_RATE = 384_000


def _of_task[**Arguments, Result](
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate["DiffWave", Arguments], Result]:
    """A task's `method` as the model's own, with its signature and docstring."""

    @functools.wraps(method)
    def forward(model: "DiffWave", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        if not hasattr(model.task, method.__name__):
            raise ValueError(model.task.wrong_task)
        return getattr(model.task, method.__name__)(*args, **kwargs)

    return forward


@families.register("diffwave")
class DiffWave(GenerativeModel):
    """A vocoder, which turns mels into audio, or a generator of whole clips.

        model = DiffWave(sample_rate=22050)
        model.compile()
        model.fit(clips, epochs=100)  # A list of waveforms of any lengths.
        wave = model.vocode(model.mel(clips[0]))

        model = DiffWave(sample_rate=8000, num_classes=10)  # Or `unconditional=True`.
        model.compile()
        model.fit(clips, labels, epochs=100)
        waves = model.sample(4, labels=3)

    A vocoder has the methods of `Vocoder`, and a generator those of `ClipGenerator`.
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
        average_decay: Of the moving average of the weights, which generation uses.
        **kwargs: Keras's own, such as `name` and `dtype`.
    """

    data_kinds = ("audio",)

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
        seed: int = 0,
        average_decay: float = AVERAGE_DECAY,
        **kwargs: Any,
    ) -> None:
        super().__init__(Space(), num_classes, class_names, seed, average_decay, **kwargs)
        if unconditional and self.num_classes:
            raise ValueError("An `unconditional` model takes no labels. Drop it or the classes.")
        is_vocoder = not (unconditional or self.num_classes or length is not None)
        is_fast = require_choice("architecture", architecture, ("fast", "base", "large")) == "fast"
        require_choice("variant", variant, VARIANTS if is_vocoder and not is_fast else ("lmnt",))
        parts = Parts(require_choice("start", start, STARTS), bool(restorer), bool(hints))
        if (sampler_loss or parts != Parts()) and not (is_fast and is_vocoder):
            raise ValueError("Only a fast vocoder has a start, restorer, hints or sampler_loss.")
        if mel_recipe is not None and not is_vocoder:
            raise ValueError("Only a vocoder has a `mel_recipe`. Drop it, or `length` and classes.")
        if sample_rate is not None:
            sample_rate = require_integer("sample_rate", sample_rate, 1, _HIGHEST_RATE)
        self.architecture, self.variant, self.unconditional = architecture, variant, False
        self.start, self.restorer, self.hints = parts
        self.sampler_loss = require_number("sampler_loss", sampler_loss, 0)
        self.guidance_scale = require_number("guidance_scale", guidance_scale)
        size = StackSize(channels, num_blocks, dilation_cycle)
        with self.policy_scope():
            if is_vocoder:
                self.task: Any = Vocoder(self, size, sample_rate, mel_recipe, parts)
            else:
                self.task = ClipGenerator(self, size, sample_rate, length)
        task = self.task
        self.channels, self.num_blocks, self.dilation_cycle = task.size
        self.space, self.verbs, self.settings = task.space, task.verbs, task.settings
        self.sample_rate, self.length, self.mel_recipe = self.space.form, task.length, task.recipe
        # Inside the sampler's loop, XLA's gradients of convolutions are over ten times slower.
        self.trains_with_xla = is_fast and not sampler_loss
        self.default_batch_size = task.network.batch_size
        self.adopt(task.network, task.network.loss_names + ("sampler_loss",) * bool(sampler_loss))

    mel, vocode, stream = _of_task(Vocoder.mel), _of_task(Vocoder.vocode), _of_task(Vocoder.stream)
    sample, sampling = _of_task(ClipGenerator.sample), _of_task(ClipGenerator.sampling)
    denoise, interpolate = _of_task(ClipGenerator.denoise), _of_task(ClipGenerator.interpolate)
    sampling_function = _of_task(ClipGenerator.sampling_function)
    _translated = _of_task(Vocoder.translated)
    # Both tasks have these.
    objective, forward_pass = _of_task(Vocoder.objective), _of_task(Vocoder.forward_pass)
    preview, figures = _of_task(Vocoder.preview), _of_task(Vocoder.figures)
    endpoints, usage = _of_task(Vocoder.endpoints), property(lambda self: self.task.usage)
    hop = property(lambda self: self.mel_recipe.hop, doc="A vocoder's samples per mel frame.")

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
            x, y, _ = self._translated((x, y), recipe)
            if kwargs.get("validation_data") is not None:
                kwargs["validation_data"] = self._translated(kwargs["validation_data"], recipe)
        return super().fit(x, y, batch_size, epochs, **kwargs)

    @classmethod
    def defaults_for(cls, source: Source, config: dict[str, Any]) -> dict[str, Any]:
        rate = {} if config.get("mel_recipe") else {"sample_rate": source.form}
        return rate | (classes_of_data(source, config) if config.get("length") else {})

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "version": _CONFIG_VERSION}
        if self.mel_recipe:  # It holds the rate, so that an override of the recipe can change both.
            config |= {"sample_rate": None, "mel_recipe": dataclasses.asdict(self.mel_recipe)}
        return config

    @classmethod
    def upgraded(cls, config: dict[str, Any]) -> dict[str, Any]:
        """A vocoder's config of version 1 has no number, and relied on other defaults."""
        if "version" in config or "mel_recipe" not in config:
            return config
        config = {**config, "version": _CONFIG_VERSION}
        recipe = config["mel_recipe"]
        if isinstance(recipe, dict) and recipe.get("max_frequency") is None:
            config["mel_recipe"] = {**recipe, "max_frequency": "auto"}
        parts = Parts("griffin-lim", restorer=False, hints=True)._asdict()
        return {**parts, **config} if config.get("architecture", "fast") == "fast" else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(cls.upgraded(config))
        if config.pop("version", _CONFIG_VERSION) != _CONFIG_VERSION:
            raise ValueError("This DiffWave is from a later release. Upgrade kerasgen.")
        return super().from_config(config)
