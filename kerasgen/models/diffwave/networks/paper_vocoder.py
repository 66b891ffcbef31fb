"""The DiffWave vocoder as published (Kong et al. 2021, section 3)."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad, silu
from kerasgen.diffusion import samplers, schedules
from kerasgen.diffusion.process import Process
from kerasgen.layers.mel_upsampler import MelUpsampler
from kerasgen.models.diffwave.networks.paper_stack import PaperStack, Tails
from kerasgen.models.diffwave.networks.step_embeddings import (
    paper_step_embedding,
    philsyn_step_embedding,
)
from kerasgen.models.diffwave.networks.vocoder import Effort, MelFeatures, VocoderNetwork

# The training schedule, and the six variances of fast sampling.
SCHEDULES = {
    "base": (schedules.linear(50, 1e-4, 0.05), np.array([1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5])),
    "large": (schedules.linear(200, 1e-4, 0.02), np.array([1e-4, 1e-3, 0.01, 0.05, 0.2, 0.7])),
}


class Variant(NamedTuple):
    """Where the public implementations differ. The defaults are lmnt-com/diffwave's."""

    reflect: bool = False
    keep_step: bool = False
    shared_upsampler: bool = True
    tabulated_steps: bool = True
    clamp: bool = True


VARIANTS = {
    "lmnt": Variant(),
    "speechbrain": Variant(reflect=True),
    "philsyn": Variant(keep_step=True, shared_upsampler=False, tabulated_steps=False, clamp=False),
}


class PaperVocoder(VocoderNetwork):
    """One residual stack at the sample rate, which predicts white noise."""

    tile_frames = live_tile_frames = 16
    crop_frames = 62
    batch_size = 4

    def __init__(
        self,
        recipe: MelRecipe,
        architecture: str,
        variant: Variant,
        channels: int,
        dilations: list[int],
        name: str,
    ) -> None:
        super().__init__(recipe, name)
        betas, self.short_betas = SCHEDULES[architecture]
        self.process = Process(betas, "noise")
        short, full = Effort(len(self.short_betas)), Effort(len(betas))
        self.efforts = {"fast": short, "balanced": short, "best": full}
        self.clamp = variant.clamp
        if variant.tabulated_steps:
            self.step = paper_step_embedding(len(betas), self.child_name("step"))
        else:
            self.step = philsyn_step_embedding(self.child_name("step"))
        first = max(n for n in range(1, math.isqrt(recipe.hop) + 1) if recipe.hop % n == 0)
        strides = (first, recipe.hop // first) * (1 if variant.shared_upsampler else len(dilations))
        self.upsamplers = [
            MelUpsampler(stride, self.child_name(f"upsampler_{i}"))
            for i, stride in enumerate(strides)
        ]
        self.stack = PaperStack(
            channels,
            dilations,
            512,
            recipe.bands,
            reflect=variant.reflect,
            keep_step=variant.keep_step,
            name=self.child_name("stack"),
        )
        self.reach = self.lookahead = math.ceil(self.stack.reach / recipe.hop + 0.5 + 1 / first)

    def call(self, noisy: Tensor, t: Tensor, condition: MelFeatures) -> Tensor:
        return self.stack(noisy, silu(self.step(t)), self._conditioners(condition["mel"]))

    def first_memory(self) -> Tails:
        return self.stack.first_tails()

    def on_window(
        self,
        noisy: Tensor,
        t: Tensor,
        condition: MelFeatures,
        bounds: tuple[Tensor, Tensor],
        memory: Tails,
    ) -> tuple[Tensor, Tails]:
        hop, margin = self.recipe.hop, self.reach * self.recipe.hop
        start, size = margin + self.stack.reach, noisy.shape[1] - 2 * margin
        frames = ops.arange(noisy.shape[1] // hop, dtype="int32")[None, :, None]
        inside = ops.logical_and(frames >= bounds[0], frames < bounds[1])
        output, memory = self.stack.advance(
            noisy[:, start : start + size],
            silu(self.step(t)),
            self._conditioners(condition["mel"], inside, margin),
            memory,
            (bounds[0] * hop - start, bounds[1] * hop - start),
        )
        return pad(output, ((0, 0), (margin, margin))), memory

    def _conditioners(self, mel: Tensor, inside: Tensor = None, start: int = 0) -> list[Tensor]:
        """The upsampled mel of each block from sample `start`. Frames not `inside` are padding."""
        stretched = []
        for i in range(0, len(self.upsamplers), 2):
            local, mask = mel, inside
            for upsampler in self.upsamplers[i : i + 2]:
                if mask is not None:
                    local = local * ops.cast(mask, local.dtype)
                    mask = ops.repeat(mask, upsampler.stride, axis=1)
                local = upsampler(local)
            stretched.append(local[:, start:])
        return stretched * (len(self.stack.blocks) // len(stretched))

    def default_plan(self, steps: int | None, warm_start: bool) -> samplers.Plan:
        if steps in (None, len(self.short_betas)):
            return samplers.short_schedule(self.process.betas, self.short_betas)
        t = np.linspace(len(self.process.betas) - 1, 0, steps).round().astype(int)
        return samplers.ancestral(t, self.process.alpha_bars[t])

    def constrain(self, signal: Tensor) -> Tensor:
        return ops.clip(signal, -1.0, 1.0) if self.clamp else signal
