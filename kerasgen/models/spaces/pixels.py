"""Images: ordinary ones, ones in their own units, and grids of codes."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from kerasgen import images as files
from kerasgen import plots
from kerasgen.backend import Tensor
from kerasgen.checks import require_image_shape
from kerasgen.data import decoding
from kerasgen.data.batches import Batching, PictureCrops
from kerasgen.metrics.distances import Features
from kerasgen.models.conditions import Condition
from kerasgen.models.spaces.values import ValueRange, Values


@dataclasses.dataclass(frozen=True)
class Pixels(Values):
    """Images. With `is_cropped`, training takes random crops of pictures of any size."""

    is_cropped: bool = False

    kind, hub_task = "images", "unconditional-image-generation"

    @property
    def form(self) -> tuple[int | None, ...]:
        return (None, None, self.shape[2]) if self.is_cropped else self.shape

    def arrays_in(self, x: Any) -> list[np.ndarray]:
        if not self.is_cropped:
            return [self.shaped(x, self.shape)]
        return [self.shaped([each], (*np.shape(each)[:2], self.shape[2])) for each in x]

    def batches(
        self, x: Any, y: Any, weights: Any, condition: Condition, batching: Batching
    ) -> Any:
        if not self.is_cropped:
            return super().batches(x, y, weights, condition, batching)
        # One dark picture must not be taken for a sign of other units, so they are judged together.
        pictures = [each[0] for each in self.arrays_in(x)]
        self.checked_at_any_size(np.array([[[p.min((0, 1)), p.max((0, 1))]] for p in pictures]))
        labels = condition.for_training(y, len(pictures))
        return PictureCrops(self.shape[1], pictures, labels, weights, self.shape[0], batching)

    def from_files(self, images: Any) -> Any:
        """Decoded pictures in this space's units: as they are if they fit, or else white to white.

        A range per channel was measured on files as they are. 16 bits of which the highest is
        unused have no known white, so they too stay as they are, for `checked` to refuse.
        """
        dtype = images[0].dtype
        if dtype not in (np.uint8, np.uint16) or not isinstance(self.low, float):
            return images
        white = np.iinfo(dtype).max
        if white == self.high and not self.low:
            return images
        highest = max(image.max() for image in images)
        fits = white >= self.high and highest <= self.high + self.span * self.slack
        if fits or (dtype == np.uint16 and highest <= white / 2):
            return images
        scaled = ((self.low + x * (self.span / white)).astype("f4") for x in images)
        return decoding.on_disk(scaled, is_ragged=self.is_cropped)

    def for_distances(self, examples: Any) -> tuple[np.ndarray, Features]:
        def thumbnails(batch: np.ndarray) -> np.ndarray:
            small = [files.conform(x, (8, 8, x.shape[2])) for x in self.as_bytes(batch)]
            return np.stack(small) / 255

        return self.finished(self.checked(examples)), Features("8 x 8 pixels", thumbnails)

    # Files.

    @property
    def suffix(self) -> str:
        return ".png" if files.is_picture(self.dtype, self.shape[2]) else ".tiff"

    def require_format(self, path: Path) -> None:
        files.require_format(path, self.dtype, self.shape[2])

    def write_joined(self, path: Path, results: np.ndarray) -> None:
        files.write(path, plots.grid(results))

    def write_preview(self, stem: Path, results: np.ndarray, small: bool = False) -> str:
        files.write(f"{stem}.png", plots.preview(results))
        return f"![Samples]({stem.name}.png)"


class Bytes(Pixels):
    """Ordinary pictures, from 0 to 255."""

    dtype = "uint8"

    def suits(self, examples: Any) -> bool:
        """Whether `examples` are ordinary pictures, in whatever type they are held."""
        low, high = min(x.min() for x in examples), max(x.max() for x in examples)
        if examples[0].dtype == np.uint8:
            return bool(high != 1)  # Masks hold 0 and 1.
        return bool(low >= 0 and 128 <= high <= 255) and not any(np.any(x % 1) for x in examples)

    def _fits(self, low: Any, high: Any, dtype: np.dtype) -> bool:
        # Unit-range or standardised images would pass for almost black ones.
        is_faint = 0 < high <= (4 if dtype.kind == "f" else 1)
        return not is_faint and super()._fits(low, high, dtype)

    def to_unit(self, images: Tensor) -> Tensor:
        return ops.clip(super().to_unit(images), -1.0, 1.0)

    def with_known(self, images: np.ndarray, missing: np.ndarray, filled: np.ndarray) -> np.ndarray:
        return super().with_known(self.finished(images), missing, filled)


class Codes(Pixels):
    """Grids of integers from 0 to `high`, in no order."""

    dtype, slack = "int32", 0.0

    def from_files(self, images: np.ndarray) -> np.ndarray:
        return images


def image_space(shape: Sequence[int], value_range: ValueRange) -> Pixels:
    """The space that a model's `image_shape` and `value_range` stand for."""
    space = Pixels.within(require_image_shape(shape), value_range)
    return Bytes(space.shape, space.low, space.high) if space.value_range == (0, 255) else space
