"""DDPM (Ho et al. 2020): image diffusion."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import keras
import numpy as np
from keras import ops

from kerasgen import noise as seeded
from kerasgen import progress
from kerasgen.backend import Tensor, to_numpy
from kerasgen.checks import (
    MOST_ENTRIES,
    require_choice,
    require_count,
    require_integer,
    require_number,
)
from kerasgen.diffusion import bound, process, samplers, schedules
from kerasgen.diffusion.fitted_solver import FittedSolver
from kerasgen.models.base import Batch
from kerasgen.models.diffusion_sampler import (
    START_STREAM,
    FittedSampling,
    Request,
    Sampling,
    SamplingStep,
    hide_some,
    resolve_guidance,
    unguided_without,
)
from kerasgen.models.image_model import ImageModel
from kerasgen.networks.unet import UNet, UNetConfig, default_widths

_DEFAULT_STEPS = {"dpm++": 12, "ddim": 50, "ddpm": None}
_INPAINTING_STEPS, _INPAINTING_REPEATS = 10, 8
_STEP_STREAM, _NOISE_STREAM = 0, 1


@keras.saving.register_keras_serializable("kerasgen")
class DDPM(ImageModel):
    """A denoising diffusion model of images.

        model = DDPM(image_shape=(28, 28, 1), num_classes=10)
        model.compile()
        model.fit(images, labels, epochs=5)
        model.sample(16, labels=3, seed=0)

    `model((x_t, t))` or `model((x_t, t, labels))` estimates the noise in `x_t`.

    Args:
        image_shape: `(height, width, channels)`, of any size.
        num_classes: The number of labels, for a conditional model.
        schedule: "cosine", "linear", "su", or a list of variances.
        timesteps: T, the length of a named schedule.
        prediction: What the network outputs: "velocity", "noise" or "clean".
        variance: Of an ancestral step: the posterior's, "small", or beta, "large".
        clip: Whether "ddim" and "ddpm" sampling keep each estimate of the image within range.
        spacing: Which steps "ddim" and "ddpm" sampling visit: "trailing", "leading" or "linspace".
        guidance_scale: The default strength of labels. 1 is none, and 0 ignores the label.
        solver: The config of a `FittedSolver` for these weights. Training discards it.
        network: A built Keras model to use in place of the U-Net. It maps `[x_t, t]`, or
            `[x_t, t, labels]` where label `num_classes` means none, to its `prediction`.
        **kwargs: The fields of `UNetConfig`, such as `widths`, `attention_levels` and `dropout`;
            and `class_names`, `value_range` and `seed`.
    """

    prefers_xla = False
    other_arguments = tuple(field.name for field in dataclasses.fields(UNetConfig))
    settings = ("sampler", "steps", "guidance_scale", "spacing", "clip")

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        schedule: str | Sequence[float] = "cosine",
        timesteps: int = 1000,
        prediction: process.Prediction = "velocity",
        variance: Literal["small", "large"] = "small",
        clip: bool = True,
        spacing: str = "trailing",
        guidance_scale: float = 2.0,
        solver: dict[str, Any] | None = None,
        network: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        unet = {name: kwargs.pop(name) for name in self.other_arguments if name in kwargs}
        super().__init__(image_shape, num_classes, **kwargs)
        require_choice("prediction", prediction, ("velocity", "noise", "clean"))
        require_choice("variance", variance, ("small", "large"))
        require_choice("spacing", spacing, samplers.SPACINGS)
        if isinstance(schedule, str):
            require_choice("schedule", schedule, schedules.NAMED)
            self.betas = schedules.NAMED[schedule](
                require_integer("timesteps", timesteps, 1, MOST_ENTRIES)
            )
        else:
            self.betas = np.array(schedule, np.float64)
        self.alpha_bars = schedules.alpha_bars(self.betas)
        self.schedule_name = schedule if isinstance(schedule, str) else None
        self.timesteps, self.prediction, self.variance = len(self.betas), prediction, variance
        self.clip, self.spacing = clip, spacing
        self.guidance_scale = require_number("guidance_scale", guidance_scale)
        self._solver = FittedSolver.from_config(solver) if solver else None
        self.unet_config = None
        if network is None:
            self.unet_config = UNetConfig(**{"widths": default_widths(*image_shape[:2]), **unet})
            with self.policy_scope():
                network = UNet(image_shape[2], self.num_classes, self.unet_config, "network")
        elif unet:
            raise ValueError(f"{list(unet)} shape the built-in U-Net. Drop them or `network`.")
        elif not network.built:
            raise ValueError("`network` has no weights yet. Call it once on an example first.")
        self.adopt(network, ("denoiser_loss",))

    def get_config(self) -> dict[str, Any]:
        names = ("timesteps", "prediction", "variance", "clip", "spacing", "guidance_scale")
        config = {**super().get_config(), **{name: getattr(self, name) for name in names}}
        config["schedule"] = self.schedule_name or self.betas.tolist()
        if self.solver:
            config["solver"] = self.solver.get_config()
        if self.unet_config is None:
            return {**config, "network": keras.saving.serialize_keras_object(self.network)}
        return {**config, **vars(self.unet_config)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))

    @property
    def solver(self) -> FittedSolver | None:
        """The solver that was fitted to this model, unless the model has changed since."""
        fits = self._solver and self._solver.shape == self.image_shape and not self.num_classes
        return self._solver if fits and not self.step_count else None

    # Generation.

    def sample(
        self,
        count: int | None = None,
        *,
        seed: int | None = None,
        labels: Any = None,
        noise: Any = None,
        **settings: Any,
    ) -> np.ndarray:
        """Generate images, `(count, height, width, channels)`.

        Args:
            count: How many. By default one, or as many as `noise` has.
            seed: Image `i` depends on the seed and `i` alone. `None` gives fresh images.
            labels: One label or `count`, by number or name. `None` draws them at random.
            noise: Your own unit Gaussian start, `(count, height, width, channels)`.
            **settings: `sampler`, `steps`, `guidance_scale`, `spacing` and `clip`: see `sampling`.
        """
        if noise is not None:
            noise = self._as_noisy(noise, "noise")
            if count not in (None, len(noise)):
                raise ValueError(f"`noise` holds {len(noise)} images, not {count}. Drop the count.")
            count = len(noise)
        count = require_count(1 if count is None else count, self.image_shape)
        sampling = self.sampling(**settings)

        def generate(key: seeded.Key, labels: Tensor, start: Tensor) -> Tensor:
            request = Request(key, self.labels_or_random(key, labels))
            return self.space.from_unit(sampling.result(request, start))

        labels = self.as_labels(labels, count)
        return self.space.finished(self.in_batches(generate, count, seed, labels, noise))

    def inpaint(
        self,
        images: Any,
        mask: Any,
        *,
        seed: int | None = None,
        labels: Any = None,
        **settings: Any,
    ) -> np.ndarray:
        """Redraw the pixels where `mask`, `(height, width)` or one per image, is True.

        The known pixels replace their estimate at every step (Wang et al. 2023), and come back
        unchanged. By default it takes 10 ancestral steps with `repeats=8`; the repeats let the
        new pixels fit in with the known ones.
        """
        images = self.space.checked(images)
        missing = self.space.checked_mask(mask, len(images))
        defaults = {"sampler": "ddpm", "steps": min(_INPAINTING_STEPS, self.timesteps)}
        settings = {"repeats": _INPAINTING_REPEATS, **defaults, **settings}
        sampling = self.sampling(**unguided_without(labels, settings))

        def generate(key: seeded.Key, labels: Tensor, images: Tensor, missing: Tensor) -> Tensor:
            request = Request(key, labels, self.space.to_unit(images), missing)
            return self.space.from_unit(sampling.result(request))

        labels = self.labels_or_none(labels, len(images))
        filled = self.in_batches(generate, len(images), seed, labels, images, missing)
        return self.space.with_known(images, missing, self.space.finished(filled))

    def image_to_image(
        self, images: Any, t: int, *, seed: int | None = None, labels: Any = None, **settings: Any
    ) -> np.ndarray:
        """Noise `images` to step `t` and denoise them. A larger `t` changes more."""
        t = require_integer("t", t, 0, self.timesteps - 1)
        seed = int(seeded.resolve_seed(seed))
        sampling = self.sampling(**unguided_without(labels, settings), first_step=t)
        start = self.add_noise(images, t, seed=seed)

        def generate(key: seeded.Key, labels: Tensor, start: Tensor) -> Tensor:
            return self.space.from_unit(sampling.result(Request(key, labels), start))

        labels = self.labels_or_none(labels, len(start))
        return self.space.finished(self.in_batches(generate, len(start), seed, labels, start))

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
        keys = [
            seeded.Key(seeded.resolve_seed(s), np.zeros(1, np.int32))
            for s in (first_seed, last_seed)
        ]
        first, last = (to_numpy(self.sampling().start(key)) for key in keys)
        cosine = np.vdot(first, last) / (np.linalg.norm(first) * np.linalg.norm(last))
        angle = math.acos(np.clip(cosine, -1 + 1e-6, 1 - 1e-6))
        share = np.linspace(0, 1, require_count(count, self.image_shape)).reshape(-1, 1, 1, 1)
        path = np.sin((1 - share) * angle) * first + np.sin(share * angle) * last
        path /= math.sin(angle)
        if labels is None and self.num_classes:
            ends = [to_numpy(self.labels_or_random(key, None)) for key in keys]
            labels = np.where(share.ravel() < 0.5, *ends)
        return self.sample(seed=first_seed, labels=labels, noise=path, **settings)

    def trajectory(
        self, *, seed: int | None = None, labels: Any = None, **settings: Any
    ) -> np.ndarray:
        """The start noise of `sample(1)` and its state after each step, as images."""
        sampling = self.sampling(**settings)
        key = seeded.Key(seeded.resolve_seed(seed), np.zeros(1, np.int32))
        labels = self.labels_or_random(key, self.as_labels(labels, 1))
        states = sampling.states(Request(key, labels))
        return self.space.finished(
            self.space.from_unit(np.concatenate([to_numpy(x) for x in states]))
        )

    def sampling(
        self,
        sampler: str | None = None,
        steps: int | None = None,
        guidance_scale: float | None = None,
        spacing: str | None = None,
        clip: bool | None = None,
        repeats: int = 1,
        first_step: int | None = None,
    ) -> Sampling:
        """Resolve the settings that every generation method takes.

        Args:
            sampler: "dpm++" (DPM-Solver++), "ddim", or "ddpm" (ancestral). With no
                setting at all, a model that has a fitted `solver` uses it, and others "dpm++".
            steps: From 1 to T. By default 12, 50 and T, in that order.
            guidance_scale: The strength of labels, if not the model's own.
            spacing: "trailing", "leading", "linspace" or "quadratic". By default the model's own,
                and "trailing" for "dpm++".
            clip: Keep each estimate within range. By default the model's own choice; "dpm++"
                clips only under guidance, which is what pushes estimates out of range.
            repeats: Visit each step this often, noising back in between.
            first_step: The step that sampling starts from, if not the last.
        """
        unset = {sampler, steps, guidance_scale, spacing, clip, first_step} == {None}
        if unset and repeats == 1 and self.solver:
            t = self.solver.t.astype(int)
            step = SamplingStep(self._denoise, self.prediction, None, None, False)
            plan = samplers.ddim(t, self.alpha_bars[t])
            return FittedSampling(self, self.image_shape, plan, step, None, self.solver)
        sampler = sampler or "dpm++"
        require_choice("sampler", sampler, _DEFAULT_STEPS)
        scale, solver = resolve_guidance(self, guidance_scale), sampler == "dpm++"
        total = self.timesteps if first_step is None else first_step + 1
        if steps is None:
            steps = min(_DEFAULT_STEPS[sampler] or total, total)
        t = samplers.visited_steps(
            total, steps, spacing or ("trailing" if solver else self.spacing)
        )
        if first_step is not None:
            t[0] = first_step
        plan = samplers.named(sampler, t, self.alpha_bars[t], self.variance)
        plan = samplers.with_repeats(plan, self.alpha_bars[t], repeats)
        if clip is None:
            clip = self.clip and (scale is not None or not solver)
        limit = 1.0 if clip else None
        step = SamplingStep(
            self._denoise, self.prediction, self.num_classes, limit, plan.adds_noise
        )
        return Sampling(self, self.image_shape, plan, step, scale)

    def sampling_function(self, **settings: Any) -> Callable[[seeded.Key, Tensor], Tensor]:
        sampling = self.sampling(**settings)
        return lambda key, labels: self.space.from_unit(
            sampling.traced_result(Request(key, labels))
        )

    # The process and the network.

    def add_noise(self, images: Any, t: Any, seed: int | None = None) -> np.ndarray:
        """x_t for `images`, in [-1, 1] units. `t` is one step or one per image, from 0."""
        images = self.space.checked(images)

        def noised(key: seeded.Key, images: Tensor, t: Tensor) -> Tensor:
            epsilon = seeded.normal(key, START_STREAM, self.image_shape)
            return process.add_noise(self.space.to_unit(images), epsilon, self._level(t))

        run = self.generation_function("add_noise", noised)
        return self.in_batches(run, len(images), seed, images, self._as_steps(t, len(images)))

    def predict_noise(self, x_t: Any, t: Any, labels: Any = None) -> np.ndarray:
        """The averaged network's estimate of the noise in `x_t`, which is in [-1, 1] units."""
        noisy = self._as_noisy(x_t, "x_t")
        count = len(noisy)
        run = self.generation_function(
            "predict_noise", lambda _, *inputs: self.forward_pass(inputs, False)
        )
        steps, labels = self._as_steps(t, count), self.labels_or_none(labels, count)
        return self.in_batches(run, count, 0, noisy, steps, labels)

    def bits_per_dim(
        self, images: Any, labels: Any = None, *, steps: int | None = None, seed: int | None = 0
    ) -> np.ndarray:
        """The variational bound on each image's code length, `(n,)`, in bits per value.

        It takes T passes of the network. With fewer `steps`, the terms after the decoder's are
        sampled without bias, most densely where they are largest.
        """
        images = self.space.checked(images)
        random = np.random.default_rng(seeded.resolve_seed(seed).view(np.uint32))
        clean = to_numpy(self.space.to_unit(images))
        nats = bound.prior_term(self.betas, clean)
        terms = bound.terms_to_sum(self.timesteps, steps, random)
        for t, weight in progress.track(terms, "Scoring", len(terms)):
            noisy = self.add_noise(images, t, seed=int(random.integers(2**32)))
            level = process.Level(math.sqrt(self.alpha_bars[t]), math.sqrt(1 - self.alpha_bars[t]))
            estimate = process.estimate_clean(
                "noise", self.predict_noise(noisy, t, labels), noisy, level
            )
            estimate = np.clip(estimate, -1, 1) if self.clip else estimate
            nats = nats + weight * bound.step_term(self.betas, t, self.variance, clean, estimate)
        return nats / math.log(2)

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        if not isinstance(inputs, tuple | list) or len(inputs) not in (2, 3):
            raise ValueError("Call a DDPM on `(x_t, t)` or `(x_t, t, labels)`, or use `sample`.")
        noisy = ops.cast(inputs[0], "float32")
        t = ops.cast(ops.reshape(inputs[1], (-1,)), "float32")
        no_labels = ops.zeros_like(t) + (self.num_classes or 0)
        labels = self.batch_labels(inputs[2] if len(inputs) == 3 else no_labels)
        output = self._denoise(noisy, t, labels)
        return process.estimate_noise(self.prediction, output, noisy, self._level(t))

    def objective(self, batch: Batch, key: seeded.Key, training: bool) -> dict[str, Tensor]:
        """The paper's Algorithm 1. Some labels are hidden, so that the model can be guided."""
        clean, labels = self.space.to_unit(batch.data), self.batch_labels(batch.labels)
        labels = hide_some(labels, self.num_classes, key) if training else labels
        t = ops.floor(seeded.spread_uniform(key, _STEP_STREAM) * self.timesteps)
        epsilon, level = seeded.normal(key, _NOISE_STREAM, self.image_shape), self._level(t)
        noisy = process.add_noise(clean, epsilon, level)
        output = self._denoise(noisy, t, labels, key if training else None)
        error = output - process.target(self.prediction, clean, epsilon, level)
        return {"denoiser_loss": ops.mean(ops.square(error), axis=(1, 2, 3))}

    def _denoise(
        self, noisy: Tensor, t: Tensor, labels: Tensor, dropout_key: seeded.Key | None = None
    ) -> Tensor:
        if self.unet_config is not None:
            return ops.cast(self.network(noisy, t, labels, dropout_key), "float32")
        inputs = [noisy, t] if labels is None else [noisy, t, labels]
        return ops.cast(self.network(inputs, training=dropout_key is not None), "float32")

    def _level(self, t: Tensor) -> process.Level:
        return process.level_at(self.betas, t, rank=4)

    # Checks on what users pass in.

    def _as_noisy(self, values: Any, name: str) -> np.ndarray:
        array = to_numpy(values)
        if array.shape[1:] != self.image_shape or array.dtype.kind != "f":
            raise ValueError(
                f"`{name}` is {array.dtype} of shape {array.shape}. Expected floats in [-1, 1] "
                f"units, of shape (n, {', '.join(map(str, self.image_shape))})."
            )
        if not np.isfinite(array).all():
            raise ValueError(f"`{name}` holds NaN or infinite values. Expected finite numbers.")
        return array

    def _as_steps(self, t: Any, count: int) -> np.ndarray:
        steps = to_numpy(t).astype(np.float32)
        in_range = np.all((steps >= 0) & (steps <= self.timesteps - 1))
        if steps.shape not in ((), (1,), (count,)) or not in_range:
            raise ValueError(
                f"`t` must be one step or {count}, from 0 to {self.timesteps - 1}, not {t}."
            )
        return np.broadcast_to(steps, (count,))
