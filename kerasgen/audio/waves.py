"""Checks on waveforms that users pass in."""

from typing import Any

import keras
import numpy as np

from kerasgen.backend import Tensor, to_numpy

# Gain and resampling push real audio past 1; unscaled integers land far beyond this.
_PEAK_LIMIT = 16


def as_waves(audio: Any) -> np.ndarray:
    """Mono audio as float32, `(samples,)` or `(batch, samples)`. int16 is scaled to [-1, 1]."""
    waves = to_numpy(audio)
    if waves.ndim not in (1, 2) or (waves.ndim == 2 and waves.shape[1] <= 2 < len(waves)):
        raise ValueError(
            f"Audio has shape {waves.shape}, but must be mono: (samples,) or (batch, samples). "
            "Average the channels, or load the file with `kerasgen.audio.read`."
        )
    if waves.dtype == np.int16:
        return waves.astype(np.float32) / 32768
    waves = waves.astype(np.float32, copy=False)
    peak = max(waves.max(initial=0), -waves.min(initial=0))
    if not np.isfinite(peak):
        raise ValueError("Audio holds NaN or infinite samples. Expected numbers in [-1, 1].")
    if peak > _PEAK_LIMIT:
        raise ValueError(
            f"Audio peaks at {peak:g}, but must lie in [-1, 1]. Divide 16-bit samples by 32768, "
            "or load the file with `kerasgen.audio.read`."
        )
    return waves


def as_clips(audio: Any) -> list[np.ndarray]:
    """One clip, or a list or array of clips of any lengths, as a list of checked waves."""
    clips = [as_waves(clip) for clip in ([audio] if np.ndim(audio[0]) == 0 else audio)]
    clips = [clip[0] if clip.shape[:-1] == (1,) else clip for clip in clips]  # As in torchaudio.
    if any(clip.ndim != 1 for clip in clips):
        raise ValueError("Each clip must be mono, (samples,). Load it with `audio.read`.")
    return clips


def to_float(waves: Tensor) -> Tensor:
    """A tensor of audio as float32. int16 is scaled to [-1, 1]."""
    scale = 1 / 32768 if keras.backend.standardize_dtype(waves.dtype) == "int16" else 1
    return keras.ops.cast(waves, "float32") * scale
