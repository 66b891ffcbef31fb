"""VQ-VAE (van den Oord et al. 2017), with the PixelCNN prior that lets it generate."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasgen import noise
from kerasgen.backend import Tensor, to_numpy
from kerasgen.checks import (
    MOST_FEATURES,
    MOST_LAYERS,
    require_choice,
    require_count,
    require_integer,
)
from kerasgen.data import datasets
from kerasgen.data.datasets import is_array, unpack, unpack_validation
from kerasgen.layers.code_metrics import CodePerplexity, CodeUsage
from kerasgen.models.base import Batch
from kerasgen.models.image_model import ImageModel
from kerasgen.models.pixel import PixelCNN
from kerasgen.networks.autoencoder import Autoencoder
from kerasgen.source import Source

_HALVINGS = {2: 1, 4: 2, 8: 3}
_NO_PRIOR, _FITTED, _OUTDATED = 0, 1, 2
_FILE_METHODS = ("save", "save_weights", "load_weights")
_SPREAD_PIXELS = 24
_PIXEL_VARIANCE = 0.25  # About that of photographs in [-1, 1]. It scales the reconstruction loss.


@keras.saving.register_keras_serializable("kerasgen")
class VQVAE(ImageModel):
    """An autoencoder with a grid of discrete codes, and a prior over those grids.

        model = VQVAE(image_shape=(32, 32, 3), num_classes=10)
        model.compile()
        model.fit(images, epochs=5)
        model.fit_prior(images, labels, epochs=5)
        model.sample(16, labels=3, seed=0)

    `model(images)` is their reconstruction, as floats in `value_range`.

    Args:
        image_shape: `(height, width, channels)`, of any size.
        num_classes: The number of labels that the prior is conditioned on.
        num_codes: The size of the codebook.
        downsampling: 2, 4 or 8 pixels per code, in each direction.
        width: The features of the encoder and decoder.
        num_blocks: The residual blocks of each.
        code_width: The features of a code.
        commitment: Beta, as in `layers.VectorQuantizer`.
        update: "ema" or "gradient", likewise.
        prior_width: The `width` of the prior, a `PixelCNN`.
        prior_layers: Its `num_layers`.
        temperature: Its default `temperature`.
        **kwargs: `class_names`, `value_range` and `seed`.
    """

    prefers_xla = False
    batch_sizes = PixelCNN.batch_sizes
    settings = PixelCNN.settings

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        num_codes: int = 512,
        downsampling: int = 4,
        width: int = 96,
        num_blocks: int = 2,
        code_width: int = 16,
        commitment: float = 0.25,
        update: str = "ema",
        prior_width: int = 64,
        prior_layers: int = 6,
        temperature: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(image_shape, num_classes, **kwargs)
        require_choice("downsampling", downsampling, _HALVINGS)
        self.num_codes, self.downsampling = num_codes, downsampling
        self.code_shape = tuple(-(-size // downsampling) for size in self.image_shape[:2])
        sizes = {
            "width": require_integer("width", width, 1, MOST_FEATURES),
            "num_blocks": require_integer("num_blocks", num_blocks, 0, MOST_LAYERS),
            "code_width": require_integer("code_width", code_width, 1, MOST_FEATURES),
            "prior_width": require_integer("prior_width", prior_width, 1, MOST_FEATURES),
            "prior_layers": require_integer("prior_layers", prior_layers, 1, MOST_LAYERS),
        }
        quantizer = {"num_codes": num_codes, "commitment": commitment, "update": update}
        self.options = {**sizes, **quantizer, "temperature": temperature}
        with self.policy_scope():
            network = Autoencoder(
                self.image_shape[2],
                _HALVINGS[downsampling],
                width,
                num_blocks,
                code_width,
                quantizer,
                "network",
            )
            self.prior = PixelCNN(
                (*self.code_shape, 1),
                self.num_classes,
                class_names=self.class_names,
                levels=num_codes,
                categorical=True,
                width=prior_width,
                num_layers=prior_layers,
                temperature=temperature,
                seed=self.seed,
                name="prior",
            )
        self.prior.trainable = False
        self.prior_state = self.add_weight(
            (),
            "zeros",
            "int",
            trainable=False,
            aggregation="only_first_replica",
            name="prior_state",
        )
        self.code_metrics = [CodePerplexity(num_codes), CodeUsage(num_codes)]
        self.adopt(network, ("reconstruction_loss", "codebook_loss", "commitment_loss"))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.options, "downsampling": self.downsampling}

    def examples_from(self, source: Source) -> tuple[Any, Any]:
        examples = super().examples_from(source)
        self.prior.class_names = self.class_names
        return examples

    def weight_pairs(self) -> dict[str, tuple[keras.Variable, keras.Variable]]:
        prior = {f"prior-{name}": pair for name, pair in self.prior.weight_pairs().items()}
        return {**super().weight_pairs(), **prior, "prior_state": (self.prior_state,) * 2}

    # Codes.

    def encode(self, images: Any) -> np.ndarray:
        """Each image's grid of int32 codes, `(n, *code_shape)`."""
        images, run = self.space.checked(images), self.encoding_function()
        return self.in_batches(lambda _, batch: run(batch), len(images), 0, images)

    def decode(self, codes: Any) -> np.ndarray:
        """The images that grids of codes stand for."""
        codes, run = to_numpy(codes), self.decoding_function()
        valid = codes.dtype.kind in "iu" and np.all((codes >= 0) & (codes < self.num_codes))
        if codes.shape[1:] != self.code_shape or not valid:
            raise ValueError(
                f"The codes are {codes.dtype} of shape {codes.shape}. Expected, as from `encode`, "
                f"integers from 0 to {self.num_codes - 1}, of shape (n, {str(self.code_shape)[1:]}."
            )
        return self.space.finished(
            self.in_batches(lambda _, batch: run(batch), len(codes), 0, codes.astype(np.int32))
        )

    def reconstruct(self, images: Any) -> np.ndarray:
        """`decode(encode(images))`."""
        return self.decode(self.encode(images))

    def encoding_function(self) -> Callable[[Tensor], Tensor]:
        network = self.network
        return self.generation_function(
            "encode",
            lambda images: network.quantizer.encode(network.encode(self.space.to_unit(images))),
        )

    def decoding_function(self) -> Callable[[Tensor], Tensor]:
        network = self.network
        return self.generation_function(
            "decode",
            lambda codes: self.space.from_unit(
                network.decode(network.quantizer.decode(codes), self.image_shape)
            ),
        )

    # Generation.

    def sample(
        self, count: int = 1, *, seed: int | None = None, labels: Any = None, **settings: Any
    ) -> np.ndarray:
        """Draw grids from the prior and decode them. The arguments are `PixelCNN.sample`'s."""
        draw, count = self.sampling_function(**settings), require_count(count, self.image_shape)

        def generate(key: noise.Key, labels: Tensor) -> Tensor:
            return draw(key, self.labels_or_random(key, labels))

        return self.space.finished(
            self.in_batches(generate, count, seed, self.as_labels(labels, count))
        )

    def inpaint(self, images: Any, mask: Any, **options: Any) -> np.ndarray:
        """Redraw the codes that `mask` touches. The options and limits are `PixelCNN.inpaint`'s."""
        self._require_prior()
        images, step = self.space.checked(images), self.downsampling
        missing = self.space.checked_mask(mask, len(images))
        codes = self.encode(_spread_into(missing, images, np.mean(self.value_range, axis=0)))
        touched = missing[..., 0]
        for axis in (1, 2):
            touched = np.logical_or.reduceat(touched, np.arange(0, touched.shape[axis], step), axis)
        filled = self.decode(self.prior.inpaint(codes, touched, **options)[..., 0])
        return self.space.with_known(images, missing, filled)

    def sampling_function(self, **settings: Any) -> Callable[[noise.Key, Tensor], Tensor]:
        self._require_prior()
        draw, decode = self.prior.sampling_function(**settings), self.decoding_function()

        def generate(key: noise.Key, labels: Tensor) -> Tensor:
            codes = draw(key, labels)[..., 0]
            # A NaN from the prior has to reach the result, which is what gets checked.
            return decode(ops.cast(ops.round(ops.nan_to_num(codes)), "int32")) + 0 * ops.sum(codes)

        return generate

    @property
    def has_prior(self) -> bool:
        """Whether the prior has been fitted to the present codebook."""
        return int(self.prior_state.numpy()) == _FITTED

    def _require_prior(self) -> None:
        problem = {
            _NO_PRIOR: "This VQ-VAE has no prior yet",
            _OUTDATED: "The codebook has been trained since the prior was",
        }.get(int(self.prior_state.numpy()))
        if problem:
            raise ValueError(f"{problem}, so it cannot generate. Run `fit_prior(images, labels)`.")

    # Stage one.

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        network = self.network
        quantized = network.quantizer.quantize(network.encode(self.space.to_unit(inputs)), training)
        return self.space.from_unit(network.decode(quantized.vectors, self.image_shape))

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        """The paper's Eq. 3."""
        images = self.space.to_unit(batch.data)
        quantized = self.network.quantizer.quantize(self.network.encode(images), training)
        error = self.network.decode(quantized.vectors, self.image_shape) - images
        return {
            "reconstruction_loss": ops.mean(ops.square(error), axis=(1, 2, 3)) / _PIXEL_VARIANCE,
            "codebook_loss": quantized.codebook_loss,
            "commitment_loss": quantized.commitment_loss,
            "codes": quantized.indices,
        }

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        for metric in self.code_metrics:
            metric.update_state(None, y_pred["codes"])
        return super().compute_metrics(x, y, y_pred, sample_weight)

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        priors = set(map(id, self.prior.metrics))
        return [metric for metric in super().metrics if id(metric) not in priors]

    def required_labels(self, labels: Any, count: int) -> np.ndarray | None:
        return None  # Only the prior uses labels, and it checks them.

    def after_step(self) -> None:
        super().after_step()
        if self.network.quantizer.trainable:
            state = self.prior_state.value
            self.prior_state.assign(ops.where(ops.equal(state, _FITTED), _OUTDATED, state))

    # Stage two.

    def fit_prior(
        self,
        x: Any,
        y: Any = None,
        *,
        validation_data: Any = None,
        optimizer: Any = None,
        **options: Any,
    ) -> keras.callbacks.History:
        """Encode the data once and fit the prior to the codes, with the arguments of `fit`.

        The prior keeps its optimiser between calls, unless you pass one. Callbacks see the prior
        as their model, but saving it saves the whole VQ-VAE. A dataset that comes with
        `steps_per_epoch` may be endless, and is encoded as it goes.
        """
        if validation_data is not None:
            held_out, *rest = unpack_validation(validation_data)
            if not (is_array(held_out) or isinstance(held_out, Source)):
                steps = options.pop("validation_steps", None)
                held_out = (
                    itertools.islice(datasets.batches_of(held_out), steps) if steps else held_out
                )
            validation_data = self._encoded(held_out, *rest)
        weights, codes = options.pop("sample_weight", None), x
        if options.get("steps_per_epoch") and not (is_array(x) or isinstance(x, Source)):
            codes, labels = self._encoded_endlessly(x), None
        else:
            codes, labels, weights = self._encoded(x, y, weights)

        def mark_fitted(batch: int, logs: Any) -> None:  # At once, for checkpoints on the way.
            if not batch:
                self.prior_state.assign(_FITTED)

        marker = keras.callbacks.LambdaCallback(on_train_batch_end=mark_fitted)
        options["callbacks"] = [marker, *(options.get("callbacks") or ())]
        with self._prior_unfrozen():
            if optimizer is not None or not self.prior.compiled:
                self.prior.compile(optimizer)
            return self.prior.fit(
                codes, labels, sample_weight=weights, validation_data=validation_data, **options
            )

    def _encoded(self, x: Any, y: Any, weights: Any) -> tuple[np.ndarray, Any, Any]:
        if isinstance(x, Source):
            x, y = self.examples_from(x)
        if is_array(x):
            return self.encode(x), y, weights
        if datasets.is_endless(x):
            raise ValueError(
                "The dataset has no end. Pass `steps_per_epoch`, or its like for validation."
            )
        parts = (self._encoded(*unpack(batch)) for batch in datasets.batches_of(x))
        codes, *rest = zip(*parts, strict=True)
        y, weights = (
            None if p[0] is None else np.concatenate([to_numpy(b) for b in p]) for p in rest
        )
        return np.concatenate(codes), y if self.num_classes else None, weights

    def _encoded_endlessly(self, dataset: Any) -> Iterator[tuple[Any, ...]]:
        for _ in [1] if isinstance(dataset, Iterator) else itertools.count():
            for images, labels, weights in map(unpack, datasets.batches_of(dataset)):
                labels = self.prior.training_labels(
                    labels if self.num_classes else None, len(images)
                )
                yield self.encode(images), labels, *([] if weights is None else [to_numpy(weights)])

    @contextmanager
    def _prior_unfrozen(self) -> Iterator[None]:
        """A callback that saves the prior must not replace the VQ-VAE's file with half of it."""
        self.prior.trainable = True
        self.prior.__dict__.update({name: getattr(self, name) for name in _FILE_METHODS})
        try:
            yield
        finally:
            self.prior.trainable = False
            for name in _FILE_METHODS:
                del self.prior.__dict__[name]

    def get_compile_config(self) -> dict[str, Any] | None:
        configs = {"own": super().get_compile_config(), "prior": self.prior.get_compile_config()}
        return configs if any(configs.values()) else None

    def compile_from_config(self, config: dict[str, Any]) -> None:
        if config["own"]:
            super().compile_from_config(config["own"])
        if config["prior"]:
            with self._prior_unfrozen():
                self.prior.compile_from_config(config["prior"])


def _spread_into(missing: np.ndarray, images: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Continue the known pixels into the hole, as far as the encoder sees.

    The codes around a hole must depend neither on what it hid, nor on an edge that was never there.
    """

    def neighbours(x: np.ndarray) -> np.ndarray:
        x = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        return x[:, :-2, 1:-1] + x[:, 2:, 1:-1] + x[:, 1:-1, :-2] + x[:, 1:-1, 2:]

    values, known = np.where(missing, 0, images).astype(np.float32), (~missing).astype(np.float32)
    for _ in range(_SPREAD_PIXELS):
        counts = neighbours(known)
        values = np.where(known, values, neighbours(values) / np.maximum(counts, 1))
        known = np.maximum(known, counts > 0)
    return np.where(known, values, grey)
