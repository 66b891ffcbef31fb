"""The `DDPM` class."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops
from keras.saving import serialize_keras_object

from kerasgen import families, progress, streams
from kerasgen import noise as seeded
from kerasgen.backend import Tensor, devices, to_numpy
from kerasgen.backend.kernels import join
from kerasgen.checks import (
    MOST_ENTRIES,
    require_choice,
    require_count,
    require_integer,
    require_number,
)
from kerasgen.data.source import Source
from kerasgen.diffusion import bound, process, samplers, schedules
from kerasgen.diffusion.fitted_solver import FittedSolver
from kerasgen.diffusion.heads import OneHead, WithSketch
from kerasgen.diffusion.samplers import Sampler
from kerasgen.models.base import AVERAGE_DECAY, Batch, GenerativeModel
from kerasgen.models.conditions import Condition
from kerasgen.models.ddpm.architectures import ARCHITECTURES, names_a_design, sizes_for_a_gpu
from kerasgen.models.ddpm.given_arrays import GivenArrays, condition_space, usual_condition_shape
from kerasgen.models.ddpm.imputation import Imputation
from kerasgen.models.ddpm.inpainting import inpainted
from kerasgen.models.ddpm.resampling import resized
from kerasgen.models.ddpm.sampling import sampling_loop
from kerasgen.models.ddpm.synthesis import Synthesis
from kerasgen.models.ddpm.upsampling import SmallPictures, Upsampling, cropped
from kerasgen.models.denoiser import Denoiser, Given, unguided_without
from kerasgen.models.spaces.pixels import image_space
from kerasgen.models.spaces.signals import signal_space
from kerasgen.models.spaces.values import ValueRange
from kerasgen.networks.denoising import DenoisingNetwork, UNetConfig
from kerasgen.optimizers import Muon

_LEAST_GPU_SIDE = 48  # Smaller pictures keep the same network on any device.
_LATER_FIELDS = ("sketch", "smoothing", "doubling_norm", "top_frequency")
_SELF_GUIDANCE = 3.0
_BATCH_POSITIONS = (2**17, 2**20)  # Of the network's finest level, on a CPU and on a GPU.
_USUAL_LENGTH = 128  # Of a window of a long signal.
_SMALL_SIDE = 16  # Of an upsampler's crops, before enlarging.


@families.register("ddpm")
class DDPM(GenerativeModel):
    """A denoising diffusion model of images or signals.

        model = DDPM(image_shape=(28, 28, 1), num_classes=10)
        model.compile()
        model.fit(images, labels, epochs=5)
        model.sample(16, labels=3, seed=0)

    `model((x_t, t))` or `model((x_t, t, labels))` estimates the noise in `x_t`.

    Args:
        image_shape: `(height, width, channels)`, of any size.
        num_classes: The number of labels, for a conditional model.
        signal_shape: `(length, channels)`, for 1-D data, in which NaN marks missing values.
        condition_shape: Of the numbers that each example is given: `(features,)`, or an array on
            the data's grid, at the same or a lower resolution, with its channels last.
        condition_range: Their `(low, high)`, or "auto" to measure it at the first `fit`.
        upsampling: Learn to enlarge by this factor, on crops of `image_shape` from larger pictures.
        architecture: "unet", the paper's network, or "fast", which works on patches. Each has
            its own defaults for the `schedule`, `prediction`, `loss_on`, `spacing` and sizes.
            By default "fast" for pictures of 32 pixels and more, unless you name one of those.
        schedule: How much noise each step adds: "cosine", "straight", "linear", "su", or a list
            of variances.
        timesteps: T, the length of a named schedule.
        prediction: What the network outputs: "velocity", "noise" or "clean".
        loss_on: Whose error is the loss: the "output"'s, or that of the "velocity" it implies.
        variance: Of an ancestral step: the posterior's, "small", or beta, "large".
        sampler: The default of `sampling`: a name, or your own registered function.
        clip: Whether "ddim" and "ddpm" sampling keep each estimate of the image within range.
        spacing: Which steps "ddim" and "ddpm" sampling visit. `sample` lists the choices.
        guidance_scale: The default strength of labels and conditions. 1 is none, and 0 ignores
            them. By default 2, and with a `condition_shape` 1, which keeps the data's spread.
        self_guidance: How far a "fast" network's estimate moves away from its own sketch. 1 is not
            at all. By default 3 for 8-bit pictures without a condition, and otherwise 1.
        solver: The config of a `FittedSolver` for these weights. Training discards it.
        network: A built Keras model to use in place of the U-Net. It maps `[x_t, t]`, or
            `[x_t, t, labels]` where label `num_classes` means none, to its `prediction`. A
            condition, and a signal's or an upsampler's context, follow in that list.
        widths: The U-Net's channels at each level. By default they follow the image's size.
        blocks_per_level: Its residual blocks on the way down.
        attention_levels: Its levels, from 0, that have self-attention.
        dropout: The rate inside its residual blocks. By default none, and 0.3 for signals.
        class_names: Names that may be used in place of label numbers.
        value_range: The data's `(low, high)`, or "auto" to measure it at the first `fit`. By
            default (0, 255) for images and "auto" for signals.
        seed: Fixes the noise and the order of the data in training.
        average_decay: Of the moving average of the weights, which generation uses.
        **kwargs: The rarer fields of `UNetConfig`, and Keras's own, such as `name` and `dtype`.
    """

    takes_classes, data_kinds, inpaints_any_size = True, ("images", "signals"), True
    settings = ("sampler", "steps", "guidance_scale", "spacing", "clip", "eta")

    def __init__(
        self,
        image_shape: Sequence[int] | None = None,
        num_classes: int | None = None,
        *,
        signal_shape: Sequence[int] | None = None,
        condition_shape: Sequence[int] | None = None,
        condition_range: ValueRange = "auto",
        upsampling: int | None = None,
        architecture: str | None = None,
        schedule: str | Sequence[float] | None = None,
        timesteps: int = 1000,
        prediction: str | None = None,
        loss_on: str | None = None,
        variance: str = "small",
        sampler: Sampler = "dpm++",
        clip: bool = True,
        spacing: str | None = None,
        guidance_scale: float | None = None,
        self_guidance: float | None = None,
        solver: dict[str, Any] | None = None,
        network: keras.Layer | None = None,
        widths: Sequence[int] | None = None,
        blocks_per_level: int | None = None,
        attention_levels: Sequence[int] | None = None,
        dropout: float | None = None,
        class_names: Sequence[str] | None = None,
        value_range: ValueRange | None = None,
        seed: int = 0,
        average_decay: float = AVERAGE_DECAY,
        **kwargs: Any,
    ) -> None:
        sizes = {
            "widths": tuple(widths) if widths else None,
            "blocks_per_level": blocks_per_level,
            "attention_levels": None if attention_levels is None else tuple(attention_levels),
            "dropout": dropout,
        }
        sizes = {name: value for name, value in sizes.items() if value is not None}
        sizes |= {name: kwargs.pop(name) for name in vars(UNetConfig()) if name in kwargs}
        space = _space_for(image_shape, signal_shape, value_range, upsampling)
        super().__init__(space, num_classes, class_names, seed, average_decay, **kwargs)
        self.upsampling = upsampling
        self.condition_shape = None if condition_shape is None else tuple(condition_shape)
        self.task: Any = (Synthesis if signal_shape is None else Imputation)(self)
        if upsampling and self.condition_shape:
            raise ValueError(
                "An upsampler's condition is the small picture. Drop `condition_shape`."
            )
        if upsampling:
            self.task = Upsampling(self)
            self.condition = SmallPictures.of(self.condition, space, upsampling)
        elif self.condition_shape is not None:
            given = condition_space(self.condition_shape, condition_range, space)
            self.condition = GivenArrays.beside(self.condition, given)
        process_arguments = {"schedule": schedule, "prediction": prediction, "loss_on": loss_on}
        is_designed = names_a_design({**sizes, **process_arguments, "network": network})
        architecture = architecture or ("unet" if is_designed else self.task.usual_architecture)
        self.architecture = require_choice("architecture", architecture, ARCHITECTURES)
        design = self.design
        self.generates_with_xla = self.trains_with_xla = design.has_small_layers
        self.usual_rate = design.rate
        prediction = prediction or design.prediction or self.task.prediction
        schedule = design.schedule if schedule is None else schedule
        if guidance_scale is None:
            guidance_scale = 1.0 if self.condition.has_arrays else 2.0
        if isinstance(schedule, str):
            make = schedules.NAMED[require_choice("schedule", schedule, schedules.NAMED)]
            self.betas = make(require_integer("timesteps", timesteps, 1, MOST_ENTRIES))
        else:
            self.betas = np.array(schedule, np.float64)
        self.alpha_bars, self.timesteps = schedules.alpha_bars(self.betas), len(self.betas)
        self.schedule = schedule if isinstance(schedule, str) else self.betas
        self.prediction = require_choice("prediction", prediction, process.PREDICTIONS)
        self.loss_on = require_choice("loss_on", loss_on or design.loss_on, process.LOSS_SCALES)
        self.variance = require_choice("variance", variance, ("small", "large"))
        self.spacing = require_choice("spacing", spacing or design.spacing, samplers.SPACINGS)
        self.sampler, self.clip = samplers.name_of(sampler), clip
        self.guidance_scale = require_number("guidance_scale", guidance_scale)
        self._solver = FittedSolver.from_config(solver) if solver else None
        usual = design.usual_config(self.task)
        self.unet_config = dataclasses.replace(usual, **sizes)
        for name, value in vars(self.unet_config).items():
            setattr(self, name, value if network is None or name != "widths" else None)
        self._has_unet = network is None
        if network is None:
            network = self._make_unet()
        elif self.unet_config != usual:
            raise ValueError("`widths` and the like shape the U-Net. Drop them or `network`.")
        elif not network.built:
            raise ValueError("`network` has no weights yet. Call it once on an example first.")
        diffusion = process.Process(self.betas, prediction, self.loss_on)
        self.denoiser = Denoiser(
            self, diffusion, self._network_output, self.task, self._heads(self_guidance)
        )
        self.adopt(network, ("denoiser_loss",))

    def _make_unet(self) -> DenoisingNetwork:
        *grid, channels = self.space.shape
        more, vector = self.condition.network_widths()
        more += self.task.context_channels
        with self.policy_scope():
            return self.design.network(
                channels, self.num_classes, self.unet_config, "network", more, vector, len(grid)
            )

    def _heads(self, self_guidance: float | None) -> OneHead:
        has_sketch = self._has_unet and self.unet_config.sketch
        usual = _SELF_GUIDANCE if has_sketch and not self.task.is_measured else 1.0
        scale = require_number("self_guidance", usual if self_guidance is None else self_guidance)
        if scale != 1 and not has_sketch:
            raise ValueError('`self_guidance` needs the sketch of a "fast" network. Drop it.')
        self.self_guidance = scale
        return WithSketch(scale) if has_sketch else OneHead()

    def default_optimizer(self) -> keras.optimizers.Optimizer:
        return Muon(self.usual_rate, rough=self.design.has_small_layers, global_clipnorm=1.0)

    @property
    def default_batch_size(self) -> int:  # type: ignore[override]
        """Large pictures in small patches get a smaller one, which fits in memory."""
        is_gpu, positions = devices.has_accelerator(), math.prod(self.space.shape[:-1])
        fitting = _BATCH_POSITIONS[is_gpu] * self.unet_config.patch**2 // positions
        return min(self.design.batch_sizes[is_gpu], 2 ** max(fitting.bit_length() - 1, 0))

    design = property(lambda self: ARCHITECTURES[self.architecture])
    image_shape = property(lambda self: self.space.shape if self.space.kind == "images" else None)
    signal_shape = property(lambda self: None if self.image_shape else self.space.shape)
    verbs = property(lambda self: self.task.verbs)  # type: ignore[assignment]
    usage = property(lambda self: self.task.usage)

    @property
    def condition_range(self) -> Any:
        return self.condition.space.value_range if self.condition_shape else "auto"

    @classmethod
    def usual_side(cls) -> int:
        return 128 if devices.has_accelerator() else 64

    @classmethod
    def defaults_for(cls, source: Source, config: dict[str, Any]) -> dict[str, Any]:
        defaults = super().defaults_for(source, config)
        *grid, channels = source.form
        if source.kind == "signals":
            length = grid[0] if source.condition else min(grid[0], _USUAL_LENGTH)
            defaults |= {"image_shape": None, "signal_shape": (length, channels)}
        elif factor := config.get("upsampling"):
            defaults["image_shape"] = (_SMALL_SIDE * factor, _SMALL_SIDE * factor, channels)
        elif devices.has_accelerator() and not names_a_design(config):
            side = max((config.get("image_shape") or grid)[:2])
            if side >= _LEAST_GPU_SIDE and config.get("architecture") != "unet":
                defaults |= sizes_for_a_gpu(side)
        if source.condition:
            shape = config.get("image_shape") or source.form
            defaults["condition_shape"] = usual_condition_shape(source, shape)
        return defaults

    @classmethod
    def argument_names(cls) -> list[str]:
        return list(dict.fromkeys([*super().argument_names(), *vars(UNetConfig())]))

    @classmethod
    def upgraded(cls, config: dict[str, Any]) -> dict[str, Any]:
        """A config without `sketch` relied on other defaults, and on a noisier "straight"."""
        if "sketch" in config:
            return config
        if config.get("schedule") == "straight":
            config = {**config, "schedule": schedules.straight(config["timesteps"], 1).tolist()}
        parts = () if config.get("network") else _LATER_FIELDS
        return {"architecture": "unet", **{x: getattr(UNetConfig, x) for x in parts}, **config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(cls.upgraded(config))

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "solver": self.solver and self.solver.get_config()}
        return config | {
            "network": None if self._has_unet else serialize_keras_object(self.network)
        }

    @property
    def solver(self) -> FittedSolver | None:
        """The solver that was fitted to this model, unless the model has changed since."""
        fits = (
            self._solver
            and self._solver.shape == self.image_shape
            and self.condition == Condition()
        )
        return self._solver if fits and not self.step_count else None

    # Generation.

    def sample(
        self,
        count: int | None = None,
        *,
        seed: int | None = None,
        labels: Any = None,
        condition: Any = None,
        noise: Any = None,
        sampler: Sampler | None = None,
        steps: int | None = None,
        guidance_scale: float | None = None,
        spacing: str | None = None,
        clip: bool | None = None,
        eta: float | None = None,
    ) -> np.ndarray:
        """Generate images, `(count, height, width, channels)`: uint8, or floats in `value_range`.

        Args:
            count: How many. By default one, or as many as `condition` or `noise` has.
            seed: Image `i` depends on the seed and `i` alone. `None` gives fresh images.
            labels: One label or `count`, by number or name. `None` draws them at random.
            condition: One array of `condition_shape`, or `count` of them.
            noise: Your own unit Gaussian start, `(count, height, width, channels)`.
            sampler: "dpm++" (DPM-Solver++), "ddim", "ddpm" (ancestral), or your own function.
                With no setting at all, a model that has a fitted `solver` uses that.
            steps: From 1 to T. By default 50 for "ddim", and T for "ddpm". "dpm++" takes
                12, in the "fast" architecture 16, and with `self_guidance` 48; 24 quadratic ones
                with a condition, signals or a range per channel; and 2 in an upsampler.
            guidance_scale: The strength of labels, if not the model's own.
            spacing: "trailing", "leading", "linspace" or "quadratic". By default the model's own,
                and for "dpm++" the architecture's.
            clip: Keep each estimate within range. By default the model's own choice; "dpm++"
                clips only under guidance, which is what pushes estimates out of range.
            eta: The fresh noise of "ddim", from none, 0, to that of "ddpm", 1.
        """
        if noise is not None:
            noise = self._as_noisy(noise, "noise")
            if count not in (None, len(noise)):
                raise ValueError(f"`noise` holds {len(noise)} images, not {count}. Drop the count.")
            count = len(noise)
        labels = self.condition.joined(labels, condition)
        count = self.condition.count_in(labels) if count is None else count
        loop = self.sampling(sampler, steps, guidance_scale, spacing, clip, eta=eta)
        return loop.results(count, seed, self.labels_for(labels, count), noise)

    def inpaint(
        self,
        images: Any,
        mask: Any = None,
        *,
        seed: int | None = None,
        labels: Any = None,
        condition: Any = None,
        **settings: Any,
    ) -> np.ndarray:
        """Redraw the values where `mask` is True, and those that are NaN. The rest is unchanged.

        The data may have any size, and `mask` one entry per pixel or per value, for all examples or
        for each. A signal's network reads the known values, and NaN at its end is a forecast. In an
        image they replace their estimate at every step (Wang et al. 2023): by default 10 ancestral
        `steps`, each visited `repeats=8` times, which lets the new pixels fit in with the known
        ones. The other arguments and `settings` are `sample`'s.
        """
        self._require_plain("inpaint")
        given = self.condition.joined(labels, condition)
        loop = self.sampling(**unguided_without(given, self.task.inpainting | settings))
        return inpainted(loop, images, mask, seed, given)

    def upsample(
        self, images: Any, *, seed: int | None = None, labels: Any = None, **settings: Any
    ) -> np.ndarray:
        """Enlarge a batch of pictures of any size by `upsampling`, with `sample`'s `settings`."""
        if not self.upsampling:
            raise ValueError("This DDPM cannot upsample. Train one with `upsampling` (--upsample).")
        return self.task.results(images, seed, labels, self.sampling(**settings))

    def image_to_image(
        self, images: Any, t: int, *, seed: int | None = None, labels: Any = None, **settings: Any
    ) -> np.ndarray:
        """Noise `images` to step `t` and denoise them with `sample`'s `settings`.

        A larger `t` changes more.
        """
        t = require_integer("t", t, 0, self.timesteps - 1)
        seed = int(seeded.resolve_seed(seed))
        labels = self.condition.joined(labels, settings.pop("condition", None))
        loop = self.sampling(**unguided_without(labels, settings), first_step=t)
        start = self.add_noise(images, t, seed=seed)
        labels = self.condition.or_unlabelled(labels, len(start))
        return loop.results(len(start), seed, labels, start)

    def interpolate(
        self,
        first_seed: int,
        last_seed: int,
        count: int = 8,
        *,
        labels: Any = None,
        **settings: Any,
    ) -> np.ndarray:
        """`count` images that lead from `sample(seed=first_seed)` to `sample(seed=last_seed)`.

        The start noise moves along a great circle. Random labels switch halfway.
        """
        keys = [seeded.first_key(seed) for seed in (first_seed, last_seed)]
        first, last = (to_numpy(self.sampling().start(key)) for key in keys)
        cosine = np.vdot(first, last) / (np.linalg.norm(first) * np.linalg.norm(last))
        angle = math.acos(np.clip(cosine, -1 + 1e-6, 1 - 1e-6))
        require_count(count, self.space.shape)
        share = np.linspace(0, 1, count).reshape(-1, *[1] * len(self.space.shape))
        path = np.sin((1 - share) * angle) * first + np.sin(share * angle) * last
        if labels is None and self.num_classes and not self.condition.has_arrays:
            ends = [to_numpy(self.labels_or_random(key, None)) for key in keys]
            labels = np.where(share.ravel() < 0.5, *ends)
        return self.sample(seed=first_seed, labels=labels, noise=path / math.sin(angle), **settings)

    def trajectory(self, *, seed: int | None = None, labels: Any = None, **settings: Any) -> Any:
        """The start noise of `sample(1)` and its state after each step, as images."""
        key = seeded.first_key(seed)
        labels = self.condition.joined(labels, settings.pop("condition", None))
        given = Given(key, self.labels_or_random(key, self.labels_for(labels, 1)))
        loop = self.sampling(**settings)
        states = (loop.finished(state, given) for state in loop.states(given))
        return np.concatenate([self.space.results(state) for state in states])

    sampling = sampling_loop

    def sampling_function(self, **settings: Any) -> Callable[[seeded.Key, Tensor], Tensor]:
        return self.sampling(**settings).traced

    # The process and the network.

    def add_noise(self, images: Any, t: Any, seed: int | None = None) -> np.ndarray:
        """x_t for `images`, in [-1, 1] units. `t` is one step or one per image, from 0."""
        self._require_plain("add noise to images")
        images = self.space.checked(images)

        def noised(key: seeded.Key, images: Tensor, t: Tensor) -> Tensor:
            epsilon = seeded.normal(key, streams.START, self.space.shape)
            level = self.denoiser.process.level(t, len(self.space.shape) + 1)
            return process.add_noise(self.space.to_unit(images), epsilon, level)

        run = self.generation_function("add_noise", noised)
        return self.in_batches(run, len(images), seed, images, self._as_steps(t, len(images)))

    def predict_noise(
        self, x_t: Any, t: Any, labels: Any = None, condition: Any = None
    ) -> np.ndarray:
        """The averaged network's estimate of the noise in `x_t`, which is in [-1, 1] units."""
        count = len(noisy := self._as_noisy(x_t, "x_t"))
        run = self.generation_function("predict_noise", lambda _, *x: self.denoiser.noise_in(x))
        labels = self.condition.or_unlabelled(self.condition.joined(labels, condition), count)
        return self.in_batches(run, count, 0, noisy, self._as_steps(t, count), labels)

    def bits_per_dim(
        self,
        images: Any,
        labels: Any = None,
        *,
        condition: Any = None,
        steps: int | None = None,
        seed: int | None = 0,
    ) -> np.ndarray:
        """The variational bound on each image's code length, `(n,)`, in bits per value.

        Values count as one of 256 levels of `value_range`. It takes T passes of the network. With
        fewer `steps`, the terms after the first are sampled without bias.
        """
        images = self.space.checked(images)
        random = np.random.default_rng(seeded.resolve_seed(seed).view(np.uint32))
        clean = to_numpy(self.space.to_unit(images))
        nats = bound.prior_term(self.betas, clean)
        terms = bound.terms_to_sum(self.timesteps, steps, random)
        for t, weight in progress.track(terms, "Scoring", len(terms)):
            noisy = self.add_noise(images, t, seed=int(random.integers(2**32)))
            level = process.Level(math.sqrt(self.alpha_bars[t]), math.sqrt(1 - self.alpha_bars[t]))
            epsilon = self.predict_noise(noisy, t, labels, condition)
            estimate = process.estimate_clean("noise", epsilon, noisy, level)
            estimate = np.clip(estimate, -1, 1) if self.clip else estimate
            nats = nats + weight * bound.step_term(self.betas, t, self.variance, clean, estimate)
        return nats / math.log(2)

    def examples_to_score(self, source: Source, count: int) -> tuple[Any, Any]:
        return self.task.to_score(*super().examples_to_score(source, count), count)

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        return self.task.figures(x, y, seed)

    def preview(self, examples: Any = None) -> np.ndarray | None:
        return self.task.preview(examples)

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        return self.denoiser.noise_in(inputs)

    def objective(self, batch: Batch, key: seeded.Key, training: bool) -> dict[str, Tensor]:
        return self.denoiser.loss(batch, key, training)

    def _network_output(
        self, noisy: Tensor, t: Tensor, given: Any, key: Any, context: Any
    ) -> Tensor:
        labels, values = self.condition.for_network(given)
        if not self._has_unet:
            inputs = [x for x in (noisy, t, labels, values, context) if x is not None]
            return ops.cast(self.network(inputs, training=key is not None), "float32")
        is_vector = values is not None and len(values.shape) == 2
        grid = None if values is None or is_vector else resized(values, noisy.shape[1:-1])
        x = join([part for part in (noisy, grid, context) if part is not None])
        return self.network(x, t, labels, key, values if is_vector else None)

    # Checks on what users pass in.

    def _require_plain(self, what: str) -> None:
        if self.upsampling:
            raise ValueError(f"An upsampler models only detail, so cannot {what}. Use `upsample`.")

    def _as_noisy(self, values: Any, name: str) -> np.ndarray:
        array = to_numpy(values)
        if array.shape[1:] != self.space.shape or array.dtype.kind != "f":
            raise ValueError(
                f"`{name}` is {array.dtype} of shape {array.shape}. Expected floats in [-1, 1] "
                f"units, of shape (n, {', '.join(map(str, self.space.shape))})."
            )
        if not np.isfinite(array).all():
            raise ValueError(f"`{name}` holds NaN or infinite values. Expected finite numbers.")
        return array

    def _as_steps(self, t: Any, count: int) -> np.ndarray:
        steps = to_numpy(t).astype(np.float32)
        in_range = np.all((steps >= 0) & (steps <= self.timesteps - 1))
        if steps.shape not in ((), (1,), (count,)) or not in_range:
            raise ValueError(f"`t` must be one step or {count}, from 0 to {self.timesteps - 1}.")
        return np.broadcast_to(steps, (count,))


def _space_for(image_shape: Any, signal_shape: Any, value_range: Any, upsampling: Any) -> Any:
    if (image_shape is None) == (signal_shape is None):
        raise ValueError("Pass either `image_shape` or `signal_shape`.")
    space: Any
    if signal_shape is None:
        space = image_space(image_shape, (0, 255) if value_range is None else value_range)
    else:
        space = signal_space(signal_shape, "auto" if value_range is None else value_range)
    return space if upsampling is None else cropped(space, upsampling)
