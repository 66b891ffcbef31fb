"""The autoencoder of latent diffusion (Rombach et al. 2022), from the U-Net's blocks."""

from keras import ops

from kerasgen import noise, streams
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad
from kerasgen.layers.group_norm import GroupNorm
from kerasgen.layers.module import Module, project
from kerasgen.layers.vector_quantizer import VectorQuantizer
from kerasgen.networks.denoising import UNetConfig, convolve
from kerasgen.networks.unet import Doubling, ResidualBlock

_TAPS = (3, 3)
_DIVERGENCE_WEIGHT = 1e-6


class Halving(Module):
    def __init__(self, width: int, name: str) -> None:
        super().__init__(name)
        self.conv = self.conv2d("conv", width, width, strides=2, padding="valid")

    def call(self, x: Tensor) -> Tensor:
        return self.conv(pad(x, ((0, 0), (0, 1), (0, 1), (0, 0))))


class Half(Module):
    """An encoder or a decoder. `plan` names its blocks and resizings, and gives their levels."""

    def __init__(
        self, inputs: int, outputs: int, plan: list[tuple[str, int]], config: UNetConfig, name: str
    ) -> None:
        super().__init__(name)
        width, parts = config.widths[plan[0][1]], list[Module]()
        self.stem = self.conv2d("stem", inputs, width)
        for part, level in plan:
            name, before, width = self.child_name(part), width, config.widths[level]
            if part.startswith("halve"):
                parts.append(Halving(width, name))
            elif part.startswith("double"):
                parts.append(Doubling(width, _TAPS, name))
            else:
                attend = part == "middle_0" and config.middle_attention
                parts.append(ResidualBlock(before, width, attend, _TAPS, config, name, 0))
        self.parts = parts
        self.norm = GroupNorm(
            width, config.norm_groups, config.norm_epsilon, self.child_name("norm")
        )
        self.head = self.conv2d("head", width, outputs)

    def call(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for part in self.parts:
            x = part(x)
        return convolve(self.head, self.norm(x, silu=True))


class Gaussian(Module):
    """The encoder gives means and then log variances. The latents are the means."""

    moments = 2

    def drawn(self, moments: Tensor, key: noise.Key, training: bool) -> tuple[Tensor, Tensor]:
        """What the decoder trains on, and each example's loss."""
        mean, log_variance = ops.split(moments, 2, axis=-1)
        log_variance = ops.clip(log_variance, -30, 20)
        epsilon = noise.normal(key, streams.TRAINING_NOISE, mean.shape[1:])
        divergence = (mean * mean + ops.exp(log_variance) - 1 - log_variance) / 2
        loss = _DIVERGENCE_WEIGHT * ops.mean(divergence, axis=(1, 2, 3))
        return mean + ops.exp(log_variance / 2) * epsilon, loss

    def quantized(self, latents: Tensor) -> Tensor:
        return latents


class Codebook(Module):
    """The decoder gets the code that is nearest to each latent."""

    moments = 1

    def __init__(self, num_codes: int, features: int, name: str) -> None:
        super().__init__(name)
        options = {"update": "gradient", "revive": False}
        self.codes = self.child(VectorQuantizer, "codes", (features,), num_codes, **options)

    def drawn(self, moments: Tensor, key: noise.Key, training: bool) -> tuple[Tensor, Tensor]:
        result = self.codes.quantize(moments, training)
        return result.vectors, result.codebook_loss + result.commitment_loss

    def quantized(self, latents: Tensor) -> Tensor:
        return self.codes.decode(self.codes.encode(latents))


class LatentNetwork(Module):
    """Images in [-1, 1] to `features` for each `2 ** (levels - 1)` pixels a side, and back."""

    reach = 8  # Normalisation and attention reach everywhere. Beyond this they matter little.

    def __init__(
        self,
        channels: int,
        inner: int,
        features: int,
        bottleneck: Gaussian | Codebook,
        config: UNetConfig,
        name: str,
    ) -> None:
        super().__init__(name)
        self.features, self.bottleneck, last = features, bottleneck, len(config.widths) - 1
        down: list[tuple[str, int]] = []
        up: list[tuple[str, int]] = []
        for level in range(last + 1):
            down += [(f"down_{level}_{i}", level) for i in range(config.blocks_per_level)]
            down += [(f"halve_{level}", level)] * (level < last)
            blocks = [(f"up_{level}_{i}", level) for i in range(config.blocks_per_level + 1)]
            up = blocks + [(f"double_{level}", level)] * (level > 0) + up
        middle, moments = [("middle_0", last), ("middle_1", last)], bottleneck.moments
        self.encoder = Half(channels, moments * inner, down + middle, config, f"{name}-encoder")
        self.into = self.conv2d("into", moments * inner, moments * features, 1)
        self.out_of = self.conv2d("out_of", features, inner, 1)
        self.decoder = Half(inner, channels, middle + up, config, f"{name}-decoder")
        self.factor = 2**last

    def moments(self, images: Tensor) -> Tensor:
        _, height, width, _ = images.shape
        x = pad(images, ((0, 0), (0, -height % self.factor), (0, -width % self.factor), (0, 0)))
        return ops.cast(project(self.into, self.encoder(x)), "float32")

    def encode(self, images: Tensor) -> Tensor:
        return self.moments(images)[..., : self.features]

    def quantized(self, latents: Tensor) -> Tensor:
        return self.bottleneck.quantized(latents)

    def decode(self, vectors: Tensor) -> Tensor:
        return ops.cast(self.decoder(project(self.out_of, vectors)), "float32")
