"""Arrays of one shape in the data's own units, with their channels last."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from keras import ops

from kerasgen.backend import Tensor, replicas, to_numpy
from kerasgen.data.batches import Batching, Shuffled
from kerasgen.models.conditions import Condition
from kerasgen.models.spaces.base import Space

ValueRange = Sequence[Any] | str


@dataclasses.dataclass(frozen=True)
class Values(Space):
    """`low` and `high` are each a float, a tuple of one per channel, or `None` until measured."""

    shape: tuple[int, ...]
    low: Any = None
    high: Any = None

    kind: ClassVar[str] = "values"
    range_argument: ClassVar[str] = "value_range"
    slack: ClassVar[float] = 0.25  # How far past the range, as a share of it, values may reach.
    allows_nan: ClassVar[bool] = False

    @classmethod
    def within(cls, shape: tuple[int, ...], value_range: ValueRange) -> Self:
        if isinstance(value_range, str) and value_range == "auto":
            return cls(shape)
        try:
            low, high = bounds = np.array(np.broadcast_arrays(*value_range), float)
            rises = all([np.all(low <= high), np.any(low < high), np.isfinite(bounds).all()])
        except (TypeError, ValueError):
            rises = False
        if not rises or low.shape not in ((), shape[-1:]):
            raise ValueError(
                f'`{cls.range_argument}` must be "auto" or (low, high), rising, each one number or '
                f"one per channel, not {value_range}."
            )
        return cls(shape, *(tuple(x.tolist()) if x.ndim else float(x) for x in bounds))

    @property
    def value_range(self) -> Any:
        return "auto" if self.low is None else (self.low, self.high)

    @property
    def span(self) -> np.ndarray:
        if self.low is None:
            raise ValueError(
                f'This model\'s `{self.range_argument}` is "auto", and the first `fit` measures '
                "it. Fit it, or make it with the range of the model whose weights it has."
            )
        return np.subtract(self.high, self.low)

    @property
    def form(self) -> tuple[int | None, ...]:
        return self.shape

    # What users pass in.

    def measured(self, batches: Iterable[Any]) -> Self:
        if self.low is not None:
            return self
        found = np.array([self._extremes(x) for batch in batches for x in self.arrays_in(batch)])
        low, high = np.fmin.reduce(found[:, 0]), np.fmax.reduce(found[:, 1])
        for channel in np.flatnonzero(np.isnan(low))[:1]:
            raise ValueError(f"Channel {channel} of the {self.kind} is all NaN. Leave it out.")
        if np.all(low == high):
            raise ValueError(f"The {self.kind} hold {_text(low)} alone, so they have no range.")
        return dataclasses.replace(self, low=tuple(low.tolist()), high=tuple(high.tolist()))

    def arrays_in(self, x: Any) -> Iterable[np.ndarray]:
        """Training data as arrays of the right shape."""
        return [self.shaped(x, self.shape)]

    def shaped(self, x: Any, shape: tuple[int, ...]) -> np.ndarray:
        """A batch, `(n, *shape)`. A single channel needs no axis."""
        values = to_numpy(x)
        if shape[-1] == 1 and values.shape[1:] == shape[:-1]:
            values = values[..., None]
        if values.shape[1:] != shape:
            raise ValueError(
                f"The {self.kind} have shape {values.shape}, but this model expects a batch with "
                f"channels last: (n, {', '.join(map(str, shape))}). For one, pass `x[None]`."
            )
        return values

    def checked(self, x: Any, shape: Sequence[int] | None = None) -> np.ndarray:
        """A batch, `(n, *shape)`, still in its own units."""
        values = self.shaped(x, tuple(shape or self.shape))
        self.require_in_range(values)
        return values

    def require_in_range(self, values: np.ndarray, where: Any = True) -> None:
        """Refuse values that plainly are in other units. Only those `where` True count."""
        if not values.size or not np.any(where):
            return
        low, high = self._extremes(values, where)
        if not self.span.ndim:
            low, high = np.fmin.reduce(low), np.fmax.reduce(high)
        if not self._fits(low, high, values.dtype):
            raise ValueError(
                f"The {self.kind} run from {_text(low)} to {_text(high)}, but this model's "
                f"`{self.range_argument}` is ({_text(self.low)}, {_text(self.high)}). Rescale "
                f'them, or make the model with their own, such as (0, 1) or "auto".'
            )

    def batch_of_any_size(self, x: Any) -> tuple[np.ndarray, bool]:
        """`x` with a batch axis and a channel axis, and whether it was a single example."""
        shape, channels = tuple(np.shape(x)), self.shape[-1]
        fits = len(shape) >= len(self.shape) and (shape[len(self.shape) :] or (1,)) == (channels,)
        return self.shaped(
            x, (*shape[1 : len(self.shape)], channels) if fits else self.shape
        ), False

    def checked_at_any_size(self, x: Any) -> np.ndarray:
        values = self.batch_of_any_size(x)[0]
        self.require_in_range(values)
        return values

    def _extremes(self, values: np.ndarray, where: Any = True) -> np.ndarray:
        """Each channel's least and greatest value."""
        allows_nan = self.allows_nan or where is not True
        pair: Any = (np.fmin, np.fmax) if allows_nan else (np.minimum, np.maximum)
        values = values if where is True else np.where(where, values, np.float32("nan"))
        # Over the examples first, since reducing a short last axis is slow.
        found = [f.reduce(f.reduce(values).reshape(-1, values.shape[-1])) for f in pair]
        if np.isinf(found).any() or (np.isnan(found).any() and not allows_nan):
            raise ValueError(f"The {self.kind} hold NaN or infinite values. Expected finite ones.")
        return np.array(found, float)

    def _fits(self, low: Any, high: Any, dtype: np.dtype) -> bool:
        slack = self.span * self.slack
        return not np.any((low < self.low - slack) | (high > self.high + slack))

    def checked_mask(self, mask: Any, shape: tuple[int, ...], per_channel: bool = False) -> Any:
        """Booleans for a batch of `shape`, True where values are missing, with a channel axis."""
        values, (count, *size, channels) = to_numpy(mask), shape
        shapes = [(*rows, *size) for rows in ((), (1,), (count,))]
        depths = (1, channels) if per_channel else (1,)
        values = values[..., None] if values.shape in shapes else values
        is_shaped = values.shape[:-1] in shapes and values.shape[-1] in depths
        if not is_shaped or not np.isin(values, (0, 1, 255)).all():
            raise ValueError(
                f"`mask` must be True where values are missing and False elsewhere, with shape "
                f"{shapes[0]} or {shapes[2]}. Got {values.dtype} of shape {np.shape(mask)}."
            )
        return np.broadcast_to(values != 0, (count, *size, values.shape[-1]))

    def check_batch(self, x: Any, y: Any) -> None:
        self.checked(x)

    def batches(
        self, x: Any, y: Any, weights: Any, condition: Condition, batching: Batching
    ) -> Any:
        arrays = (values := self.checked(x), condition.for_training(y, len(values)), weights)
        if not batching.shuffles and replicas.count() == 1:
            return arrays
        return Shuffled([array for array in arrays if array is not None], batching)

    # Units.

    def to_unit(self, values: Tensor) -> Tensor:
        """Float32, with a channel axis, in which the range is [-1, 1]."""
        values = ops.reshape(ops.cast(values, "float32"), (-1, *self.shape))
        scale = 2 / np.where(self.span > 0, self.span, np.inf)  # A channel may be constant.
        return ops.multiply(ops.subtract(values, np.float32(self.low)), np.float32(scale)) - 1

    def from_unit(self, unit: Tensor) -> Tensor:
        convert = np.asarray if isinstance(unit, np.ndarray) else ops.convert_to_tensor
        return (unit + 1) * convert(self.span / 2, "float32") + convert(self.low, "float32")

    def with_known(self, values: np.ndarray, missing: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """`filled` where `missing`, and `values` elsewhere."""
        return np.where(missing, filled, values.astype(self.dtype))

    def as_bytes(self, values: Any) -> np.ndarray:
        """The range as 0 to 255, to look at."""
        return np.round((to_numpy(self.to_unit(values)) + 1) * 127.5).clip(0, 255).astype(np.uint8)

    def agree(self, made: np.ndarray, expected: np.ndarray) -> bool:
        """Most results within one grey level. One tipped draw changes an autoregressive image."""
        level = self.span / 255 if self.dtype == "float32" else 1
        is_near = np.abs(made - expected.astype(float)) <= level
        return bool(np.mean(is_near.reshape(len(made), -1).all(axis=1)) >= 0.8)


def _text(bound: Any) -> str:
    numbers = ", ".join(f"{x:.5g}" for x in np.ravel(bound))
    return numbers if np.size(bound) == 1 else f"[{numbers}]"
