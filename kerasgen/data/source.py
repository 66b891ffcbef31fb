"""Data that is decoded when a model asks for it, in the size or at the rate that the model has."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasgen.backend import to_numpy

_DATA_KEYS, _LABEL_KEYS = ("image", "signal", "audio", "speech"), ("label",)


class Classes(NamedTuple):
    labels: np.ndarray
    names: tuple[str, ...]


@dataclasses.dataclass
class Source:
    """What the functions of `kerasgen.data` return, and what `fit`, `train` and `evaluate` take.

    Examples come in one fixed, shuffled order, so any stretch of them is a fair sample.

    Attributes:
        kind: "images", "signals" or "audio".
        form: The data's own `(height, width, channels)` or sample rate, as a default for a model.
        decode: From a form to the examples, or the first `count`: an array of images, or a
            list of clips.
        classes: Gives the labels and their names, if there are any.
        fingerprint: A quick hash that differs between most data, and survives a move.
        digest: Gives a hash of everything in the data, which takes reading it.
        split: The part that was taken, such as "test", if the data has parts.
        condition: What each example is given, in the same order, if anything.
        suggest: From the side that a model usually has to the form that suits these pictures,
            where they have no one form of their own.
    """

    kind: str
    form: Any
    decode: Callable[..., Any]
    classes: Callable[[], Classes | None]
    fingerprint: str
    digest: Callable[[], str] = str
    split: str | None = None
    condition: "Source | None" = None
    suggest: Callable[[int], Any] | None = None

    def form_within(self, side: int) -> Any:
        return self.suggest(side) if self.suggest else self.form

    @property
    def class_names(self) -> tuple[str, ...] | None:
        classes = self.classes()
        return classes and classes.names

    def arrays(self) -> tuple[Any, np.ndarray | None]:
        """The examples in the data's own form, and their labels."""
        classes = self.classes()
        return self.decode(self.form), classes and classes.labels

    def first(self, count: int) -> "Source":
        """At most `count` examples. The others are never decoded."""

        def classes() -> Classes | None:
            found = self.classes()
            return found and found._replace(labels=found.labels[:count])

        decode = functools.partial(self.decode, count=count)
        fingerprint = f"{self.fingerprint} {count}"
        parts: Any = {"decode": decode, "classes": classes, "fingerprint": fingerprint}
        return dataclasses.replace(
            self, **parts, condition=self.condition and self.condition.first(count)
        )

    def labels_among(self, names: Sequence[str]) -> np.ndarray | None:
        """The labels, numbered as in a model that has these class `names`."""
        classes = self.classes()
        if classes is None:
            return None
        numbered = classes.names == tuple(map(str, range(len(classes.names))))
        if numbered and not set(classes.names) & set(names):
            return classes.labels  # Plain numbers stand for themselves.
        if unknown := [name for name in classes.names if name not in names]:
            raise ValueError(
                f"The data has the classes {unknown}, but the model has only {list(names)}. "
                "Make or load the model with `class_names=data.class_names`."
            )
        return np.array([list(names).index(name) for name in classes.names])[classes.labels]


def from_features(example: dict[str, Any], with_condition: bool = False) -> tuple[Any, ...]:
    """`(data,)` or `(data, label)`, from a dict with the keys that TensorFlow Datasets uses."""
    data, labels = (
        [example[k] for k in keys if k in example] for keys in (_DATA_KEYS, _LABEL_KEYS)
    )
    if len(data) != 1:
        raise ValueError(
            f"The dataset gives dicts with the keys {list(example)}. Expected one of "
            f"{list(_DATA_KEYS)}, and maybe 'label'. Map them to the data, or to (data, labels)."
        )
    if not with_condition:
        return (*data, *labels)
    if "condition" not in example:
        raise ValueError(
            f"The dataset gives dicts with the keys {list(example)}, but this model needs a "
            "'condition' too. Rename the key that holds it."
        )
    return data[0], {name: example[name] for name in ("label", "condition") if name in example}


def classes_of(labels: Any, names: Sequence[str] | None = None) -> Classes | None:
    """Classes from one number or name per example. Numbers are named by `names`, or themselves."""
    if labels is None:
        return None
    values = to_numpy(labels).reshape(len(labels), -1)
    if values.shape[1] == 1 and values.dtype.kind in "US":
        given = values.astype(str).ravel().tolist()
        # Numbers go by size: 9, then 10.
        found = sorted(set(given), key=lambda name: (name.isdecimal() * len(name), name))
        number_of = {name: number for number, name in enumerate(found)}
        return Classes(np.array([number_of[name] for name in given], np.int32), tuple(found))
    if values.shape[1] != 1 or np.any(values % 1) or not 0 <= values.min() <= values.max() < 1e5:
        raise ValueError("Labels must be one class number, from 0, or one name for each example.")
    numbers = values.ravel().astype(np.int32)
    return Classes(numbers, tuple(names or map(str, range(numbers.max() + 1))))
