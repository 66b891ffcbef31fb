"""The `VQVAE` class."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import families, noise
from kerasgen.backend import Tensor, to_numpy
from kerasgen.checks import MOST_FEATURES, MOST_LAYERS, require_choice, require_integer
from kerasgen.export import endpoints
from kerasgen.export.endpoints import Endpoint, Input
from kerasgen.layers.code_metrics import CodePerplexity, CodeUsage
from kerasgen.metrics.fidelity import codebook_usage, psnr
from kerasgen.models.base import AVERAGE_DECAY, Batch
from kerasgen.models.latent.coding import HasLatents
from kerasgen.models.latent.holes import holes_in_cells, spread_into
from kerasgen.models.pixel_model.variants import PixelCNN
from kerasgen.models.spaces.pixels import image_space
from kerasgen.models.spaces.values import ValueRange
from kerasgen.models.two_stage import TwoStageModel
from kerasgen.models.vqvae.autoencoder import Autoencoder
from kerasgen.models.vqvae.quantizers import QUANTIZERS

_HALVINGS = {2: 1, 4: 2, 8: 3, 16: 4}
_SHARED_WITH_THE_PRIOR = ("num_classes", "class_names", "temperature", "seed", "average_decay")
_PIXEL_VARIANCE = 0.25  # About that of photographs in [-1, 1]. It scales the reconstruction loss.


@families.register("vqvae")
class VQVAE(HasLatents, TwoStageModel):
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
        quantizer: "vq", one codebook; "fsq", which rounds a few bounded features; or "residual",
            several codebooks that each add detail.
        num_codes: The size of a codebook, by default 512.
        levels: For "fsq", the values of each feature. By default they follow `num_codes`.
        num_stages: For "residual", the number of codebooks, by default 4.
        downsampling: 2, 4, 8 or 16 pixels per code, in each direction.
        width: The features of the encoder and decoder.
        num_blocks: The residual blocks of each.
        code_width: The features of a code: by default 16, or one for each of the `levels`.
        commitment: The weight of the loss that keeps the encoder's outputs near their codes.
        update: Codes follow a moving average of their inputs, "ema", or the optimiser, "gradient".
        prior_width: The `width` of the prior, a `PixelCNN`.
        prior_layers: The prior's `num_layers`.
        temperature: The default of `sample` and `inpaint`.
        class_names: Names that may be used in place of label numbers.
        value_range: The images' `(low, high)`, or "auto" to measure it at the first `fit`.
        seed: Fixes the noise and the order of the data in training.
        average_decay: Of the moving average of the weights, which generation uses.
        **kwargs: Keras's own, such as `name` and `dtype`.
    """

    generates_with_xla = trains_with_xla = False
    takes_classes = True
    batch_sizes, settings, verbs = PixelCNN.batch_sizes, PixelCNN.settings, PixelCNN.verbs

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        *,
        quantizer: str = "vq",
        num_codes: int | None = None,
        levels: Sequence[int] | None = None,
        num_stages: int | None = None,
        downsampling: int = 4,
        width: int = 96,
        num_blocks: int = 2,
        code_width: int | None = None,
        commitment: float = 0.25,
        update: str = "ema",
        prior_width: int = 64,
        prior_layers: int = 6,
        temperature: float = 1.0,
        class_names: Sequence[str] | None = None,
        value_range: ValueRange = (0, 255),
        seed: int = 0,
        average_decay: float = AVERAGE_DECAY,
        **kwargs: Any,
    ) -> None:
        space = image_space(image_shape, value_range)
        super().__init__(space, num_classes, class_names, seed, average_decay, **kwargs)
        self.downsampling = require_choice("downsampling", downsampling, _HALVINGS)
        self.width = require_integer("width", width, 1, MOST_FEATURES)
        self.num_blocks = require_integer("num_blocks", num_blocks, 0, MOST_LAYERS)
        self.prior_width = require_integer("prior_width", prior_width, 1, MOST_FEATURES)
        self.prior_layers = require_integer("prior_layers", prior_layers, 1, MOST_LAYERS)
        self.quantizer = require_choice("quantizer", quantizer, QUANTIZERS)
        self.commitment, self.update, self.temperature = commitment, update, temperature
        make = QUANTIZERS[quantizer]
        layer, self.code_width = make(num_codes, levels, num_stages, code_width, commitment, update)
        self.num_codes, self.latent_channels = layer.num_codes, self.code_width
        self.levels, self.num_stages = (getattr(layer, x, None) for x in ("levels", "num_stages"))
        self.code_shape = (*self.grid_for(space.shape), *layer.index_shape)
        stages = math.prod(layer.index_shape)
        sizes = (space.shape[2], _HALVINGS[downsampling], width, num_blocks, self.code_width)
        prior: Any = {"levels": self.num_codes, "width": prior_width, "num_layers": prior_layers}
        prior |= {name: getattr(self, name) for name in _SHARED_WITH_THE_PRIOR}
        with self.policy_scope():
            network = Autoencoder(*sizes, layer, "network")
            prior = PixelCNN(
                (*self.code_shape[:2], stages), categorical=True, name="prior", **prior
            )
            self.adopt_prior(prior)
        self.code_metrics = [kind(self.num_codes * stages) for kind in (CodePerplexity, CodeUsage)]
        self.adopt(network, ("reconstruction_loss", "codebook_loss", "commitment_loss"))

    # Codes.

    def encode(self, images: Any) -> np.ndarray:
        """The int32 codes of pictures of any size: `(n, h, w)`, and then any residual stages."""

        def codes(latents: np.ndarray) -> np.ndarray:
            return self.in_batches(lambda _, x: self._codes_of(x), len(latents), 0, latents)

        return self.encoded(images, codes)

    def decode(self, codes: Any, size: Sequence[int] | None = None) -> np.ndarray:
        """The pictures that grids of codes stand for. `size` is as for `from_latents`."""
        codes, stages = to_numpy(codes), self.code_shape[2:]
        valid = codes.dtype.kind in "iu" and np.all((codes >= 0) & (codes < self.num_codes))
        if codes.ndim < 3 or codes.shape[3:] != stages or not valid:
            shape = ", ".join(map(str, ("n", "height", "width", *stages)))
            raise ValueError(
                f"The codes are {codes.dtype} of shape {codes.shape}. Expected, as from `encode`, "
                f"integers from 0 to {self.num_codes - 1}, of shape ({shape})."
            )
        return self.decoded_grids(codes.astype(np.int32), self._images_of, size)

    def _codes_of(self, latents: Tensor) -> Tensor:
        return self.generation_function("codes", self.network.quantizer.encode)(latents)

    def _images_of(self, codes: Tensor) -> Tensor:
        return self.generation_function("decode", self._decode)(codes)

    def _decode(self, codes: Tensor) -> Tensor:
        return self.network.decode(self.network.quantizer.decode(codes))

    def _numbered(self, codes: Tensor) -> Tensor:
        """Each stage's codes get numbers of their own."""
        stages = np.arange(math.prod(self.code_shape[2:]), dtype=np.int32)
        return ops.add(codes, stages * self.num_codes)

    def decoded(self, drawn: Tensor) -> Tensor:
        def decode(drawn: Tensor) -> Tensor:
            codes = ops.reshape(self.prior.space.from_unit(drawn), (-1, *self.code_shape))
            indices = ops.cast(ops.round(ops.nan_to_num(codes)), "int32")
            # A NaN from the prior has to reach the result, which is what gets checked.
            return self.cropped(self._decode(indices)) + 0 * ops.sum(codes)

        return self.generation_function("decode drawn", decode)(drawn)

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
        """Draw grids from the prior and decode them, to `(count, height, width, channels)`.

        Args:
            count: How many.
            seed: Image `i` depends on the seed and `i` alone. `None` gives fresh images.
            labels: One label or `count`, by number or name. `None` draws them at random.
            temperature: Below 1 gives tamer images. By default the model's own.
            cached: `False` runs the prior's textbook loop, as a reference.
        """
        function = self.sampling_function(temperature=temperature, cached=cached)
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
        """Redraw the codes that `mask` touches, each given only the codes before it.

        `mask`, `(height, width)` or one per image, is True where pixels are missing. Without
        `labels`, each is drawn from its posterior. The other arguments are those of `sample`.
        """
        self.require_prior()
        images = self.space.checked(images)
        missing = self.space.checked_mask(mask, images.shape)
        codes = self.encode(spread_into(missing, images, self.value_range))
        touched = holes_in_cells(missing, self.downsampling)
        options = {"seed": seed, "labels": labels, "temperature": temperature}
        codes = self.prior.inpaint(codes, touched, **options)
        return self.space.with_known(
            images, missing, self.decode(codes.reshape(-1, *self.code_shape))
        )

    # The first stage.

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        vectors = self.network.encode(self.space.to_unit(inputs))
        quantized = self.network.quantizer.quantize(vectors, training)
        return self.space.from_unit(self.cropped(self.network.decode(quantized.vectors)))

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        """The paper's Eq. 3."""
        quantized = self.network.quantizer.quantize(self.network.encode(batch.data), training)
        error = self.cropped(self.network.decode(quantized.vectors)) - batch.data
        return {
            "reconstruction_loss": ops.mean(ops.square(error), axis=(1, 2, 3)) / _PIXEL_VARIANCE,
            "codebook_loss": quantized.codebook_loss,
            "commitment_loss": quantized.commitment_loss,
            "codes": self._numbered(quantized.indices),
        }

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Tensor = None) -> Any:
        for metric in self.code_metrics:
            metric.update_state(None, y_pred["codes"])
        return super().compute_metrics(x, y, y_pred, sample_weight)

    @property
    def training_moves_the_codes(self) -> bool:
        quantizer = self.network.quantizer  # Without a codebook, the encoder alone makes the codes.
        return quantizer.trainable or (
            not quantizer.weights and self.network.encoder_head.trainable
        )

    # Scores and exports.

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        codes, unit = self.encode(x), self.space.to_unit
        figures = {
            "PSNR": psnr(unit(x), unit(self.decode(codes)), peak=2),
            "codebook usage": codebook_usage(self._numbered(codes), self.code_metrics[0].num_codes),
        }
        if self.has_prior:
            figures["prior bits per code"] = float(self.prior.bits_per_dim(codes, y).mean())
        return figures

    def endpoints(self, settings: dict[str, Any]) -> dict[str, Endpoint]:
        grids = np.random.default_rng(0).integers(0, self.num_codes, (16, *self.code_shape), "i4")
        images = {"images": endpoints.image_input(self.space, lambda: self.decode(grids))}
        codes = {"codes": Input((None, *self.code_shape), "int32", lambda: grids, self.num_codes)}

        def encode(images: Tensor) -> Tensor:
            return self._codes_of(self.latents_of(images))

        def decode(codes: Tensor) -> Tensor:
            return self.cropped(self._images_of(codes))

        return {
            endpoints.MAIN: endpoints.autoregressive_sampling(self, settings),
            "encode": Endpoint(images, "codes", encode, self.encode, endpoints.mostly_equal),
            "decode": endpoints.of_results(self.space, codes, decode, self.decode),
        }
