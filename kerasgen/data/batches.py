"""Training batches that depend on the seed and the step alone, so that a run resumes exactly."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import internals, replicas, to_numpy

_FIRST_TRAINING_BATCH = 100  # Where the streams of stored runs begin.


class Batching(NamedTuple):
    """How arrays are to be cut into batches."""

    size: int
    per_epoch: int | None  # By default one pass over the data.
    seed: int
    first_step: int | None = None  # `None` makes every epoch the same, as validation needs.
    shuffles: bool = False
    augment: Any = None


class StepBatches(keras.utils.PyDataset):
    """An endless stream, cut into epochs. Where several processes train, each gives its part."""

    def __init__(self, batching: Batching, batches_per_pass: int) -> None:
        super().__init__()
        self.batch_size, per_epoch, seed, self.first_step, _, self.augment = batching
        if self.batch_size % replicas.count():
            raise ValueError(
                f"A batch of {self.batch_size} cannot be shared among {replicas.count()} devices. "
                "Make `batch_size`, which counts all of them together, a multiple of that."
            )
        self.batches, self.seed = per_epoch or batches_per_pass, seed % 2**32
        self.part, self.parts, self.requests_per_step = replicas.feeding()

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.batches * self.requests_per_step

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        step = index // self.requests_per_step
        if self.first_step is not None:
            step += _FIRST_TRAINING_BATCH + self.first_step
        data, *rest = self.batch_at(step)
        if self.augment is not None:
            data = augmented(self.augment, data, [self.seed, step, 1])
        return keras.tree.map_structure(lambda x: np.split(x, self.parts)[self.part], (data, *rest))

    def follower(self) -> keras.callbacks.Callback:
        """Starts each epoch at the model's step, which other callbacks may have restored."""

        def follow(epoch: int, logs: Any = None) -> None:
            self.first_step = callback.model.step_count

        return (callback := keras.callbacks.LambdaCallback(on_epoch_begin=follow))


class Shuffled(StepBatches):
    """Rows of `arrays`, in a new order on each pass. A pass fills its last batch from its first."""

    def __init__(self, arrays: Sequence[np.ndarray], batching: Batching) -> None:
        self.arrays, self.count = arrays, len(arrays[0])
        size = min(batching.size, self.count + -self.count % replicas.count())
        self.per_pass = -(-self.count // size)
        self.order: tuple[int, np.ndarray] = (-1, np.arange(self.count))
        super().__init__(batching._replace(size=size), self.per_pass)

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        number, index = divmod(step, self.per_pass)
        if self.order[0] != number and self.first_step is not None:
            self.order = number, np.random.default_rng([self.seed, number]).permutation(self.count)
        rows = self.order[1].take(np.arange(self.batch_size) + index * self.batch_size, mode="wrap")
        return keras.tree.map_structure(lambda array: array[rows], tuple(self.arrays))


class Crops(StepBatches):
    """Short random crops of clips or signals, filled up with `padding` where one is shorter.

    By default an epoch holds as many samples as the clips do.
    """

    def __init__(
        self,
        clips: Sequence[np.ndarray],
        labels: np.ndarray | None,
        weights: np.ndarray | None,
        samples: int,
        batching: Batching,
        padding: float = 0.0,
    ) -> None:
        lengths = np.array([len(clip) for clip in clips])
        if not lengths.sum():
            raise ValueError("There is no audio to train on. Pass at least one clip with samples.")
        if labels is not None:  # Each clip is then a whole example, however short.
            lengths = np.maximum(lengths, samples)
        self.clips, self.labels, self.weights = clips, labels, weights
        self.shares, self.samples, self.padding = lengths / lengths.sum(), samples, padding
        super().__init__(batching, -(-int(lengths.sum()) // (samples * batching.size)))

    def batch_at(self, step: int) -> tuple[np.ndarray, ...]:
        random = np.random.default_rng([self.seed, step])
        chosen = random.choice(len(self.clips), self.batch_size, p=self.shares)
        batch = tuple(map(np.stack, zip(*(self.crop(i, random) for i in chosen), strict=True)))
        return batch if self.weights is None else (*batch, self.weights[chosen])

    def crop(self, index: int, random: np.random.Generator) -> tuple[np.ndarray, Any]:
        clip = self.clips[index]
        start = random.integers(max(len(clip) - self.samples, 0) + 1)
        label = np.int32(0 if self.labels is None else self.labels[index])
        return _piece(clip, start, self.samples, self.padding), label


class PairedCrops(Crops):
    """Crops of mels, each with the audio of the same frames."""

    def __init__(self, mels: Sequence[np.ndarray], recipe: MelRecipe, *args: Any) -> None:
        super().__init__(*args)
        self.mels, self.hop, self.silence = mels, recipe.hop, recipe.floor

    def crop(self, index: int, random: np.random.Generator) -> tuple[np.ndarray, Any]:
        mel, frames = self.mels[index], self.samples // self.hop
        start = random.integers(max(len(mel) - frames, 0) + 1)
        wave = _piece(self.clips[index], start * self.hop, self.samples)
        return _piece(mel, start, frames, self.silence), wave


class PictureCrops(Crops):
    """Crops of pictures at their own resolution. A small picture is mirrored up to the size."""

    def __init__(self, width: int, *args: Any) -> None:
        super().__init__(*args)
        self.width, areas = width, np.array([clip[..., 0].size for clip in self.clips])
        self.shares = areas / areas.sum()
        per_batch = self.samples * width * self.batch_size
        self.batches = args[-1].per_epoch or -(-int(areas.sum()) // per_batch)

    def crop(self, index: int, random: np.random.Generator) -> tuple[np.ndarray, Any]:
        picture, size = self.clips[index], np.array([self.samples, self.width])
        top, left = random.integers(np.maximum(picture.shape[:2] - size, 0) + 1)
        piece = picture[top : top + size[0], left : left + size[1]]
        lack = [(0, n) for n in (*(size - piece.shape[:2]), 0)]
        label = np.int32(0 if self.labels is None else self.labels[index])
        return np.pad(piece, lack, "symmetric"), label


def augmented(layer: keras.Layer, data: np.ndarray, seed: Sequence[int]) -> np.ndarray:
    """Random layers are reseeded at each call, since a checkpoint does not hold them."""
    random = np.random.default_rng(seed)
    for variable in internals.seed_states(layer):
        variable.assign(random.integers(2**31, size=variable.shape).astype(variable.dtype))
    return to_numpy(layer(data.astype(np.float32), training=True))


def _piece(values: np.ndarray, start: Any, size: int, fill: float = 0.0) -> np.ndarray:
    piece = np.full((size, *values.shape[1:]), fill, np.float32)
    piece[: len(values) - start] = values[start : start + size]
    return piece
