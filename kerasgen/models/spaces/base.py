"""What a model asks of the kind of data that it takes and gives."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kerasgen.backend import Tensor, to_numpy
from kerasgen.checks import require_finite
from kerasgen.data.batches import Batching, StepBatches
from kerasgen.files import atomic, require_new_folder
from kerasgen.metrics.distances import Features
from kerasgen.models.conditions import Condition


class Space:
    """Checks, batches, scales and writes one kind of data.

    Users' values run from `low` to `high`. Networks see them in "unit" scale, of about 1.
    """

    kind: ClassVar[str]  # "images", "signals" or "audio", as for `data.load`.
    hub_task: ClassVar[str]  # The Hugging Face hub's name for making such data.
    dtype: ClassVar[str] = "float32"  # Of results.
    shape: tuple[int, ...]  # Of one result.
    low: Any
    high: Any

    @property
    def description(self) -> str:
        return f"{self.kind} of {' x '.join(map(str, self.shape))}"

    # On the way in.

    @property
    def form(self) -> Any:
        """What a `Source` is to decode to: an image shape or a sample rate."""
        raise NotImplementedError

    def from_files(self, examples: Any) -> Any:
        """Decoded examples in this space's units."""
        return examples

    def suits(self, examples: Any) -> bool:
        """Whether `train` may keep this space for decoded `examples`, and need not measure them."""
        return True

    def measured(self, batches: Iterable[Any]) -> "Space":
        """The space to train on `batches` in. They are read only if something is still open."""
        return self

    def check_batch(self, x: Any, y: Any) -> None:
        """Raise if a dataset's batch plainly does not belong here."""
        raise NotImplementedError

    def batches(
        self, x: Any, y: Any, weights: Any, condition: Condition, batching: Batching
    ) -> StepBatches | tuple[Any, Any, Any]:
        """Checked arrays as batches, or as `(x, y, weights)` for Keras to cut up."""
        raise NotImplementedError

    def of_batch(self, x: Tensor, y: Tensor) -> Any:
        """What the objective gets as `Batch.data`."""
        return self.to_unit(x)

    def to_unit(self, values: Tensor) -> Tensor:
        raise NotImplementedError

    # On the way out.

    def from_unit(self, unit: Tensor) -> Tensor:
        """The inverse of `to_unit`, for a tensor or an array."""
        raise NotImplementedError

    @property
    def limits(self) -> tuple[Any, Any]:
        """What results are clipped to."""
        return self.low, self.high

    def results(self, unit: Tensor) -> np.ndarray:
        return self.finished(self.from_unit(to_numpy(unit)))

    def finished(self, values: Tensor) -> np.ndarray:
        """Values in users' units as results: finite, within range, and of `dtype`."""
        low, high = map(np.float32, self.limits)
        values = require_finite(to_numpy(values)).clip(low, high)
        return (values if self.dtype == "float32" else np.round(values)).astype(self.dtype)

    def agree(self, made: np.ndarray, expected: np.ndarray) -> bool:
        """Whether two batches of results differ by no more than rounding can make them."""
        raise NotImplementedError

    def for_distances(self, examples: Any) -> tuple[np.ndarray, Features]:
        """Real examples in the form of results, and features that need no download."""
        raise NotImplementedError

    # Files.

    def require_output(self, path: Path) -> None:
        """Refuse a `path` that `write` could not use."""
        if not path.suffix:
            require_new_folder(path)
        elif path.suffix.lower() != ".npy":
            self.require_format(path)

    def write(self, path: Path, results: np.ndarray) -> None:
        """Write an array, one picture or recording of them all, or a folder with a file each."""
        if path.suffix.lower() == ".npy":
            with atomic(path) as scratch, scratch.open("wb") as file:
                np.save(file, results)
        elif path.suffix:
            self.write_joined(path, results)
        else:
            with atomic(path) as folder:
                for i in range(len(results)):
                    self.write(folder / f"{i:05}{self.suffix}", results[i : i + 1])

    @property
    def suffix(self) -> str:
        """Of a format that holds any result."""
        raise NotImplementedError

    def require_format(self, path: Path) -> None:
        raise NotImplementedError

    def write_joined(self, path: Path, results: np.ndarray) -> None:
        raise NotImplementedError

    def write_preview(self, stem: Path, results: np.ndarray, small: bool = False) -> str:
        """Write something to look at or listen to, and return Markdown that shows it."""
        raise NotImplementedError
