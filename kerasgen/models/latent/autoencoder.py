"""The `LatentAutoencoder` class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import families, noise
from kerasgen.backend import Tensor
from kerasgen.checks import MOST_FEATURES, require_integer
from kerasgen.export import endpoints
from kerasgen.export.endpoints import Endpoint, Input
from kerasgen.metrics.fidelity import psnr
from kerasgen.models.base import AVERAGE_DECAY, Batch
from kerasgen.models.latent.coding import HasLatents
from kerasgen.models.spaces.pixels import image_space
from kerasgen.networks.denoising import UNetConfig
from kerasgen.networks.latent_autoencoder import Codebook, Gaussian, LatentNetwork


@families.register("autoencoder")
class LatentAutoencoder(HasLatents):
    """The autoencoder of Stable Diffusion, or with `num_codes` that of a VQGAN.

        model = zoo.load("sd_vae")
        model.decode(model.encode(images))

    `encode` and `decode` are `latents` and `from_latents`. `model(images)` is the reconstruction,
    as floats. `fit` lowers the squared error, with no perceptual or adversarial loss.

    Args:
        image_shape: `(height, width, channels)` in training and exports. The rest takes any size.
        widths: The channels of each level. Each level after the first halves the image.
        blocks_per_level: Residual blocks in the encoder. The decoder has one more.
        middle_attention: Whether there is self-attention next to the latents.
        norm_groups: The groups of each normalisation. They must divide every width.
        latent_channels: The features of a latent.
        inner_channels: Those on either side of the latents, if they differ.
        num_codes: The size of a codebook, which takes the place of the Gaussian.
        seed: Fixes the noise and the order of the data in training.
        average_decay: Of the moving average of the weights, which `encode` and `decode` use.
        **kwargs: Keras's own, such as `name` and `dtype`.
    """

    generates_with_xla = trains_with_xla = False
    verbs, default_batch_size = ("export",), 4
    usage = "latents = model.encode(images)"
    encode, decode = HasLatents.latents, HasLatents.from_latents

    def __init__(
        self,
        image_shape: Sequence[int],
        *,
        widths: Sequence[int] = (32, 64, 64),
        blocks_per_level: int = 1,
        middle_attention: bool = True,
        norm_groups: int = 8,
        latent_channels: int = 4,
        inner_channels: int | None = None,
        num_codes: int | None = None,
        seed: int = 0,
        average_decay: float = AVERAGE_DECAY,
        **kwargs: Any,
    ) -> None:
        shared: Any = {"seed": seed, "average_decay": average_decay}
        super().__init__(image_space(image_shape, (0, 255)), **shared, **kwargs)
        self.widths = tuple(widths)
        self.blocks_per_level, self.middle_attention = blocks_per_level, middle_attention
        self.norm_groups, self.num_codes = norm_groups, num_codes
        features = require_integer("latent_channels", latent_channels, 1, MOST_FEATURES)
        inner = require_integer("inner_channels", inner_channels or features, 1, MOST_FEATURES)
        self.latent_channels, self.inner_channels = features, inner
        self.downsampling = 2 ** (len(self.widths) - 1)
        sizes = (self.widths, blocks_per_level, (), middle_attention)
        config, name = UNetConfig(*sizes, norm_groups=norm_groups), "network-bottleneck"
        with self.policy_scope():
            middle = Gaussian(name) if num_codes is None else Codebook(num_codes, features, name)
            network = LatentNetwork(self.image_shape[2], inner, features, middle, config, "network")
        self.adopt(network, ("reconstruction_loss", "latent_loss"))

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        vectors = self.network.quantized(self.network.encode(self.space.to_unit(inputs)))
        return self.space.from_unit(self.cropped(self.network.decode(vectors)))

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        network = self.network
        vectors, loss = network.bottleneck.drawn(network.moments(batch.data), key, training)
        error = ops.square(self.cropped(network.decode(vectors)) - batch.data)
        return {"reconstruction_loss": ops.mean(error, axis=(1, 2, 3)), "latent_loss": loss}

    def sample(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise ValueError("An autoencoder cannot sample. Train a `LatentDDPM` on its latents.")

    def preview(self, examples: Any = None) -> np.ndarray | None:
        return None if examples is None else self.reconstruct(examples[:4])

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        return {"PSNR": psnr(x, self.reconstruct(x))}

    def endpoints(self, settings: dict[str, Any]) -> dict[str, Endpoint]:
        shape = (*self.grid_for(self.image_shape), self.latent_channels)
        trial = np.random.default_rng(0).standard_normal((1, *shape), np.float32)
        latents = {"latents": Input((None, *shape), "float32", lambda: trial)}
        images = {"images": endpoints.image_input(self.space, lambda: self.decode(trial))}

        def decode(latents: Tensor) -> Tensor:
            return self.cropped(self.unit_images_of(latents))

        return {
            endpoints.MAIN: endpoints.of_results(self.space, latents, decode, self.decode),
            "encode": Endpoint(images, "latents", self.latents_of, self.encode),
        }
