"""The VQ-VAE's encoder, quantiser and decoder (van den Oord et al. 2017, section 4.1)."""

from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad
from kerasgen.layers.module import Module
from kerasgen.layers.pixel_shuffle import unfold_pixels
from kerasgen.layers.quantizer import Quantizer


class ResidualBlocks(Module):
    """Blocks of ReLU, 3 x 3, ReLU and 1 x 1, and a last ReLU."""

    def __init__(self, width: int, count: int, name: str) -> None:
        super().__init__(name)
        self.convs = [self.conv2d(f"conv_{i}", width, width) for i in range(count)]
        self.mixes = [self.dense(f"mix_{i}", width, width) for i in range(count)]

    def call(self, x: Tensor) -> Tensor:
        for conv, mix in zip(self.convs, self.mixes, strict=True):
            x = x + mix(ops.relu(conv(ops.relu(x))))
        return ops.relu(x)


class Autoencoder(Module):
    """Images in [-1, 1] to vectors on a grid `2**halvings` times smaller, and back."""

    def __init__(
        self,
        channels: int,
        halvings: int,
        width: int,
        num_blocks: int,
        code_width: int,
        quantizer: Quantizer,
        name: str,
    ) -> None:
        super().__init__(name)
        self.factor, self.reach = 2**halvings, num_blocks + 3
        widths = [channels, *(max(width >> i, 4) for i in reversed(range(halvings)))]
        self.downs = [
            self.conv2d(f"down_{i}", widths[i], widths[i + 1], 4, strides=2)
            for i in range(halvings)
        ]
        self.encoder = ResidualBlocks(widths[-1], num_blocks, self.child_name("encoder"))
        self.encoder_head = self.dense("encoder_head", widths[-1], code_width)
        self.quantizer = quantizer
        quantizer.build((None, code_width))
        self.decoder_stem = self.conv2d("decoder_stem", code_width, widths[-1])
        self.decoder = ResidualBlocks(widths[-1], num_blocks, self.child_name("decoder"))
        # Each gives the four pixels of the next size: a transposed convolution without its seams.
        self.ups = [
            self.conv2d(f"up_{i}" if i else "head", widths[i + 1], 4 * widths[i])
            for i in reversed(range(halvings))
        ]

    def encode(self, images: Tensor) -> Tensor:
        _, height, width, _ = images.shape
        x = pad(images, ((0, 0), (0, -height % self.factor), (0, -width % self.factor), (0, 0)))
        for i, down in enumerate(self.downs):
            x = down(ops.relu(x) if i else x)
        return self.encoder_head(self.encoder(x))

    def quantized(self, vectors: Tensor) -> Tensor:
        return self.quantizer.decode(self.quantizer.encode(vectors))

    def decode(self, vectors: Tensor) -> Tensor:
        x = self.decoder(self.decoder_stem(vectors))
        for i, up in enumerate(self.ups):
            x = unfold_pixels(up(ops.relu(x) if i else x), 2)
        return ops.cast(x, "float32")
