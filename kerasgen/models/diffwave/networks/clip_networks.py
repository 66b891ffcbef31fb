"""DiffWave's denoisers of whole clips, which take a label or nothing (Kong et al. 2021, 3.2)."""

import math
from typing import Any

from keras import ops

from kerasgen.audio.stft import STFT, Spectrum
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad, silu
from kerasgen.diffusion import schedules
from kerasgen.diffusion.process import Process
from kerasgen.layers.module import Module
from kerasgen.models.diffwave.networks.paper_stack import PaperStack
from kerasgen.models.diffwave.networks.residual_stack import ResidualStack, stretch
from kerasgen.models.diffwave.networks.step_embeddings import (
    log_snr_embedding,
    paper_step_embedding,
)

_LABEL_WIDTH = 128
_FRAME_SECONDS = 0.008
_FOLD = 16
_LOCAL_WIDTH = 16


class ClipNetwork(Module):
    """Maps noisy clips, `(batch, length)`, their steps and labels to what its process predicts.

    Label `num_classes` means none. It has no dropout and no context.
    """

    process: Process  # It ends in real noise.
    gain = 1.0  # Diffusion works on the waveform times this.
    reach: int  # The samples on each side that one output depends on.
    batch_size: int
    loss_names = ("denoiser_loss",)

    def call(self, noisy: Tensor, t: Tensor, labels: Tensor = None, *unused: Any) -> Tensor:
        raise NotImplementedError


class PaperClipNetwork(ClipNetwork):
    """One residual stack at the sample rate. Each block projects the shared label embedding."""

    # The paper's variances end at 0.02, which leaves 13% of the signal for sampling to lack.
    process = Process(schedules.linear(200, 1e-4, 0.07), "noise")
    batch_size = 4

    def __init__(
        self, num_classes: int | None, channels: int, dilations: list[int], name: str
    ) -> None:
        super().__init__(name)
        self.step = paper_step_embedding(len(self.process.betas), self.child_name("step"))
        self.labels = self.label_table(num_classes + 1, _LABEL_WIDTH) if num_classes else None
        local_width = _LABEL_WIDTH if num_classes else 0
        self.stack = PaperStack(
            channels, dilations, 512, local_width, name=self.child_name("stack")
        )
        self.reach = self.stack.reach

    def call(self, noisy: Tensor, t: Tensor, labels: Tensor = None, *unused: Any) -> Tensor:
        local = None if self.labels is None else self.labels(labels)[:, None]
        return self.stack(noisy, silu(self.step(t)), [local] * len(self.stack.blocks))


class FastClipNetwork(ClipNetwork):
    """A stack over frames decides what is said, and a small one over the waveform refines it.

    The first gives a Wiener gain for each frame and bin, which is all that the best denoiser of
    coloured noise would do. The second corrects the phase, in the units of what is still unknown.
    """

    process = Process(schedules.linear_log_snr(361, 9.0, -9.0), "velocity")
    gain = 8.0  # Brings speech that peaks near 1 to about unit variance.
    batch_size = 24

    def __init__(
        self,
        sample_rate: int,
        num_classes: int | None,
        channels: int,
        dilations: list[int],
        name: str,
    ) -> None:
        super().__init__(name)
        hop = self.hop_for(sample_rate)
        self.stft, self.bins = STFT(4 * hop, hop, 4 * hop), 2 * hop + 1
        self.step = log_snr_embedding(self.process.betas, _LABEL_WIDTH, self.child_name("step"))
        self.labels = self.label_table(num_classes + 1, _LABEL_WIDTH) if num_classes else None
        self.frame_stack = ResidualStack(
            self.bins,
            2 * self.bins + _LOCAL_WIDTH,
            channels,
            dilations,
            step_width=_LABEL_WIDTH,
            name=self.child_name("frame_stack"),
        )
        self.wave_stack = ResidualStack(
            2 * _FOLD + _LOCAL_WIDTH,
            _FOLD,
            max(3 * channels // 8, 4),
            (1, 2, 4, 8, 1, 3),
            step_width=_LABEL_WIDTH,
            name=self.child_name("wave_stack"),
        )
        self.reach = self.frame_stack.reach * hop

    @staticmethod
    def hop_for(sample_rate: int) -> int:
        return max(2 ** round(math.log2(sample_rate * _FRAME_SECONDS)), _FOLD)

    def call(self, noisy: Tensor, t: Tensor, labels: Tensor = None, *unused: Any) -> Tensor:
        stft, length = self.stft, noisy.shape[1]
        step = self.step(t)
        step = silu(step if self.labels is None else step + self.labels(labels))
        signal, noise = self.process.level(t, rank=3)
        margin = stft.fft_size // 2  # The inverse transform fades out over this much.
        padded = pad(noisy, ((0, 0), (margin, margin + -length % stft.hop)))
        heard = stft(padded).times(1 / (noise * stft.window_norm))  # The noise has unit power.
        loudness = ops.log1p(heard.power())
        outputs = self.frame_stack(loudness / 2 - 0.5, step)
        offset, slope, local = ops.split(outputs, (self.bins, 2 * self.bins), axis=-1)
        # The log of each bin's signal-to-noise ratio.
        odds = (1 + slope / 4) * loudness + 2 * offset + 2 * ops.log(signal) - 2
        kept, dropped = ops.exp(ops.log_sigmoid(odds) / 2), ops.exp(ops.log_sigmoid(-odds) / 2)
        whitened = heard.times(dropped)
        correction = self._correction([whitened, whitened.times(kept)], local, step)
        # Two forms of one factor, each free of cancellation at its own end of the schedule.
        factor = ops.where(signal > noise, dropped**2 - noise**2, signal**2 - kept**2)
        velocity = heard.times(factor).plus(correction.times(kept)).times(stft.window_norm / signal)
        return stft.inverse(velocity)[:, margin : margin + length]

    def _correction(self, views: list[Spectrum], local: Tensor, step: Tensor) -> Spectrum:
        stft, batch = self.stft, ops.shape(local)[0]
        waves = (ops.clip(stft.inverse(view) * stft.window_norm, -8.0, 8.0) for view in views)
        folded = [ops.reshape(wave, (batch, -1, _FOLD)) for wave in waves]
        inputs = ops.concatenate([*folded, stretch(local, stft.hop // _FOLD)], axis=-1)
        return stft(ops.reshape(self.wave_stack(inputs, step), (batch, -1)) / stft.window_norm)
