"""What PixelCNN and PixelRNN share: one objective and one way to generate."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from kerasgen import checks, noise, streams
from kerasgen.backend import Tensor
from kerasgen.checks import MOST_ENTRIES, MOST_FEATURES, MOST_LAYERS, require_integer
from kerasgen.data.source import Source
from kerasgen.export import endpoints
from kerasgen.models.base import Batch, GenerativeModel
from kerasgen.models.pixel_model.pixel_cache import CachedSampler, Canvas
from kerasgen.models.pixel_model.pixel_outputs import LogisticMixture, Softmax
from kerasgen.models.pixel_model.pixel_stacks import PixelSpec
from kerasgen.models.spaces.pixels import Codes

_COLDEST = 1e-4  # Stands in for a temperature of zero.


class PixelModel(GenerativeModel):
    """The base of the autoregressive families, which draw values in raster order, then by channel.

    `model(images)` or `model((images, labels))` gives each value's logits given the earlier ones,
    `(n, height, width, channels, levels)`.
    """

    batch_sizes = (1, 4, 16, 64)
    takes_classes, verbs, settings = True, ("sample", "inpaint", "export"), ("temperature",)

    def set_values(self, levels: int, mixtures: int | None, categorical: bool | None) -> None:
        """Keep the arguments that say how one value is modelled."""
        self.levels = require_integer("levels", levels, 2, MOST_ENTRIES)
        self.mixtures = mixtures and require_integer("mixtures", mixtures, 1, MOST_LAYERS)
        self.categorical = levels > 256 if categorical is None else categorical
        if self.categorical and mixtures:
            raise ValueError("Codes have no order for a mixture to use. Drop `mixtures`.")
        if self.categorical:
            self.space = Codes(self.image_shape, 0, levels - 1)
            self.trains_with_xla = False  # On grids of codes, XLA is 2.4 times slower.

    def set_network(
        self, make: Callable[..., Any], width: int, num_layers: int, temperature: float
    ) -> None:
        colours, levels = self.image_shape[-1], self.levels
        self.width = require_integer("width", width, colours, MOST_FEATURES)
        self.num_layers = require_integer("num_layers", num_layers, 1, MOST_LAYERS)
        self.temperature = checks.require_number("temperature", temperature, 0)
        output = LogisticMixture(levels, self.mixtures) if self.mixtures else Softmax(levels)
        classes = self.num_classes
        self.spec = PixelSpec(colours, output, self.categorical, classes, width, num_layers)
        with self.policy_scope():
            self.adopt(make(self.spec, name="network"), ("bits_per_dim",))

    @classmethod
    def defaults_for(cls, source: Source, config: dict[str, Any]) -> dict[str, Any]:
        mixtures = {} if {"levels", "categorical"} & set(config) else {"mixtures": 5}
        return super().defaults_for(source, config) | mixtures

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        nats = -float(self.log_prob(x, y).mean(dtype=np.float64))
        bits = nats / math.log(2) / math.prod(self.image_shape)
        return {"nats": nats, "bits per dimension": bits}

    def endpoints(self, settings: dict[str, Any]) -> dict[str, endpoints.Endpoint]:
        def log_prob(images: Tensor, labels: Tensor = None) -> Tensor:
            labels = None if labels is None else ops.broadcast_to(labels, ops.shape(images)[:1])
            return ops.sum(self._compiled_log_probs(None, images, labels), axis=(1, 2, 3))

        ramps = np.linspace(-1, 1, 2 * math.prod(self.image_shape)).reshape(2, *self.image_shape)
        inputs = {"images": endpoints.image_input(self.space, lambda: self.space.results(ramps))}
        inputs |= endpoints.label_input(self, 2)
        scorer = endpoints.Endpoint(inputs, "log_prob", log_prob, self.log_prob)
        return {
            endpoints.MAIN: endpoints.autoregressive_sampling(self, settings),
            "log_prob": scorer.only_in(endpoints.SAVED_MODEL),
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

    def _value_log_probs(self, images: Any, labels: Any) -> np.ndarray:
        images = self.space.checked(images)
        labels = self.condition.required(labels, len(images))
        return self.in_batches(self._compiled_log_probs, len(images), 0, images, labels)

    def _compiled_log_probs(self, key: Any, images: Tensor, labels: Tensor) -> Tensor:
        return self.generation_function(
            "log_prob", lambda x, labels: self._log_probs(self.space.to_unit(x), labels)
        )(images, labels)

    def _log_probs(self, unit: Tensor, labels: Tensor) -> Tensor:
        values = self._levels_of(unit)
        return self.spec.output.log_prob(self.network(values, labels), values)

    def _levels_of(self, unit: Tensor) -> Tensor:
        levels = (ops.clip(unit, -1.0, 1.0) + 1) * ((self.levels - 1) / 2)
        return ops.cast(ops.round(levels), "int32")

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        images, labels = inputs if isinstance(inputs, tuple | list) else (inputs, None)
        if self.num_classes and labels is None:
            raise ValueError("This model has classes. Call it on `(images, labels)`.")
        values = self._levels_of(self.space.to_unit(images))
        return self.spec.output.logits(self.network(values, self.condition.of_batch(labels)))

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        return {"bits_per_dim": -ops.mean(self._log_probs(*batch), axis=(1, 2, 3)) / math.log(2)}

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
        function = self.sampling_function(temperature, cached)
        return self.generate(function, count, seed, self.labels_for(labels, count))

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
        missing = self.space.checked_mask(mask, images.shape)
        if self.num_classes and labels is None:
            seed = int(noise.resolve_seed(seed))
            labels = self._likely_labels(images, missing, seed, temperature)
        filled = self._completed(images, missing, seed, labels, temperature)
        return self.space.with_known(images, missing, filled)

    def _likely_labels(
        self, images: np.ndarray, missing: np.ndarray, seed: int, temperature: float | None
    ) -> np.ndarray:
        """Draw each image's class in proportion to the likelihood of its known pixels.

        A known pixel that follows a hole depends on the hole's content. So each class then first
        fills the hole in its own way, which makes the draw one of importance resampling.
        """
        missing = np.broadcast_to(missing, images.shape)
        in_order = missing.reshape(len(missing), -1)[:, self.drawing_order()]
        known_follows_hole = np.any(in_order[:, :-1] & ~in_order[:, 1:])
        classes, log_likelihoods = range(self.num_classes), []
        for label in classes:
            whole, labels = images, self.condition.checked(label, len(images))
            if known_follows_hole:
                whole = self._completed(images, missing[..., :1], seed, label, temperature)
            by_value = self.in_batches(self._compiled_log_probs, len(images), 0, whole, labels)
            log_likelihoods.append(np.sum(by_value, axis=(1, 2, 3), where=~missing, dtype=float))
        draw = functools.partial(
            noise.uniform, stream=streams.POSTERIOR_LABELS, shape=[len(classes)]
        )
        gumbel = -np.log(-np.log(self.in_batches(draw, len(images), seed)))
        return np.argmax(np.transpose(log_likelihoods) + gumbel, axis=1)

    def _completed(
        self, images: np.ndarray, missing: Any, seed: int | None, labels: Any, temperature: Any
    ) -> np.ndarray:
        complete, labels = self.sampling_function(temperature), self.labels_for(labels, len(images))
        return self.generate(complete, len(images), seed, labels, images.astype("f4"), missing)

    def sampling_function(
        self, temperature: float | None = None, cached: bool = True
    ) -> Callable[..., Tensor]:
        """After the key and the labels, it may also take images and the mask of what they lack."""
        temperature = self.temperature if temperature is None else temperature
        divisor = np.float32(max(checks.require_number("temperature", temperature, 0), _COLDEST))

        def complete(key: noise.Key, labels: Tensor, temperature: Tensor, *given: Tensor) -> Tensor:
            uniform = noise.uniform(key, streams.PIXEL_VALUES, self.image_shape)
            known, missing = ops.zeros_like(uniform, "int32"), uniform > 0
            if given:
                known = self._levels_of(self.space.to_unit(given[0]))
                missing = ops.broadcast_to(given[1], ops.shape(known))
            draw = self.draw_cached if cached else self.draw_textbook
            values = draw(Canvas(uniform, known, missing), labels, temperature)
            unit = ops.cast(values, "float32") * (2 / (self.levels - 1)) - 1
            return ops.where(values < 0, math.nan, unit)  # A NaN logit draws the value -1.

        compiled = self.generation_function(("complete", cached), complete)
        return lambda key, labels, *given: compiled(key, labels, divisor, *given)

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
            canvas = Canvas(*(ops.take(part, index, axis=1) for part in flat))
            is_turn = ops.equal(ops.arange(count, dtype="int32"), index)
            return ops.where(is_turn, canvas.value(logits, temperature)[:, None], values)

        return ops.reshape(ops.fori_loop(0, count, draw_one, flat.known), (-1, *self.image_shape))

    def drawing_order(self) -> np.ndarray:
        """The flat index of each value, in the order of drawing."""
        return np.arange(math.prod(self.image_shape))
