"""Series of measurements, in which NaN marks a missing value."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import images, plots
from kerasgen.backend import to_numpy
from kerasgen.checks import MOST_CHANNELS, MOST_ENTRIES, require_integer
from kerasgen.data.batches import Batching, Crops
from kerasgen.metrics.distances import Features
from kerasgen.models.conditions import Condition
from kerasgen.models.spaces.values import ValueRange, Values

_STRETCHES = 16


class Signals(Values):
    """Windows of `(length, channels)`. Longer series are cropped at random in training."""

    kind, hub_task, suffix, allows_nan = "signals", "time-series-forecasting", ".npy", True

    limits = (-np.inf, np.inf)  # A forecast may pass every value so far.

    def batch_of_any_size(self, x: Any) -> tuple[np.ndarray, bool]:
        values = to_numpy(x)
        is_one = values.ndim == 1 or values.shape[1:] == self.shape[1:]
        return super().batch_of_any_size(values[None] if is_one else values)[0], is_one

    def arrays_in(self, x: Any) -> list[np.ndarray]:
        """Batches, from a batch, a list of series of any lengths, or one series."""
        is_ragged = isinstance(x, list) and len(set(map(np.shape, x))) > 1
        return [self.batch_of_any_size(each)[0] for each in (x if is_ragged else [x])]

    def batches(
        self, x: Any, y: Any, weights: Any, condition: Condition, batching: Batching
    ) -> Any:
        first, *others = arrays = list(map(self.checked_at_any_size, self.arrays_in(x)))
        if condition.has_arrays or (not others and first.shape[1:] == self.shape):
            return super().batches(x if others else first, y, weights, condition, batching)
        series = [each for batch in arrays for each in batch]
        labels = condition.for_training(y, len(series))
        return Crops(series, labels, weights, self.shape[0], batching, padding=np.nan)

    def for_distances(self, examples: Any) -> tuple[np.ndarray, Features]:
        def means(batch: np.ndarray) -> np.ndarray:
            unit = np.ma.masked_invalid(to_numpy(self.to_unit(batch)))
            parts = np.array_split(unit, min(_STRETCHES, self.shape[0]), axis=1)
            return np.stack([part.mean(axis=1).filled(0) for part in parts], axis=1)

        return self.checked(examples), Features(f"means of {_STRETCHES} stretches", means)

    def require_format(self, path: Path) -> None:
        images.require_format(path)

    def write_joined(self, path: Path, results: np.ndarray) -> None:
        images.write(path, plots.lines(results))

    def write_preview(self, stem: Path, results: np.ndarray, small: bool = False) -> str:
        self.write_joined(Path(f"{stem}.png"), results[:4])
        return f"![Samples]({stem.name}.png)"


def signal_space(shape: Sequence[int], value_range: ValueRange) -> Signals:
    if len(shape) != 2:
        raise ValueError(f"`signal_shape` must be (length, channels), not {tuple(shape)}.")
    length = require_integer("length", shape[0], 2, MOST_ENTRIES)
    return Signals.within(
        (length, require_integer("channels", shape[1], 1, MOST_CHANNELS)), value_range
    )
