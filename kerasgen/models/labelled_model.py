"""What the generators share: class labels, and generation in batches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import noise, progress
from kerasgen.backend import Tensor, to_numpy
from kerasgen.checks import MOST_ENTRIES, require_finite, require_integer
from kerasgen.models.base import GenerativeModel
from kerasgen.source import Source

_LABEL_STREAM = -1


class LabelledModel(GenerativeModel):
    """The base of the families that can be asked for a class.

    Args:
        num_classes: The number of labels, for a conditional model.
        class_names: Names that may be used in place of label numbers.
    """

    data_kind: str  # "images" or "audio".
    sample_shape: tuple[int, ...]  # Of one result of `sample`.
    is_vocoder = False
    # Generation is compiled for these sizes only.
    batch_sizes: tuple[int, ...] = (1, 4, 16)

    def __init__(
        self, num_classes: int | None, class_names: Sequence[str] | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if class_names is not None and num_classes is None:
            num_classes = len(class_names)
        if num_classes is not None:
            num_classes = require_integer("num_classes", num_classes, 1, MOST_ENTRIES)
        if class_names is not None and len(set(class_names)) != num_classes:
            raise ValueError(f"`class_names` must hold {num_classes} different names.")
        self.num_classes = num_classes
        self.class_names = None if class_names is None else tuple(map(str, class_names))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_classes": self.num_classes,
            "class_names": self.class_names and list(self.class_names),
        }

    def sampling_function(
        self, *args: Any, **settings: Any
    ) -> Callable[[noise.Key, Tensor], Tensor]:
        """All of `sample` as one function from a key and labels to floats, for export."""
        raise NotImplementedError

    @property
    def data_form(self) -> Any:
        """What a `Source` decodes to: the image shape or the sample rate."""
        raise NotImplementedError

    def examples_from(self, source: Source) -> tuple[Any, Any]:
        """A model with classes but no names takes the data's names, and keeps them when saved."""
        if source.kind != self.data_kind:
            raise ValueError(f"A {type(self).__name__} needs {self.data_kind}, not {source.kind}.")
        labels = None
        if self.num_classes:
            names = source.class_names
            if names and not self.class_names and len(names) == self.num_classes:
                self.class_names = names
            labels = source.labels_among(
                self.class_names or [str(i) for i in range(self.num_classes)]
            )
        return source.decode(self.data_form), labels

    # Labels.

    def as_labels(self, labels: Any, count: int) -> np.ndarray | None:
        """`count` label numbers, from one label or `count`, each a number or a name."""
        if labels is None:
            return None
        if not self.num_classes:
            raise ValueError(
                "This model takes no labels. Drop them, or make one with `num_classes`."
            )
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

    def required_labels(self, labels: Any, count: int) -> np.ndarray | None:
        """Like `as_labels`, where a conditional model cannot do without them."""
        if self.num_classes and labels is None:
            raise ValueError(f"This model has {self.num_classes} classes. Pass the data's labels.")
        return self.as_labels(labels, count)

    def training_labels(self, labels: Any, count: int) -> np.ndarray:
        """One label per example. Zeros stand in for none, or Keras would drop sample weights."""
        if labels is not None and np.shape(labels)[:1] != (count,):
            raise ValueError(f"There are {count} examples, but labels of shape {np.shape(labels)}.")
        labels = self.required_labels(labels, count)
        return np.zeros(count, np.int32) if labels is None else labels

    def batch_labels(self, labels: Tensor) -> Tensor:
        """A dataset's labels as int32, `(batch,)`, or `None` if this model takes none."""
        return ops.cast(ops.reshape(labels, (-1,)), "int32") if self.num_classes else None

    def labels_or_none(self, labels: Any, count: int) -> np.ndarray | None:
        """The labels, where `None` gives a conditional model its label for "no label"."""
        if labels is None and self.num_classes:
            return np.full(count, self.num_classes, np.int32)
        return self.as_labels(labels, count)

    # Generation.

    def random_labels(self, key: noise.Key) -> Tensor:
        """The label that each sample gets when none is asked for."""
        return ops.cast(noise.uniform(key, _LABEL_STREAM, ()) * self.num_classes, "int32")

    def labels_or_random(self, key: noise.Key, labels: Tensor) -> Tensor:
        if labels is not None or not self.num_classes:
            return labels
        return self.generation_function("labels", self.random_labels)(key)

    def in_batches(
        self, function: Callable[..., Tensor], count: int, seed: int | None, *arrays: Any
    ) -> np.ndarray:
        """Run `function(key, *rows of the arrays)` over `count` samples, in `batch_sizes`."""
        base_seed, results = noise.resolve_seed(seed), []
        starts = range(0, max(count, 1), self.batch_sizes[-1])
        for start in progress.track(starts, "Working", len(starts)):
            real = min(count - start, self.batch_sizes[-1])
            size = next(size for size in self.batch_sizes if size >= real)
            key = noise.Key(base_seed, np.arange(start, start + size, dtype=np.int32))
            rows = [None if a is None else _padded(a[start : start + real], size) for a in arrays]
            results.append(require_finite(to_numpy(function(key, *rows))[:real]))
        return np.concatenate(results)


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    rows = rows.astype(np.float32) if rows.dtype.kind == "f" else rows
    return np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))
