"""The step embeddings of DiffWave's networks."""

from functools import partial

import numpy as np

from kerasgen.diffusion import process, schedules
from kerasgen.layers.step_embedding import StepEmbedding, sinusoids


def log_snr_embedding(betas: np.ndarray, width: int, name: str) -> StepEmbedding:
    """Slow sinusoids of the step's log signal-to-noise ratio."""
    table, frequencies = schedules.log_snr(schedules.alpha_bars(betas)), np.logspace(-1, 0.3, 16)
    return StepEmbedding(
        lambda t: sinusoids(process.interpolate(table, t), frequencies), 32, width, name
    )


def paper_step_embedding(steps: int, name: str) -> StepEmbedding:
    """Kong et al. 2021, Eq. 8. Angles reach 500,000, so published weights need float32 rounding."""
    exponents = np.arange(64, dtype=np.float32) * 4 / 63
    frequencies = (10 ** exponents.astype(np.float64)).astype(np.float32)
    angles = (np.arange(steps, dtype=np.float32)[:, None] * frequencies).astype(np.float64)
    table = np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
    return StepEmbedding(partial(process.interpolate, table), 128, 512, name)


def philsyn_step_embedding(name: str) -> StepEmbedding:
    """The Transformer's falling frequencies, as in philsyn/DiffWave-Vocoder."""
    frequencies = 10 ** (np.arange(64) * -4 / 63)
    return StepEmbedding(partial(sinusoids, frequencies=frequencies), 128, 512, name)
