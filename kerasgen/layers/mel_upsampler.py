"""Stretches a mel in time, as DiffWave's conditioner does."""

from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad
from kerasgen.layers.module import Module


class MelUpsampler(Module):
    """A one-channel transposed convolution over (3 bands, 2 * stride frames), with leaky ReLU.

    Each output sees 3 bands of 3 frames, so it is computed as one small matrix product. That is
    faster than the backends' own kernels, and they pad odd strides in different ways.
    """

    def __init__(self, stride: int, name: str) -> None:
        super().__init__(name)
        self.stride = stride
        self.taps = self.weight("taps", (3, 2 * stride), "glorot_uniform")
        self.bias = self.weight("bias", (1,), "zeros")

    def call(self, mel: Tensor) -> Tensor:
        """`(batch, frames, bands)` to `(batch, frames * stride, bands)`."""
        stride, bands = self.stride, mel.shape[-1]
        taps = pad(self.taps, ((0, 0), (stride - stride // 2, stride // 2)))
        padded = pad(ops.cast(mel, self.compute_dtype), ((0, 0), (1, 1), (1, 1)))
        later_first = (slice(2, None), slice(1, -1), slice(None, -2))
        patches = ops.stack([padded[:, t, b] for b in later_first for t in later_first], axis=2)
        phases = ops.einsum("ntkb,ks->ntsb", patches, ops.reshape(taps, (9, stride)))
        return ops.leaky_relu(ops.reshape(phases, (ops.shape(mel)[0], -1, bands)) + self.bias, 0.4)
