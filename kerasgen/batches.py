"""Training batches that depend on the seed and the step alone, so that a run resumes exactly."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np


class StepBatches(keras.utils.PyDataset):
    """An endless stream, cut into epochs of `batches`.

    With `first_step=None` every epoch is the same, as validation needs.
    """

    def __init__(self, batches: int, seed: int, first_step: int | None) -> None:
        super().__init__()
        self.batches, self.seed, self.first_step = batches, seed % 2**32, first_step

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.batches

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        return self.batch_at((self.first_step or 0) + index)

    def on_epoch_end(self) -> None:
        if self.first_step is not None:
            self.first_step += self.batches


class Shuffled(StepBatches):
    """Rows of `arrays`, in a new order on each pass. A pass fills its last batch from its first."""

    def __init__(
        self, arrays: Sequence[np.ndarray], batch_size: int, batches: int | None, **stream: Any
    ) -> None:
        self.arrays, self.count = arrays, len(arrays[0])
        self.batch_size = min(batch_size, self.count)
        self.per_pass = -(-self.count // self.batch_size)
        self.order: tuple[int, np.ndarray] = (-1, np.arange(0))
        super().__init__(batches or self.per_pass, **stream)

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        number, index = divmod(step, self.per_pass)
        if self.order[0] != number:
            self.order = number, np.random.default_rng([self.seed, number]).permutation(self.count)
        rows = self.order[1].take(np.arange(self.batch_size) + index * self.batch_size, mode="wrap")
        return tuple(array[rows] for array in self.arrays)


class Crops(StepBatches):
    """Short random crops of audio clips, padded with silence where a clip is shorter.

    By default an epoch holds as much audio as the clips do.
    """

    def __init__(
        self,
        clips: Sequence[np.ndarray],
        weights: np.ndarray | None,
        samples: int,
        batch_size: int,
        batches: int | None,
        **stream: Any,
    ) -> None:
        lengths = np.array([len(clip) for clip in clips])
        if not lengths.sum():
            raise ValueError("There is no audio to train on. Pass at least one clip with samples.")
        self.clips, self.weights, self.shares = clips, weights, lengths / lengths.sum()
        self.samples, self.batch_size = samples, batch_size
        super().__init__(batches or -(-int(lengths.sum()) // (samples * batch_size)), **stream)

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        random = np.random.default_rng([self.seed, step])
        chosen = random.choice(len(self.clips), self.batch_size, p=self.shares)
        batch = np.zeros((self.batch_size, self.samples), np.float32)
        for row, clip in zip(batch, (self.clips[i] for i in chosen), strict=True):
            start = random.integers(max(len(clip) - self.samples, 0) + 1)
            row[: len(clip)] = clip[start : start + self.samples]
        if self.weights is None:
            return (batch,)
        return batch, np.zeros(self.batch_size, np.int32), self.weights[chosen]
