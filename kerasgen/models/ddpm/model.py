"""The `DDPM` class."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.saving import serialize_keras_object

from kerasgen import families, progress, streams
from kerasgen import noise as seeded
from kerasgen.backend import Tensor, to_numpy
from kerasgen.checks import MOST_ENTRIES, require_choice, require_integer, require_number
from kerasgen.diffusion import bound, process, samplers, schedules
from kerasgen.diffusion.fitted_solver import FittedSolver
from kerasgen.diffusion.reverse import ReverseStep
from kerasgen.diffusion.samplers import Sampler
from kerasgen.models.base import AVERAGE_DECAY, Batch, GenerativeModel
from kerasgen.models.denoiser import Denoiser, Given, SamplingLoop, unguided_without
from kerasgen.models.spaces.pixels import ValueRange, image_space
from kerasgen.networks.unet import UNet, UNetConfig, default_widths

_DEFAULT_STEPS = {"dpm++": 12, "ddim": 50}
_INPAINTING_STEPS = 10
_SCORED_TERMS = 16


@families.register("ddpm")
class DDPM(GenerativeModel):
    """A denoising diffusion model of images.

        model = DDPM(image_shape=(28, 28, 1), num_classes=10)
        model.compile()
        model.fit(images, labels, epochs=5)
        model.sample(16, labels=3, seed=0)

    `model((x_t, t))` or `model((x_t, t, labels))` estimates the noise in `x_t`.

    Args:
        image_shape: `(height, width, channels)`, of any size.
        num_classes: The number of labels, for a conditional model.
        schedule: How much noise each step adds: "cosine", "linear", "su", or a list of variances.
        timesteps: T, the length of a named schedule.
        prediction: What the network outputs: "velocity", "noise" or "clean".
        variance: Of an ancestral step: the posterior's, "small", or beta, "large".
        sampler: The default of `sampling`: a name, or your own registered function.
        clip: Whether "ddim" and "ddpm" sampling keep each estimate of the image within range.
        spacing: Which steps "ddim" and "ddpm" sampling visit: "trailing", "leading" or "linspace".
        guidance_scale: The default strength of labels. 1 is none, and 0 ignores the label.
        solver: The config of a `FittedSolver` for these weights. Training discards it.
        network: A built Keras model to use in place of the U-Net. It maps `[x_t, t]`, or
            `[x_t, t, labels]` where label `num_classes` means none, to its `prediction`.
        widths: The U-Net's channels at each level. By default they follow the image's size.
        blocks_per_level: Its residual blocks on the way down.
        attention_levels: Its levels, from 0, that have self-attention.
        dropout: The rate inside its residual blocks.
        class_names: Names that may be used in place of label numbers.
        value_range: The images' `(low, high)`, or "auto" to measure it at the first `fit`.
        seed: Fixes the noise and the order of the data in training.
        average_decay: Of the moving average of the weights, which generation uses.
        **kwargs: The rarer fields of `UNetConfig`, and Keras's own, such as `name` and `dtype`.
    """

    generates_with_xla = trains_with_xla = False
    takes_classes, verbs = True, ("sample", "inpaint", "export")
    settings = ("sampler", "steps", "guidance_scale", "spacing", "clip", "eta")

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        schedule: str | Sequence[float] = "cosine",
        timesteps: int = 1000,
        prediction: str = "velocity",
        variance: str = "small",
        sampler: Sampler = "dpm++",
        clip: bool = True,
        spacing: str = "trailing",
        guidance_scale: float = 2.0,
        solver: dict[str, Any] | None = None,
        network: keras.Layer | None = None,
        widths: Sequence[int] | None = None,
        blocks_per_level: int = 1,
        attention_levels: Sequence[int] = (),
        dropout: float = 0.0,
        class_names: Sequence[str] | None = None,
        value_range: ValueRange = (0, 255),
        seed: int = 0,
        average_decay: float = AVERAGE_DECAY,
        **kwargs: Any,
    ) -> None:
        rarer = {name: kwargs.pop(name) for name in vars(UNetConfig()) if name in kwargs}
        space = image_space(image_shape, value_range)
        super().__init__(space, num_classes, class_names, seed, average_decay, **kwargs)
        if isinstance(schedule, str):
            make = schedules.NAMED[require_choice("schedule", schedule, schedules.NAMED)]
            self.betas = make(require_integer("timesteps", timesteps, 1, MOST_ENTRIES))
        else:
            self.betas = np.array(schedule, np.float64)
        self.alpha_bars, self.timesteps = schedules.alpha_bars(self.betas), len(self.betas)
        self.schedule = schedule if isinstance(schedule, str) else self.betas
        self.prediction = require_choice("prediction", prediction, process.PREDICTIONS)
        self.variance = require_choice("variance", variance, ("small", "large"))
        self.spacing = require_choice("spacing", spacing, samplers.SPACINGS)
        self.sampler, self.clip = samplers.name_of(sampler), clip
        self.guidance_scale = require_number("guidance_scale", guidance_scale)
        self._solver = FittedSolver.from_config(solver) if solver else None
        usual = default_widths(*space.shape[:2])
        shape = (tuple(widths or usual), blocks_per_level, tuple(attention_levels))
        self.unet_config = UNetConfig(*shape, dropout=dropout, **rarer)
        for name, value in vars(self.unet_config).items():
            setattr(self, name, value if network is None or name != "widths" else None)
        denoise = self._own_network_output
        if network is None:
            with self.policy_scope():
                network = UNet(space.shape[2], self.num_classes, self.unet_config, "network")
                denoise = network
        elif self.unet_config != UNetConfig(usual):
            raise ValueError("`widths` and the like shape the U-Net. Drop them or `network`.")
        elif not network.built:
            raise ValueError("`network` has no weights yet. Call it once on an example first.")
        self.denoiser = Denoiser(self, process.Process(self.betas, prediction), denoise)
        self.adopt(network, ("denoiser_loss",))

    @classmethod
    def argument_names(cls) -> list[str]:
        return list(dict.fromkeys([*super().argument_names(), *vars(UNetConfig())]))

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "solver": self.solver and self.solver.get_config()}
        is_unet = self.denoiser.network is self.network
        return config | {"network": None if is_unet else serialize_keras_object(self.network)}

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
        sampler: Sampler | None = None,
        steps: int | None = None,
        guidance_scale: float | None = None,
        spacing: str | None = None,
        clip: bool | None = None,
        eta: float | None = None,
    ) -> np.ndarray:
        """Generate images, `(count, height, width, channels)`: uint8, or floats in `value_range`.

        Args:
            count: How many. By default one, or as many as `noise` has.
            seed: Image `i` depends on the seed and `i` alone. `None` gives fresh images.
            labels: One label or `count`, by number or name. `None` draws them at random.
            noise: Your own unit Gaussian start, `(count, height, width, channels)`.
            sampler: "dpm++" (DPM-Solver++), "ddim", "ddpm" (ancestral), or your own function.
                With no setting at all, a model that has a fitted `solver` uses that.
            steps: From 1 to T. By default 12 for "dpm++", 50 for "ddim", and otherwise T.
            guidance_scale: The strength of labels, if not the model's own.
            spacing: "trailing", "leading", "linspace" or "quadratic". By default the model's own,
                and "trailing" for "dpm++".
            clip: Keep each estimate within range. By default the model's own choice; "dpm++"
                clips only under guidance, which is what pushes estimates out of range.
            eta: The fresh noise of "ddim", from none, 0, to that of "ddpm", 1.
        """
        if noise is not None:
            noise = self._as_noisy(noise, "noise")
            if count not in (None, len(noise)):
                raise ValueError(f"`noise` holds {len(noise)} images, not {count}. Drop the count.")
            count = len(noise)
        count = 1 if count is None else count
        loop = self.sampling(sampler, steps, guidance_scale, spacing, clip, eta=eta)
        return loop.results(count, seed, self.labels_for(labels, count), noise)

    def inpaint(
        self,
        images: Any,
        mask: Any,
        *,
        seed: int | None = None,
        labels: Any = None,
        sampler: Sampler = "ddpm",
        steps: int | None = None,
        repeats: int = 8,
        **settings: Any,
    ) -> np.ndarray:
        """Redraw the pixels where `mask`, `(height, width)` or one per image, is True.

        The known pixels replace their estimate at every step (Wang et al. 2023), and come back
        unchanged. It takes 10 `steps` by default, and visits each `repeats` times, which lets the
        new pixels fit in with the known ones. The other arguments and `settings` are `sample`'s.
        """
        images = self.space.checked(images)
        missing = self.space.checked_mask(mask, len(images))
        steps = min(_INPAINTING_STEPS, self.timesteps) if steps is None else steps
        loop = self.sampling(sampler, steps, repeats=repeats, **unguided_without(labels, settings))
        labels = self.condition.or_unlabelled(labels, len(images))
        filled = loop.results(len(images), seed, labels, None, images, missing)
        return self.space.with_known(images, missing, filled)

    def image_to_image(
        self, images: Any, t: int, *, seed: int | None = None, labels: Any = None, **settings: Any
    ) -> np.ndarray:
        """Noise `images` to step `t` and denoise them with `sample`'s `settings`.

        A larger `t` changes more.
        """
        t = require_integer("t", t, 0, self.timesteps - 1)
        seed = int(seeded.resolve_seed(seed))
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
        self.labels_for(labels, count)
        share = np.linspace(0, 1, count).reshape(-1, 1, 1, 1)
        path = np.sin((1 - share) * angle) * first + np.sin(share * angle) * last
        if labels is None and self.num_classes:
            ends = [to_numpy(self.labels_or_random(key, None)) for key in keys]
            labels = np.where(share.ravel() < 0.5, *ends)
        return self.sample(seed=first_seed, labels=labels, noise=path / math.sin(angle), **settings)

    def trajectory(self, *, seed: int | None = None, labels: Any = None, **settings: Any) -> Any:
        """The start noise of `sample(1)` and its state after each step, as images."""
        key = seeded.first_key(seed)
        given = Given(key, self.labels_or_random(key, self.labels_for(labels, 1)))
        return np.concatenate([*map(self.space.results, self.sampling(**settings).states(given))])

    def sampling(
        self,
        sampler: Sampler | None = None,
        steps: int | None = None,
        guidance_scale: float | None = None,
        spacing: str | None = None,
        clip: bool | None = None,
        repeats: int = 1,
        first_step: int | None = None,
        eta: float | None = None,
    ) -> SamplingLoop:
        """Resolve the settings that `sample` and `inpaint` explain, which every method takes.

        `first_step` is the step that sampling starts from, if not the last.
        """
        unset = {sampler, steps, guidance_scale, spacing, clip, first_step, eta} == {None}
        if unset and repeats == 1 and self.sampler == "dpm++" and self.solver:
            t = self.solver.t.astype(int)
            step = ReverseStep(self.prediction, None, self.solver)
            return SamplingLoop(self.denoiser, samplers.ddim(t, self.alpha_bars[t]), step, None)
        sampler = sampler or (self.sampler if eta is None else "ddim")
        scale, is_dpm_solver = self.denoiser.guidance(guidance_scale), sampler == "dpm++"
        total = self.timesteps if first_step is None else first_step + 1
        steps = min(_DEFAULT_STEPS.get(str(sampler), total), total) if steps is None else steps
        spacing = spacing or ("trailing" if is_dpm_solver else self.spacing)
        t = samplers.visited_steps(total, steps, spacing)
        t[0] = t[0] if first_step is None else first_step
        plan = samplers.named(sampler, t, self.alpha_bars[t], self.variance, eta)
        plan = samplers.with_repeats(plan, self.alpha_bars[t], repeats)
        clip = self.clip and (scale is not None or not is_dpm_solver) if clip is None else clip
        return SamplingLoop(self.denoiser, plan, ReverseStep(self.prediction, float(clip)), scale)

    def sampling_function(self, **settings: Any) -> Callable[[seeded.Key, Tensor], Tensor]:
        return self.sampling(**settings).traced

    # The process and the network.

    def add_noise(self, images: Any, t: Any, seed: int | None = None) -> np.ndarray:
        """x_t for `images`, in [-1, 1] units. `t` is one step or one per image, from 0."""
        images = self.space.checked(images)

        def noised(key: seeded.Key, images: Tensor, t: Tensor) -> Tensor:
            epsilon = seeded.normal(key, streams.START, self.image_shape)
            level = self.denoiser.process.level(t, rank=4)
            return process.add_noise(self.space.to_unit(images), epsilon, level)

        run = self.generation_function("add_noise", noised)
        return self.in_batches(run, len(images), seed, images, self._as_steps(t, len(images)))

    def predict_noise(self, x_t: Any, t: Any, labels: Any = None) -> np.ndarray:
        """The averaged network's estimate of the noise in `x_t`, which is in [-1, 1] units."""
        count = len(noisy := self._as_noisy(x_t, "x_t"))
        run = self.generation_function("predict_noise", lambda _, *x: self.denoiser.noise_in(x))
        labels = self.condition.or_unlabelled(labels, count)
        return self.in_batches(run, count, 0, noisy, self._as_steps(t, count), labels)

    def bits_per_dim(
        self, images: Any, labels: Any = None, *, steps: int | None = None, seed: int | None = 0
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
            epsilon = self.predict_noise(noisy, t, labels)
            estimate = process.estimate_clean("noise", epsilon, noisy, level)
            estimate = np.clip(estimate, -1, 1) if self.clip else estimate
            nats = nats + weight * bound.step_term(self.betas, t, self.variance, clean, estimate)
        return nats / math.log(2)

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        bits = self.bits_per_dim(x, y, steps=min(_SCORED_TERMS, self.timesteps), seed=seed)
        return {"bits per dimension (estimated bound)": float(bits.mean())}

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        return self.denoiser.noise_in(inputs)

    def objective(self, batch: Batch, key: seeded.Key, training: bool) -> dict[str, Tensor]:
        return self.denoiser.loss(batch, key, training)

    def _own_network_output(self, noisy: Tensor, t: Tensor, labels: Tensor, key: Any) -> Tensor:
        inputs = [noisy, t] if labels is None else [noisy, t, labels]
        return ops.cast(self.network(inputs, training=key is not None), "float32")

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
            raise ValueError(f"`t` must be one step or {count}, from 0 to {self.timesteps - 1}.")
        return np.broadcast_to(steps, (count,))
