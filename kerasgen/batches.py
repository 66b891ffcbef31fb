"""Training batches that depend on the seed and the step alone, so that a run resumes exactly."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from kerasgen.backend import replicas, to_numpy

_FIRST_TRAINING_BATCH = 100  # Where the streams of stored runs begin.


class StepBatches(keras.utils.PyDataset):
    """An endless stream, cut into epochs of `batches`.

    With `first_step=None` every epoch is the same, as validation needs. Where several processes
    train together, each gives its own part of the same batch.
    """

    def __init__(
        self, batch_size: int, batches: int, seed: int, first_step: int | None, augment: Any = None
    ) -> None:
        super().__init__()
        if batch_size % replicas.count():
            raise ValueError(
                f"A batch of {batch_size} cannot be shared among {replicas.count()} devices. "
                "Make `batch_size`, which counts all of them together, a multiple of that."
            )
        self.batch_size, self.batches, self.augment = batch_size, batches, augment
        self.seed, self.first_step = seed % 2**32, first_step
        self.part, self.parts, self.dealt = replicas.feeding()

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.batches * self.dealt

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        step = index // self.dealt
        if self.first_step is not None:
            step += _FIRST_TRAINING_BATCH + self.first_step
        data, *rest = self.batch_at(step)
        if self.augment is not None:
            data = self._augmented(data, step)
        return tuple(np.split(array, self.parts)[self.part] for array in (data, *rest))

    def _augmented(self, data: np.ndarray, step: int) -> np.ndarray:
        """Random layers are reseeded at each step, since a checkpoint does not hold them."""
        random = np.random.default_rng([self.seed, step, 1])
        for variable in self.augment.variables:
            if variable.name == "seed_generator_state":
                variable.assign(random.integers(2**31, size=variable.shape).astype(variable.dtype))
        return to_numpy(self.augment(data.astype(np.float32), training=True))

    def follower(self) -> keras.callbacks.Callback:
        """Starts each epoch at the model's step, which other callbacks may have restored."""

        def follow(epoch: int, logs: Any = None) -> None:
            self.first_step = callback.model.step_count

        return (callback := keras.callbacks.LambdaCallback(on_epoch_begin=follow))


class Shuffled(StepBatches):
    """Rows of `arrays`, in a new order on each pass. A pass fills its last batch from its first."""

    def __init__(
        self, arrays: Sequence[np.ndarray], batch_size: int, batches: int | None, **stream: Any
    ) -> None:
        self.arrays, self.count = arrays, len(arrays[0])
        batch_size = min(batch_size, self.count + -self.count % replicas.count())
        self.per_pass = -(-self.count // batch_size)
        self.order: tuple[int, np.ndarray] = (-1, np.arange(self.count))
        super().__init__(batch_size, batches or self.per_pass, **stream)

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        number, index = divmod(step, self.per_pass)
        if self.order[0] != number and self.first_step is not None:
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
        labels: np.ndarray | None,
        weights: np.ndarray | None,
        samples: int,
        batch_size: int,
        batches: int | None,
        **stream: Any,
    ) -> None:
        lengths = np.array([len(clip) for clip in clips])
        if not lengths.sum():
            raise ValueError("There is no audio to train on. Pass at least one clip with samples.")
        if labels is not None:  # Each clip is then a whole example, however short.
            lengths = np.maximum(lengths, samples)
        self.clips, self.labels, self.weights = clips, labels, weights
        self.shares, self.samples = lengths / lengths.sum(), samples
        batches = batches or -(-int(lengths.sum()) // (samples * batch_size))
        super().__init__(batch_size, batches, **stream)

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        random = np.random.default_rng([self.seed, step])
        chosen = random.choice(len(self.clips), self.batch_size, p=self.shares)
        batch = tuple(map(np.stack, zip(*(self.crop(i, random) for i in chosen), strict=True)))
        return batch if self.weights is None else (*batch, self.weights[chosen])

    def crop(self, index: int, random: np.random.Generator) -> tuple[np.ndarray, Any]:
        clip = self.clips[index]
        start = random.integers(max(len(clip) - self.samples, 0) + 1)
        label = np.int32(0 if self.labels is None else self.labels[index])
        return _piece(clip, start, self.samples), label


class PairedCrops(Crops):
    """Crops of mels, each with the audio of the same frames."""

    def __init__(
        self, mels: Sequence[np.ndarray], hop: int, silence: float, *args: Any, **stream: Any
    ) -> None:
        super().__init__(*args, **stream)
        self.mels, self.hop, self.silence = mels, hop, silence

    def crop(self, index: int, random: np.random.Generator) -> tuple[np.ndarray, Any]:
        mel, frames = self.mels[index], self.samples // self.hop
        start = random.integers(max(len(mel) - frames, 0) + 1)
        wave = _piece(self.clips[index], start * self.hop, self.samples)
        return _piece(mel, start, frames, self.silence), wave


def _piece(values: np.ndarray, start: Any, size: int, fill: float = 0.0) -> np.ndarray:
    piece = np.full((size, *values.shape[1:]), fill, np.float32)
    piece[: len(values) - start] = values[start : start + size]
    return piece
