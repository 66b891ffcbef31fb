"""The `LatentDDPM` class."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from kerasgen import families
from kerasgen.backend import Tensor, devices
from kerasgen.checks import require_image_shape
from kerasgen.data import cache
from kerasgen.data.batches import augmented
from kerasgen.data.datasets import is_array
from kerasgen.data.source import Source
from kerasgen.layers.module import Module
from kerasgen.models.base import Stage
from kerasgen.models.ddpm.architectures import names_a_design
from kerasgen.models.ddpm.given_arrays import usual_condition_shape
from kerasgen.models.ddpm.model import DDPM
from kerasgen.models.feeding import Data
from kerasgen.models.latent import source as sources
from kerasgen.models.latent.holes import holes_in_cells, spread_into
from kerasgen.models.spaces.latents import Latents
from kerasgen.models.spaces.values import ValueRange
from kerasgen.models.two_stage import TwoStageModel

_OWN = ("autoencoder", "image_shape", "latent_range", "origin")
_NOT_FOR_LATENTS = ("signal_shape", "upsampling", "value_range", "solver")
_SELF_GUIDANCE = 2.5


@families.register("latentddpm")
class LatentDDPM(TwoStageModel):
    """A DDPM on the latents of a fixed autoencoder (Rombach et al. 2022).

        model = LatentDDPM("sd_vae", image_shape=(128, 128, 3))
        model.compile()
        model.fit(images, epochs=5)
        model.sample(16, seed=0)

    `model.prior` is that DDPM. It takes and gives latents, and `model(...)` calls it.

    Args:
        autoencoder: A `VQVAE` or a `LatentAutoencoder`, or what `zoo.load` takes.
        image_shape: `(height, width, channels)`. By default the autoencoder's.
        num_classes: The number of labels, for a conditional model.
        latent_range: The `(low, high)` of latents that become -1 and 1. With "auto", the first
            `fit` puts them two standard deviations from each channel's mean.
        **kwargs: The other arguments of `DDPM`. By default `clip` is off, the `architecture` is
            "fast" at any size, and `self_guidance` is 2.5 where the DDPM's would be 3.
    """

    takes_classes, verbs, settings = True, ("sample", "inpaint", "export"), DDPM.settings
    generates_with_xla, has_prior, can_sample = False, True, True

    def __init__(
        self,
        autoencoder: Any,
        image_shape: Sequence[int] | None = None,
        num_classes: int | None = None,
        *,
        latent_range: ValueRange = "auto",
        **kwargs: Any,
    ) -> None:
        found = sources.opened(autoencoder)
        coder, shape = found.model, tuple(image_shape or found.model.image_shape)
        channels = coder.image_shape[2]
        if shape[2:] != (channels,):
            raise ValueError(
                f"`image_shape` is {shape}, but the autoencoder has {channels} channels."
            )
        require_image_shape(shape)
        for name in kwargs.keys() & _NOT_FOR_LATENTS:
            raise ValueError(f"A LatentDDPM has no `{name}`. Drop it.")
        own = {name: kwargs.pop(name) for name in ("name", "trainable", "origin") if name in kwargs}
        super().__init__(
            dataclasses.replace(coder.space, shape=shape), dtype=kwargs.get("dtype"), **own
        )
        self._found = lambda: found  # Keras does not look inside, so pinned weights are not saved.
        self.kept_autoencoder = None if found.is_pinned else coder
        self.origin = self.origin or ({} if found.is_pinned else coder.origin)
        latents = Latents.within((*coder.grid_for(shape), coder.latent_channels), latent_range)
        prior = DDPM(latents.shape, num_classes, **self._for_latents(kwargs), name="prior")
        prior.space, self.condition, self.seed = latents, prior.condition, prior.seed
        self.adopt_prior(prior)
        self.adopt(Module("network"), ())

    def _for_latents(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Latents are floats, but those of ordinary pictures are judged by their looks."""
        given = {name: value for name, value in kwargs.items() if value is not None}
        usual = {"clip": False, "architecture": "unet" if names_a_design(given) else "fast"}
        options = kwargs | usual | given
        is_plain = self.space.dtype == "uint8" and not given.keys() & {"condition_shape", "network"}
        if is_plain and options["architecture"] == "fast" and given.get("sketch", True):
            options["self_guidance"] = given.get("self_guidance", _SELF_GUIDANCE)
        return options

    prior: DDPM
    autoencoder = property(lambda self: self._found().model)
    latent_range = property(lambda self: self.prior.space.value_range)
    training_condition = property(lambda self: self.condition)
    default_batch_size = property(lambda self: self.prior.default_batch_size)  # type: ignore
    step_count = property(lambda self: self.prior.step_count)
    usage = property(lambda self: self.prior.usage)

    @classmethod
    def usual_side(cls) -> int:
        return 256 if devices.has_accelerator() else 128

    @classmethod
    def defaults_for(cls, source: Source, config: dict[str, Any]) -> dict[str, Any]:
        """The autoencoder's channels also replace the data's in a size that was asked for."""
        coder = sources.opened(config.get("autoencoder") or "sd_vae").model
        shape = (*config.get("image_shape", source.form)[:2], coder.image_shape[2])
        config["image_shape"], defaults = shape, super().defaults_for(source, config)
        if source.condition:
            defaults["condition_shape"] = usual_condition_shape(source, coder.grid_for(shape))
        return defaults | {"autoencoder": "sd_vae"}

    @classmethod
    def argument_names(cls) -> list[str]:
        return [*_OWN, *(x for x in DDPM.argument_names() if x not in _OWN + _NOT_FOR_LATENTS)]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if not isinstance(config.get("autoencoder"), dict):  # A file may name no other source.
            raise ValueError("A stored LatentDDPM keeps its own `autoencoder`. Make a new model.")
        return super().from_config(config)

    def get_config(self) -> dict[str, Any]:
        own = (self._found().stored, list(self.image_shape), self.latent_range, self.origin)
        config = {k: v for k, v in self.prior.get_config().items() if k not in _NOT_FOR_LATENTS}
        return config | dict(zip(_OWN, own, strict=True), name=self.name, trainable=self.trainable)

    def weight_pairs(self) -> dict[str, tuple[keras.Variable, keras.Variable]]:
        kept = {} if self.kept_autoencoder is None else self.autoencoder.weight_pairs()
        pairs = super().weight_pairs() | {f"autoencoder-{name}": x for name, x in kept.items()}
        return {name: pair for name, pair in pairs.items() if name != "prior_state"}

    def generation_weights(self) -> list[keras.Variable]:
        return self.prior.generation_weights() + self.autoencoder.generation_weights()

    # Training, which is all the prior's.

    def stages(self) -> list[Stage]:
        return [Stage("model", self.prior, self.fit, self.preview)]

    def compile(self, *args: Any, **kwargs: Any) -> None:
        self.prior.compile(*args, **kwargs)

    def fit(  # type: ignore[override]
        self, x: Any, y: Any = None, batch_size: Any = None, epochs: int = 1, **kwargs: Any
    ) -> keras.callbacks.History:
        """As `DDPM.fit`. Pictures are encoded once, so `augment` adds one varied copy of each."""
        x, y = self.adapt_to(x, self._given(x, y, kwargs))
        data, augment = Data(x, y, kwargs.pop("sample_weight", None)), kwargs.pop("augment", None)
        if (share := kwargs.pop("validation_split", 0)) and "validation_data" not in kwargs:
            data, kwargs["validation_data"] = data.split(share)
        if augment is not None:
            if not is_array(x) or self.condition.has_arrays:
                raise ValueError("`augment` needs arrays without a condition. Vary them yourself.")
            varied = augmented(augment, self.space.checked(data.x), [self.seed % 2**32])
            twice = (None if part is None else np.concatenate([part] * 2) for part in data[1:])
            data = Data(np.concatenate([data.x, self.space.finished(varied)]), *twice)
        return self.fit_prior(**data._asdict(), batch_size=batch_size, epochs=epochs, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, batch_size: Any = None, **kwargs: Any) -> Any:
        data = Data(x, self._given(x, y, kwargs), kwargs.pop("sample_weight", None))
        return self.prior.evaluate(
            **self.for_prior(data)._asdict(), batch_size=batch_size, **kwargs
        )

    def _given(self, x: Any, y: Any, options: dict[str, Any]) -> Any:
        return self.condition.joined(y, options.pop("condition", None)) if is_array(x) else y

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        return self.prior.forward_pass(inputs, training)

    # Between pictures and latents.

    def encode(self, images: Any) -> np.ndarray:
        return self.autoencoder.latents(self.space.checked(images))

    def encode_training_set(self, images: Any) -> np.ndarray:
        """The latents stay in the cache folder, for the next run."""
        purpose, images = sources.fingerprint(self._found()), self.space.checked(images)
        return cache.of_rows(self.autoencoder.latents, purpose, images, "Encoding")

    def decode(self, latents: Any) -> np.ndarray:
        return self.autoencoder.from_latents(latents, self.image_shape)

    def decoded(self, drawn: Tensor) -> Tensor:
        unit = self.autoencoder.unit_images_of(self.prior.space.from_unit(drawn))
        return unit[:, : self.image_shape[0], : self.image_shape[1]]

    # Generation.

    def require_prior(self) -> None:
        """The autoencoder never changes, so the prior cannot fall behind it."""

    def sample(self, count: int | None = None, **options: Any) -> np.ndarray:  # type: ignore
        """As `DDPM.sample`. Any `noise` has the shape of the latents."""
        return self.decode(self.prior.sample(count, **options))

    def inpaint(self, images: Any, mask: Any, **options: Any) -> np.ndarray:
        """Redraw the latents that `mask` touches. Pixels outside it come back unchanged."""
        images = self.space.checked(images)
        missing = self.space.checked_mask(mask, images.shape)
        latents = self.autoencoder.latents(spread_into(missing, images, self.value_range))
        touched = holes_in_cells(missing, self.autoencoder.downsampling)
        filled = self.decode(self.prior.inpaint(latents, touched, **options))
        return self.space.with_known(images, missing, filled)

    def image_to_image(self, images: Any, t: int, **options: Any) -> np.ndarray:
        return self.decode(self.prior.image_to_image(self.encode(images), t, **options))

    def interpolate(self, *args: Any, **options: Any) -> np.ndarray:
        return self.decode(self.prior.interpolate(*args, **options))

    def preview(self, examples: Any = None) -> np.ndarray:
        """Only four, since a large decoder takes seconds for each."""
        return self.decode(self.prior.task.preview(None)[:4])
