"""Mono audio."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from kerasgen import audio
from kerasgen.audio.waves import as_clips, as_waves, to_float
from kerasgen.backend import Tensor
from kerasgen.data.batches import Batching, Crops, StepBatches
from kerasgen.export.endpoints import within_30_decibels
from kerasgen.files import require_audio_name
from kerasgen.metrics.distances import Features, coarse_spectrogram
from kerasgen.models.conditions import Condition
from kerasgen.models.spaces.base import Space


@dataclasses.dataclass(frozen=True)
class Waves(Space):
    """Clips of `shape[0]` samples in [-1, 1], which networks see times `gain`."""

    sample_rate: int
    shape: tuple[int, ...]
    gain: float = 1.0

    kind, hub_task, suffix = "audio", "text-to-audio", ".wav"
    low, high = -1, 1

    @property
    def form(self) -> int:
        return self.sample_rate

    @property
    def description(self) -> str:
        return f"recordings at {self.sample_rate} Hz"

    def check_batch(self, x: Any, y: Any) -> None:
        if (shape := as_waves(x).shape)[1:] != self.shape:
            raise ValueError(
                f"The dataset gives audio of shape {shape}. Expected batches, (batch, samples), of "
                f"exactly {self.shape[0]} samples."
            )

    def batches(
        self, x: Any, y: Any, weights: Any, condition: Condition, batching: Batching
    ) -> StepBatches:
        x, y = unzipped(x, y)
        clips = as_clips(x)
        return Crops(clips, condition.for_training(y, len(clips)), weights, self.shape[0], batching)

    def to_unit(self, values: Tensor) -> Tensor:
        return ops.reshape(to_float(values), (-1, *self.shape)) * self.gain

    def from_unit(self, unit: Tensor) -> Tensor:
        return unit / self.gain

    def agree(self, made: np.ndarray, expected: np.ndarray) -> bool:
        """In a few clips, rounding may tip a near tie between two phases, and change the rest."""
        return bool(np.mean(list(map(within_30_decibels, made, expected))) > 0.5)

    def for_distances(self, examples: Any) -> tuple[np.ndarray, Features]:
        clips = [np.pad(clip, (0, self.shape[0]))[: self.shape[0]] for clip in examples]
        return np.stack(clips), coarse_spectrogram(self.sample_rate)

    def require_format(self, path: Path) -> None:
        require_audio_name(path)

    def write_joined(self, path: Path, results: np.ndarray) -> None:
        audio.write(path, results.ravel(), self.sample_rate)

    def write_preview(self, stem: Path, results: np.ndarray, small: bool = False) -> str:
        self.write_joined(path := Path(f"{stem}.flac" if small else f"{stem}.wav"), results)
        return f"[Listen to a sample.]({path.name})"


def unzipped(x: Any, y: Any) -> tuple[Any, Any]:
    """`x` and `y`, also from a list of their pairs."""
    if isinstance(x[0], tuple) and y is None:
        x, y = zip(*x, strict=True)
    return x, y
