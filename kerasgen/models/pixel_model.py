"""What PixelCNN and PixelRNN share: one objective and one way to generate."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import noise
from kerasgen.backend import Tensor
from kerasgen.checks import (
    MOST_ENTRIES,
    MOST_FEATURES,
    MOST_LAYERS,
    require_count,
    require_integer,
    require_number,
)
from kerasgen.models.base import Batch
from kerasgen.models.image_model import ImageModel
from kerasgen.models.spaces import Codes
from kerasgen.networks.pixel_cache import CachedSampler, Canvas
from kerasgen.networks.pixel_outputs import LogisticMixture, Softmax
from kerasgen.networks.pixel_stacks import PixelSpec

_DRAW_STREAM, _CLASS_STREAM = 0, 1
_COLDEST = 1e-4  # Stands in for a temperature of zero.


class PixelModel(ImageModel):
    """The base of the autoregressive families, which draw values in raster order, then by channel.

    `model(images)` or `model((images, labels))` gives each value's logits given the earlier ones,
    `(n, height, width, channels, levels)`.

    Args:
        image_shape: `(height, width, channels)`.
        num_classes: The number of labels, for a conditional model.
        levels: The values that a channel can take. Images are rounded to that many, so with 2
            they are black and white.
        mixtures: Predict a mixture of this many logistics instead of a softmax. It learns
            photographs much sooner; 5 is a good number.
        categorical: The values are codes, 0 to `levels - 1`, in no order, and are returned as
            int32. By default that holds for more than 256 levels.
        width: The features of a layer.
        num_layers: The number of residual layers.
        temperature: The default of `sample` and `inpaint`.
        **kwargs: `class_names`, `value_range` and `seed`.
    """

    batch_sizes = (1, 4, 16, 64)
    settings = ("temperature",)
    default_size: tuple[int, int]  # The width and the number of layers.

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        levels: int = 256,
        mixtures: int | None = None,
        categorical: bool | None = None,
        width: int | None = None,
        num_layers: int | None = None,
        temperature: float = 1.0,
        **kwargs: Any,
    ) -> None:
        levels = require_integer("levels", levels, 2, MOST_ENTRIES)
        categorical = levels > 256 if categorical is None else categorical
        if mixtures:
            mixtures = require_integer("mixtures", mixtures, 1, MOST_LAYERS)
        if categorical and mixtures:
            raise ValueError("Codes have no order for a mixture to use. Drop `mixtures`.")
        super().__init__(image_shape, num_classes, **kwargs)
        if categorical:
            self.space = Codes(self.image_shape, 0, levels - 1)
        self.levels, self.mixtures, self.categorical = levels, mixtures, categorical
        self.temperature = require_number("temperature", temperature, 0)
        self.trains_with_xla = not categorical  # On grids of codes it is 2.4 times slower.
        colours = self.image_shape[-1]
        self.spec = PixelSpec(
            colours,
            LogisticMixture(levels, mixtures) if mixtures else Softmax(levels),
            categorical,
            self.num_classes,
            require_integer(
                "width", self.default_size[0] if width is None else width, colours, MOST_FEATURES
            ),
            require_integer(
                "num_layers",
                self.default_size[1] if num_layers is None else num_layers,
                1,
                MOST_LAYERS,
            ),
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in ("levels", "mixtures", "categorical")},
            "temperature": self.temperature,
            "width": self.spec.width,
            "num_layers": self.spec.num_layers,
        }

    # Likelihood.

    def log_prob(self, images: Any, labels: Any = None) -> np.ndarray:
        """The log-likelihood of each image in nats, `(n,)`."""
        by_value = self._value_log_probs(images, labels)
        return by_value.sum(axis=(1, 2, 3), dtype=np.float64).astype(np.float32)

    def bits_per_dim(self, images: Any, labels: Any = None) -> np.ndarray:
        """The code length of each image in bits per value, `(n,)`."""
        return -self.log_prob(images, labels) / (math.log(2) * math.prod(self.image_shape))

    def surprise(self, images: Any, labels: Any = None) -> np.ndarray:
        """The bits that each pixel costs, given the earlier ones: `(n, height, width)`."""
        return -self._value_log_probs(images, labels).sum(axis=-1) / math.log(2)

    def value_log_probs(self, images: Tensor, labels: Tensor) -> Tensor:
        """The log-probability of each value of a batch of tensors."""
        values = self.to_levels(images)
        return self.spec.output.log_prob(self.network(values, labels), values)

    def log_prob_function(self) -> Callable[[Tensor, Tensor], Tensor]:
        return self.generation_function("log_prob", self.value_log_probs)

    def _value_log_probs(self, images: Any, labels: Any) -> np.ndarray:
        images = self.space.checked(images)
        run = self.log_prob_function()
        labels = self.required_labels(labels, len(images))
        return self.in_batches(lambda _, *batch: run(*batch), len(images), 0, images, labels)

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        images, labels = inputs if isinstance(inputs, tuple | list) else (inputs, None)
        if self.num_classes and labels is None:
            raise ValueError("This model has classes. Call it on `(images, labels)`.")
        return self.spec.output.logits(
            self.network(self.to_levels(images), self.batch_labels(labels))
        )

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        log_probs = self.value_log_probs(batch.data, self.batch_labels(batch.labels))
        return {"bits_per_dim": -ops.mean(log_probs, axis=(1, 2, 3)) / math.log(2)}

    # Generation.

    def sample(
        self,
        count: int = 1,
        *,
        seed: int | None = None,
        labels: Any = None,
        temperature: float | None = None,
        cached: bool = True,
    ) -> np.ndarray:
        """Generate images, `(count, height, width, channels)`.

        Args:
            count: How many.
            seed: Image `i` depends on the seed and `i` alone. `None` gives fresh images.
            labels: One label or `count`, by number or name. `None` draws them at random.
            temperature: Below 1 gives tamer images, and 0 the likeliest value each time. By
                default the model's own.
            cached: `False` runs the textbook loop of one full pass per value, as a reference.
        """
        shape = (require_count(count, self.image_shape), *self.image_shape)
        blank = np.broadcast_to(np.float32(0), shape)
        missing = np.broadcast_to(True, (*shape[:3], 1))
        return self._complete(blank, missing, seed, labels, temperature, cached)

    def inpaint(
        self,
        images: Any,
        mask: Any,
        *,
        seed: int | None = None,
        labels: Any = None,
        temperature: float | None = None,
    ) -> np.ndarray:
        """Redraw the pixels where `mask`, `(height, width)` or one per image, is True.

        A pixel is drawn given only those before it, so known pixels below or to the right of a
        hole do not shape it. A conditional model without `labels` draws each from its posterior
        given the known pixels.
        """
        images = self.space.checked(images)
        missing = self.space.checked_mask(mask, len(images))
        if self.num_classes and labels is None:
            seed = int(noise.resolve_seed(seed))
            labels = self._likely_labels(images, missing, seed, temperature)
        return self.space.with_known(
            images, missing, self._complete(images, missing, seed, labels, temperature)
        )

    def _likely_labels(
        self, images: np.ndarray, missing: np.ndarray, seed: int, temperature: float | None
    ) -> np.ndarray:
        """Draw each image's class in proportion to the likelihood of its known pixels.

        A known pixel that follows a hole depends on the hole's content. So each class then first
        fills the hole in its own way, which makes the draw one of importance resampling.
        """
        missing = np.broadcast_to(missing, images.shape)
        in_order = missing.reshape(len(images), math.prod(self.image_shape))[
            :, self.drawing_order()
        ]
        known_follows_hole = np.any(in_order[:, :-1] & ~in_order[:, 1:])
        run, log_likelihoods = self.log_prob_function(), []
        for label in range(self.num_classes or 0):
            whole, labels = images, self.as_labels(label, len(images))
            if known_follows_hole:
                whole = self._complete(images, missing[..., :1], seed, label, temperature)
            by_value = self.in_batches(lambda _, *x: run(*x), len(images), 0, whole, labels)
            log_likelihoods.append(np.sum(by_value, axis=(1, 2, 3), where=~missing, dtype=float))
        uniform = self.in_batches(
            lambda key: noise.uniform(key, _CLASS_STREAM, (len(log_likelihoods),)),
            len(images),
            seed,
        )
        return np.argmax(
            np.transpose(log_likelihoods) - np.log(-np.log(uniform)), axis=1
        )  # Gumbel.

    def sampling_function(
        self, temperature: float | None = None, cached: bool = True
    ) -> Callable[[noise.Key, Tensor], Tensor]:
        heat = self._heat(temperature)

        def generate(key: noise.Key, labels: Tensor) -> Tensor:
            blank = ops.zeros((ops.shape(key.samples)[0], *self.image_shape), "float32")
            missing = ops.equal(blank[..., :1], 0)
            return self.completion_function(cached)(key, labels, blank, missing, heat)

        return generate

    def completion_function(self, cached: bool = True) -> Callable[..., Tensor]:
        """The compiled loop: `(key, labels, images, missing, temperature)` to float pixels."""

        def complete(
            key: noise.Key, labels: Tensor, images: Tensor, missing: Tensor, temperature: Tensor
        ) -> Tensor:
            known = self.to_levels(images)
            uniform = noise.uniform(key, _DRAW_STREAM, self.image_shape)
            canvas = Canvas(uniform, known, ops.broadcast_to(missing, ops.shape(known)))
            draw = self.draw_cached if cached else self.draw_textbook
            values = draw(canvas, labels, temperature)
            unit = ops.cast(values, "float32") * (2 / (self.levels - 1)) - 1
            return ops.where(values < 0, math.nan, self.space.from_unit(unit))

        return self.generation_function(("complete", cached), complete)

    def draw_cached(self, canvas: Canvas, labels: Tensor, temperature: Tensor) -> Tensor:
        biases = self.network.biases(labels, None)
        return CachedSampler(self.network, temperature)(canvas, biases)[0]

    def draw_textbook(self, canvas: Canvas, labels: Tensor, temperature: Tensor) -> Tensor:
        order = ops.convert_to_tensor(self.drawing_order(), "int32")
        count = math.prod(self.image_shape)
        flat = Canvas(*(ops.reshape(part, (-1, count)) for part in canvas))

        def draw_one(turn: Tensor, values: Tensor) -> Tensor:
            outputs = self.network(ops.reshape(values, (-1, *self.image_shape)), labels)
            outputs = ops.reshape(outputs, (-1, count, self.spec.output.size))
            index = order[turn]
            logits = self.spec.output.logits(ops.take(outputs, index, axis=1))
            value = Canvas(*(ops.take(part, index, axis=1) for part in flat)).value(
                logits, temperature
            )
            return ops.where(
                ops.equal(ops.arange(count, dtype="int32"), index), value[:, None], values
            )

        return ops.reshape(ops.fori_loop(0, count, draw_one, flat.known), (-1, *self.image_shape))

    def drawing_order(self) -> np.ndarray:
        """The flat index of each value, in the order of drawing."""
        return np.arange(math.prod(self.image_shape))

    def _complete(
        self,
        images: np.ndarray,
        missing: np.ndarray,
        seed: int | None,
        labels: Any,
        temperature: float | None,
        cached: bool = True,
    ) -> np.ndarray:
        run, heat = self.completion_function(cached), self._heat(temperature)

        def generate(key: noise.Key, labels: Tensor, images: np.ndarray, missing: Tensor) -> Tensor:
            return run(
                key, self.labels_or_random(key, labels), images.astype(np.float32), missing, heat
            )

        labels = self.as_labels(labels, len(images))
        return self.space.finished(
            self.in_batches(generate, len(images), seed, labels, images, missing)
        )

    def _heat(self, temperature: float | None) -> np.float32:
        temperature = self.temperature if temperature is None else temperature
        return np.float32(max(require_number("temperature", temperature, 0), _COLDEST))

    # Units.

    def to_levels(self, images: Tensor) -> Tensor:
        unit = ops.clip(self.space.to_unit(images), -1.0, 1.0)
        return ops.cast(ops.round((unit + 1) * ((self.levels - 1) / 2)), "int32")
