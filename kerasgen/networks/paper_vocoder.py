"""The DiffWave vocoder as published (Kong et al. 2021, section 3)."""

import math
from functools import partial

import numpy as np
from keras import ops

from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import Tensor
from kerasgen.diffusion import process, samplers, schedules
from kerasgen.layers.mel_upsampler import MelUpsampler
from kerasgen.layers.step_embedding import StepEmbedding
from kerasgen.networks.residual_stack import ResidualStack
from kerasgen.networks.vocoder import Condition, VocoderNetwork


class PaperVocoder(VocoderNetwork):
    """One residual stack at the sample rate, which predicts white noise."""

    prediction = "noise"
    tile_frames = 64
    crop_frames = 62
    batch_size = 4

    def __init__(
        self,
        recipe: MelRecipe,
        channels: int,
        dilations: list[int],
        betas: np.ndarray,
        short_betas: tuple[float, ...],
        name: str,
    ) -> None:
        super().__init__(recipe, name)
        self.betas, self.short_betas = betas, np.array(short_betas)
        features = partial(process.interpolate, _step_table(len(betas)))
        self.step = StepEmbedding(features, 128, 512, self.child_name("step"))
        first = max(n for n in range(1, math.isqrt(recipe.hop) + 1) if recipe.hop % n == 0)
        self.upsamplers = [
            MelUpsampler(stride, self.child_name(f"upsampler_{i}"))
            for i, stride in enumerate((first, recipe.hop // first))
        ]
        self.stack = ResidualStack(
            1,
            1,
            channels,
            dilations,
            step_width=512,
            local_width=recipe.bands,
            summed_skips=True,
            name=self.child_name("stack"),
        )
        self.reach = math.ceil(self.stack.reach / recipe.hop + 0.5 + 1 / first)

    def call(self, noisy: Tensor, t: Tensor, condition: Condition, inside: Tensor = None) -> Tensor:
        local = condition["mel"]
        for upsampler in self.upsamplers:
            if inside is not None:
                local = local * ops.cast(inside, local.dtype)
                inside = ops.repeat(inside, upsampler.stride, axis=1)
            local = upsampler(local)
        return self.stack(noisy[..., None], ops.silu(self.step(t)), local, inside)[..., 0]

    def default_plan(self, steps: int | None, warm_start: bool) -> samplers.Plan:
        if steps in (None, len(self.short_betas)):
            return samplers.short_schedule(self.betas, self.short_betas)
        t = np.linspace(len(self.betas) - 1, 0, steps).round().astype(int)
        return samplers.ancestral(t, schedules.alpha_bars(self.betas)[t])

    def constrain(self, signal: Tensor, condition: Condition, last: bool | Tensor) -> Tensor:
        return ops.clip(signal, -1.0, 1.0)


def _step_table(steps: int) -> np.ndarray:
    """The paper's Eq. 8. Angles reach 500,000, so published weights need float32's rounding."""
    exponents = np.arange(64, dtype=np.float32) * 4 / 63
    frequencies = (10 ** exponents.astype(np.float64)).astype(np.float32)
    angles = (np.arange(steps, dtype=np.float32)[:, None] * frequencies).astype(np.float64)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
