"""What a model is told about each example: nothing, or its class."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from keras import ops

from kerasgen import noise, streams
from kerasgen.backend import Tensor, to_numpy
from kerasgen.checks import MOST_ENTRIES, require_integer
from kerasgen.data.source import Source

CLASS_ARGUMENTS = {"num_classes", "class_names", "unconditional"}
DROPPED_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Condition:
    """No condition. Subclasses give arrays or tensors where this gives `None`."""

    num_classes: int | None = None
    class_names: tuple[str, ...] | None = None

    has_arrays: ClassVar[bool] = False

    def joined(self, labels: Any, condition: Any) -> Any:
        """Users' `labels` and `condition` as one value, which the other methods take."""
        if condition is not None:
            raise ValueError("This model takes no `condition`. Make one with `condition_shape`.")
        return labels

    def checked(self, labels: Any, count: int) -> np.ndarray | None:
        """`count` label numbers, from one label or `count`, each a number or a name."""
        if labels is not None:
            raise ValueError("This model takes no labels. Drop them, or give it `num_classes`.")
        return None

    def required(self, labels: Any, count: int) -> np.ndarray | None:
        """Like `checked`, where a conditional model cannot do without labels."""
        if self.num_classes and labels is None:
            raise ValueError(f"This model has {self.num_classes} classes. Pass the data's labels.")
        return self.checked(labels, count)

    def or_unlabelled(self, labels: Any, count: int) -> np.ndarray | None:
        """Like `checked`, where `None` becomes the label after the last, which means "no label"."""
        if self.num_classes and labels is None:
            return np.full(count, self.num_classes, np.int32)
        return self.checked(labels, count)

    def for_training(self, labels: Any, count: int) -> np.ndarray:
        """One label per example. Zeros stand in for none, or Keras would drop sample weights."""
        if labels is not None and np.shape(labels)[:1] != (count,):
            raise ValueError(f"There are {count} examples, but labels of shape {np.shape(labels)}.")
        labels = self.required(labels, count)
        return np.zeros(count, np.int32) if labels is None else labels

    def named_after(self, source: Source) -> "Condition":
        """This condition, with the names of the data's classes if it has none of its own."""
        return self

    def count_in(self, labels: Any) -> int:
        """How many samples to make if the user gives no count."""
        return 1

    @property
    def in_training(self) -> "Condition":
        """What `fit` takes beside the data."""
        return self

    def bare(self, labels: Any, count: int) -> Any:
        """What to sample with, where there are only `labels`."""
        return labels

    def network_widths(self) -> tuple[int, int]:
        """The channels that it adds on the data's grid, and the width of the vector it adds."""
        return 0, 0

    def measured(self, data: Any, batches: Iterable[Any]) -> "Condition":
        """The condition to train with, beside the `data` space. `batches` are read if need be."""
        return self

    def export_inputs(self, count: int) -> dict[str, Any]:
        """What an export takes beside any labels."""
        return {}

    def blank(self, labels: Tensor) -> Tensor:
        """What tells the network nothing, for guidance."""
        return ops.zeros_like(labels) + self.num_classes

    def for_network(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The labels and the other values, each of which may be `None`."""
        return labels, None

    def of_source(self, source: Source) -> np.ndarray | None:
        return None

    def of_batch(self, labels: Tensor) -> Tensor:
        """A dataset's labels as int32, `(batch,)`."""
        return None

    def with_some_dropped(self, labels: Tensor, key: noise.Key) -> Tensor:
        return None


class IgnoredLabels(Condition):
    """For a stage of training that is given labels, but does not use them."""

    def checked(self, labels: Any, count: int) -> None:
        return None


class Labels(Condition):
    num_classes: int

    def checked(self, labels: Any, count: int) -> np.ndarray | None:
        if labels is None:
            return None
        values, names = to_numpy(labels), self.class_names or ()
        if values.shape not in ((), (1,), (count,), (count, 1)):
            raise ValueError(
                f"The labels have shape {values.shape}. Expected one label or {count}, as class "
                "numbers and not one-hot."
            )
        known: dict[int | str, int] = {label: label for label in range(self.num_classes)}
        known.update((name, label) for label, name in enumerate(names))
        try:
            numbered = [known[label] for label in values.ravel().tolist()]
        except KeyError as error:
            raise ValueError(
                f"Unknown label {error}. Expected a number from 0 to {self.num_classes - 1}"
                + (f", or one of: {', '.join(names)}." if names else ".")
            ) from None
        return np.broadcast_to(np.array(numbered, np.int32), (count,)).copy()

    def named_after(self, source: Source) -> Condition:
        names = source.class_names or ()
        takes_names = not self.class_names and len(names) == self.num_classes
        return Labels(len(names), names) if takes_names else self

    def of_source(self, source: Source) -> np.ndarray | None:
        names = self.named_after(source).class_names
        return source.labels_among(names or [str(i) for i in range(self.num_classes)])

    def of_batch(self, labels: Tensor) -> Tensor:
        return ops.cast(ops.reshape(labels, (-1,)), "int32")

    def with_some_dropped(self, labels: Tensor, key: noise.Key) -> Tensor:
        is_dropped = noise.uniform(key, streams.DROPPED_LABELS, ()) < DROPPED_SHARE
        return ops.where(is_dropped, self.num_classes, labels)

    def drawn(self, key: noise.Key) -> Tensor:
        """The label that each sample gets when none is asked for."""
        return ops.cast(noise.uniform(key, streams.RANDOM_LABELS, ()) * self.num_classes, "int32")


def condition_for(num_classes: int | None, class_names: Sequence[str] | None) -> Condition:
    if num_classes is None and class_names is None:
        return Condition()
    count = len(class_names or ()) if num_classes is None else num_classes
    count = require_integer("num_classes", count, 1, MOST_ENTRIES)
    if class_names is not None and len(set(class_names)) != count:
        raise ValueError(f"`class_names` must hold {count} different names.")
    return Labels(count, None if class_names is None else tuple(map(str, class_names)))


def classes_of_data(source: Source, config: dict[str, Any]) -> dict[str, Any]:
    """The argument that gives a model the data's classes, unless `config` settles them."""
    return {} if CLASS_ARGUMENTS & set(config) else {"class_names": source.class_names}
