"""Images: ordinary ones, ones in their own units, and grids of codes."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from keras import ops

from kerasgen import images as files
from kerasgen import plots
from kerasgen.backend import Tensor, replicas, to_numpy
from kerasgen.checks import require_image_shape
from kerasgen.data import decoding
from kerasgen.data.batches import Batching, Shuffled
from kerasgen.metrics.distances import Features
from kerasgen.models.conditions import Condition
from kerasgen.models.spaces.base import Space

Bound = Any  # One float, or a tuple of one per channel.
ValueRange = Sequence[Any] | str


@dataclasses.dataclass(frozen=True)
class Pixels(Space):
    """Images of `shape` whose values run from `low` to `high`. Results are float32."""

    shape: tuple[int, ...]
    low: Bound
    high: Bound

    kind, hub_task = "images", "unconditional-image-generation"
    slack: ClassVar[float] = 0.25  # How far past the range, as a share of it, resizing may reach.

    @property
    def value_range(self) -> Any:
        return self.low, self.high

    @property
    def span(self) -> np.ndarray:
        return np.subtract(self.high, self.low)

    @property
    def form(self) -> tuple[int, ...]:
        return self.shape

    # What users pass in.

    def check_batch(self, x: Any, y: Any) -> None:
        self.checked(x)

    def batches(
        self, x: Any, y: Any, weights: Any, condition: Condition, batching: Batching
    ) -> Any:
        arrays = (images := self.checked(x), condition.for_training(y, len(images)), weights)
        if not batching.shuffles and replicas.count() == 1:
            return arrays
        return Shuffled([array for array in arrays if array is not None], batching)

    def checked(self, images: Any, shape: Sequence[int] | None = None) -> np.ndarray:
        """A batch, `(n, *shape)`, still in its own units. Grey needs no channel axis."""
        values = _as_batch(images, tuple(shape or self.shape))
        if values.size:
            low, high = _extremes(values, per_channel=self.span.ndim > 0)
            if not self._fits(low, high, values.dtype):
                raise ValueError(
                    f"The images run from {_text(low)} to {_text(high)}, but this model's "
                    f"`value_range` is ({_text(self.low)}, {_text(self.high)}). Rescale them, or "
                    'make the model with their `value_range`, such as (0, 1) or "auto".'
                )
        return values

    def _fits(self, low: Any, high: Any, dtype: np.dtype) -> bool:
        slack = self.span * self.slack
        return bool(np.all((low >= self.low - slack) & (high <= self.high + slack)))

    def from_files(self, images: np.ndarray) -> np.ndarray:
        """Decoded pictures in this space's units: as they are if they fit, or else white to white.

        A range per channel was measured on files as they are. 16 bits of which the highest is
        unused have no known white, so they too stay as they are, for `checked` to refuse.
        """
        if images.dtype not in (np.uint8, np.uint16) or self.span.ndim:
            return images
        white = np.iinfo(images.dtype).max
        if white == self.high and not self.low:
            return images
        highest = images.max()
        fits = white >= self.high and highest <= self.high + self.span * self.slack
        if fits or (images.dtype == np.uint16 and highest <= white / 2):
            return images
        return decoding.on_disk((self.low + x * (self.span / white)).astype("f4") for x in images)

    def checked_mask(self, mask: Any, count: int) -> np.ndarray:
        """`(count, height, width, 1)` booleans, True where pixels are missing."""
        values, size = to_numpy(mask), self.shape[:2]
        shapes = (size, (1, *size), (count, *size))
        if values.shape not in shapes and values.shape[-1:] == (1,):
            values = values[..., 0]
        if values.shape not in shapes or not np.isin(values, (0, 1, 255)).all():
            raise ValueError(
                f"`mask` must be True where pixels are missing and False elsewhere, with shape "
                f"{size} or {(count, *size)}. Got {values.dtype} of shape {np.shape(mask)}."
            )
        return np.broadcast_to(values[..., None] != 0, (count, *size, 1))

    # Units.

    def to_unit(self, images: Tensor) -> Tensor:
        """Float32, with a channel axis, in which the range is [-1, 1]."""
        images = ops.reshape(ops.cast(images, "float32"), (-1, *self.shape))
        scale = 2 / np.where(self.span > 0, self.span, np.inf)  # A channel may be constant.
        return ops.multiply(ops.subtract(images, np.float32(self.low)), np.float32(scale)) - 1

    def from_unit(self, unit: Tensor) -> Tensor:
        convert = np.asarray if isinstance(unit, np.ndarray) else ops.convert_to_tensor
        return (unit + 1) * convert(self.span / 2, "float32") + convert(self.low, "float32")

    def with_known(self, images: np.ndarray, missing: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """`filled` where pixels are `missing`, and `images` elsewhere."""
        return np.where(missing, filled, images.astype(self.dtype))

    def as_bytes(self, images: Any) -> np.ndarray:
        """The range as 0 to 255, to look at."""
        return np.round((to_numpy(self.to_unit(images)) + 1) * 127.5).clip(0, 255).astype(np.uint8)

    def agree(self, made: np.ndarray, expected: np.ndarray) -> bool:
        """Most images within one grey level. One tipped draw changes an autoregressive image."""
        level = self.span / 255 if self.dtype == "float32" else 1
        is_near = np.abs(made - expected.astype(float)) <= level
        return bool(np.mean(is_near.all(axis=(1, 2, 3))) >= 0.8)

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

    def suits(self, examples: np.ndarray) -> bool:
        """Whether `examples` are ordinary pictures, in whatever type they are held."""
        low, high = examples.min(), examples.max()
        if examples.dtype == np.uint8:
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


class Unmeasured(Pixels):
    """Images whose range the first `fit` will measure."""

    @property
    def value_range(self) -> Any:
        return "auto"

    @property
    def span(self) -> np.ndarray:
        raise ValueError(
            'This model\'s `value_range` is "auto", and the first `fit` measures it. Fit it, or '
            "make it with the `value_range` of the model whose weights it has."
        )

    def from_files(self, images: np.ndarray) -> np.ndarray:
        return images

    def measured(self, batches: Iterable[Any]) -> Pixels:
        extremes = np.array([_extremes(_as_batch(batch, self.shape), True) for batch in batches])
        low, high = extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)
        if np.all(low == high):
            raise ValueError(f"All the images hold {_text(low)} alone, so they have no range.")
        return image_space(self.shape, (low, high))


def image_space(shape: Sequence[int], value_range: ValueRange) -> Pixels:
    """The space that a model's `image_shape` and `value_range` stand for."""
    shape = require_image_shape(shape)
    if isinstance(value_range, str) and value_range == "auto":
        return Unmeasured(shape, 0, 0)
    try:
        low, high = bounds = np.array(np.broadcast_arrays(*value_range), float)
        rises = np.all(low <= high) and np.any(low < high) and np.isfinite(bounds).all()
    except (TypeError, ValueError):
        rises = False
    if not rises or low.shape not in ((), shape[2:]):
        raise ValueError(
            '`value_range` must be "auto" or (low, high), rising, each one number or one per '
            f"channel, not {value_range}."
        )
    if low.ndim:
        return Pixels(shape, tuple(low.tolist()), tuple(high.tolist()))
    return (Bytes if (low, high) == (0, 255) else Pixels)(shape, float(low), float(high))


def _as_batch(images: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = to_numpy(images)
    if shape[-1] == 1 and values.shape[1:] == shape[:2]:
        values = values[..., None]
    if values.shape[1:] != shape:
        raise ValueError(
            f"The images have shape {values.shape}, but this model expects a batch with channels "
            f"last: (n, {', '.join(map(str, shape))}). For one image, pass `image[None]`."
        )
    return values


def _extremes(images: np.ndarray, per_channel: bool) -> np.ndarray:
    extremes = np.array([images.min(axis=0), images.max(axis=0)], float)
    axes = (0, 1) if per_channel else None
    extremes = np.array([extremes[0].min(axis=axes), extremes[1].max(axis=axes)])
    if not np.isfinite(extremes).all():
        raise ValueError("The images hold NaN or infinite values. Expected finite pixels.")
    return extremes


def _text(bound: Any) -> str:
    numbers = ", ".join(f"{x:.5g}" for x in np.ravel(bound))
    return numbers if np.size(bound) == 1 else f"[{numbers}]"
