"""A condition of numbers: a vector, or an array on the data's grid, beside any labels."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import noise, streams
from kerasgen.backend import Tensor
from kerasgen.checks import MOST_FEATURES
from kerasgen.data.source import Source
from kerasgen.export.endpoints import Input
from kerasgen.models.conditions import DROPPED_SHARE, Condition
from kerasgen.models.spaces.values import ValueRange, Values


class ConditionValues(Values):
    kind, range_argument = "conditions", "condition_range"


@dataclasses.dataclass(frozen=True, kw_only=True)
class GivenArrays(Condition):
    """Its batches are dicts of "label", "condition" in users' units, and "present", 1 or 0."""

    labels: Any  # The `Condition` that the model would have without the arrays.
    space: Values

    has_arrays = True

    @classmethod
    def beside(cls, labels: Condition, space: Values) -> "GivenArrays":
        return cls(labels.num_classes, labels.class_names, labels=labels, space=space)

    def joined(self, labels: Any, condition: Any) -> Any:
        return labels if isinstance(labels, dict) else {"label": labels, "condition": condition}

    def _values_of(self, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("condition") is None:
            raise ValueError(
                f"This model needs a `condition` of shape {self.space.shape} for each example. In "
                "a dataset, give dicts with that key. In the command, pass --given."
            )
        return given["condition"]

    def checked(self, given: Any, count: int) -> Any:
        """Without labels, a sample gets "no label": a random one might contradict its condition."""
        values = self._values_of(given)
        values = self.space.checked([values] if np.shape(values) == self.space.shape else values)
        if len(values) not in (1, count):
            raise ValueError(f"There are {len(values)} conditions for {count} examples.")
        values = np.broadcast_to(values, (count, *self.space.shape))
        return self.of_checked(given.get("label"), values, given.get("present", 1))

    def of_checked(self, labels: Any, values: np.ndarray, present: Any = 1) -> Any:
        labels = labels if self.num_classes or np.any(labels) else None  # Zeros stand in for none.
        labels = self.labels.or_unlabelled(labels, len(values))
        return {
            "label": np.zeros(len(values), np.int32) if labels is None else labels,
            "condition": values,
            "present": np.zeros(len(values), np.float32) + np.float32(present),
        }

    def count_in(self, given: Any) -> int:
        values = self._values_of(given)
        return 1 if np.shape(values) == self.space.shape else len(values)

    def or_unlabelled(self, labels: Any, count: int) -> Any:
        return self.checked(labels, count)

    def required(self, given: Any, count: int) -> Any:
        self._values_of(given)
        self.labels.required(given.get("label") if self.num_classes else None, count)
        return self.checked(given if self.num_classes else {**given, "label": None}, count)

    def for_training(self, given: Any, count: int) -> Any:
        if len(self._values_of(given)) != count:
            raise ValueError(
                f"There are {len(given['condition'])} conditions for {count} examples."
            )
        self.labels.for_training(given.get("label"), count)
        return self.checked(given, count)

    def measured(self, data: Any, batches: Iterable[Any]) -> Condition:
        return self.beside(self.labels, self.space.measured(map(self._values_of, batches)))

    def named_after(self, source: Source) -> Condition:
        return self.beside(self.labels.named_after(source), self.space)

    def of_source(self, source: Source) -> Any:
        values = source.condition and source.condition.decode(self.space.shape)
        return {"label": self.labels.of_source(source), "condition": values}

    def of_batch(self, given: Any) -> Any:
        values = ops.cast(self._values_of(given), "float32")
        zeros = ops.zeros(ops.shape(values)[:1], "int32")
        has_labels = self.num_classes and given.get("label") is not None
        labels = (
            self.labels.of_batch(given["label"]) if has_labels else zeros + (self.num_classes or 0)
        )
        present = ops.cast(zeros, "float32") + given.get("present", 1.0)
        return {"label": labels, "condition": values, "present": present}

    def blank(self, given: Any) -> Any:
        label = ops.zeros_like(given["label"]) + (self.num_classes or 0)
        return {**given, "label": label, "present": 0 * given["present"]}

    def with_some_dropped(self, given: Any, key: noise.Key) -> Any:
        """Some examples lose both parts, for guidance, and as many again only their label."""
        draw, blank = noise.uniform(key, streams.DROPPED_LABELS, ()), self.blank(given)
        return {
            **given,
            "label": ops.where(draw < 2 * DROPPED_SHARE, blank["label"], given["label"]),
            "present": ops.where(draw < DROPPED_SHARE, blank["present"], given["present"]),
        }

    def for_network(self, given: Any) -> tuple[Tensor, Tensor]:
        """The labels, and the values in unit scale with a last channel that says they are there."""
        unit = self.space.to_unit(given["condition"])
        present = ops.reshape(given["present"], (-1,) + (1,) * len(self.space.shape))
        values = ops.concatenate([unit, ops.ones_like(unit[..., :1])], axis=-1) * present
        return given["label"] if self.num_classes else None, values

    def network_widths(self) -> tuple[int, int]:
        width = self.space.shape[-1] + 1
        return (width, 0) if len(self.space.shape) > 1 else (0, width)

    def bare(self, labels: Any, count: int) -> Any:
        return {"label": labels, "condition": self.example(count), "present": 0}

    def example(self, count: int) -> np.ndarray:
        """Conditions that lie in the range, and tell nothing of the training data."""
        return self.space.results(np.zeros((count, *self.space.shape), np.float32))

    def export_inputs(self, count: int) -> dict[str, Input]:
        shape = (None, *self.space.shape)
        return {"condition": Input(shape, self.space.dtype, lambda: self.example(count))}


def condition_space(shape: Sequence[int], value_range: ValueRange, data: Values) -> Values:
    shape, grid = tuple(map(int, shape)), data.shape[:-1]
    is_on_grid = len(shape) == len(data.shape) and np.all(np.less_equal(shape[:-1], grid))
    if not (len(shape) == 1 or is_on_grid) or min(shape) < 1 or shape[-1] > MOST_FEATURES:
        raise ValueError(
            f"`condition_shape` must be (features,), or a grid no finer than {grid} with its "
            f"channels last, not {shape}."
        )
    return ConditionValues.within(shape, value_range)


def usual_condition_shape(source: Any, data_shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of `source`'s conditions, where its data is resized to `data_shape`."""
    *grid, features = source.condition.form
    sides = zip(grid, data_shape, source.form, strict=False)
    return (*(max(round(side * new / old), 1) for side, new, old in sides), features)
