"""Users' own batches: from `tf.data`, a `DataLoader`, a `PyDataset` or a generator."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import keras

from kerasgen.data.source import from_features

_INFINITE = -1  # As `tf.data` gives a cardinality.


def is_array(x: Any) -> bool:
    return isinstance(x, list | tuple) or hasattr(x, "shape")


def as_tuple(batch: Any, with_condition: bool = False) -> tuple[Any, ...]:
    """`(data,)`, `(data, labels)` or `(data, labels, weights)`, from any form of batch."""
    if isinstance(batch, dict):
        return from_features(batch, with_condition)
    return tuple(batch) if isinstance(batch, list | tuple) else (batch,)


def unpack(batch: Any, with_condition: bool = False) -> tuple[Any, Any, Any]:
    """The data, labels and weights of a batch, with `None` for what it lacks."""
    return keras.utils.unpack_x_y_sample_weight(as_tuple(batch, with_condition))


def unpack_validation(data: Any) -> tuple[Any, Any, Any]:
    """Only a tuple has parts: a list is the examples themselves."""
    return unpack(data if isinstance(data, tuple) else (data,))


def batches_of(dataset: Any) -> Iterator[Any]:
    if not isinstance(dataset, keras.utils.PyDataset):
        return iter(dataset)
    count = dataset.num_batches
    return (dataset[i] for i in (itertools.count() if count is None else range(count)))


def is_endless(dataset: Any) -> bool:
    """Whether `dataset` is known to have no end."""
    if isinstance(dataset, keras.utils.PyDataset):
        return dataset.num_batches is None
    return hasattr(dataset, "cardinality") and bool(dataset.cardinality() == _INFINITE)


def batches_to_measure(dataset: Any, with_condition: bool) -> Iterator[Any]:
    """Every batch, unpacked. Nothing happens until the first is asked for."""
    if isinstance(dataset, Iterator) or is_endless(dataset):
        raise ValueError(
            'A range of "auto" takes a pass over all the data, which a generator or an endless '
            "dataset cannot give. Make the model with `value_range=(low, high)`, and any "
            "`condition_range` likewise."
        )
    yield from (unpack(batch, with_condition) for batch in batches_of(dataset))


def peeked(dataset: Any, with_condition: bool) -> tuple[Any, Any]:
    """The first batch, and the whole `dataset` with batches that Keras takes on every backend.

    Keras needs tuples from a generator, and JAX and PyTorch cannot take a dict's text.
    """
    if (first := next(batches_of(dataset), None)) is None:
        raise ValueError("The dataset is empty. Pass at least one batch.")
    convert = functools.partial(as_tuple, with_condition=with_condition)
    if isinstance(dataset, Iterator):
        return first, (convert(batch) for batch in itertools.chain([first], dataset))
    if not isinstance(first, dict):
        return first, dataset
    if isinstance(dataset, keras.utils.PyDataset):
        return first, _Tuples(dataset, convert)
    if hasattr(dataset, "collate_fn"):
        loader = copy.copy(dataset)
        loader.collate_fn = functools.partial(_collated, convert, dataset.collate_fn)
        return first, loader
    return first, dataset.map(lambda batch: convert(batch))


def _collated(convert: Any, collate: Any, examples: Any) -> tuple[Any, ...]:
    """No closure, since a `DataLoader` may pickle it for its workers."""
    return convert(collate(examples))


class _Tuples(keras.utils.PyDataset):
    def __init__(self, dataset: keras.utils.PyDataset, convert: Any) -> None:
        super().__init__(dataset.workers, dataset.use_multiprocessing, dataset.max_queue_size)
        self.dataset, self.convert = dataset, convert
        self.on_epoch_begin, self.on_epoch_end = dataset.on_epoch_begin, dataset.on_epoch_end

    @property
    def num_batches(self) -> int | None:
        return self.dataset.num_batches

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self.convert(self.dataset[index])
