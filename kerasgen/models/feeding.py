"""Turns the data that users give `fit` and `evaluate` into checked arguments for Keras."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kerasgen.backend import to_numpy
from kerasgen.backend.fitting import as_fit_input
from kerasgen.data import datasets
from kerasgen.data.batches import Batching, StepBatches
from kerasgen.data.datasets import is_array
from kerasgen.data.source import Source

if TYPE_CHECKING:
    from kerasgen.models.base import GenerativeModel


class Data(NamedTuple):
    x: Any
    y: Any = None
    sample_weight: Any = None

    def rows(self, part: slice) -> "Data":
        def cut(array: Any) -> Any:
            if isinstance(array, dict):
                return {name: cut(values) for name, values in array.items()}
            return None if array is None else array[part]

        return Data(*map(cut, self))

    def split(self, share: float) -> tuple["Data", "Data"]:
        """Hold out the last `share` of the examples."""
        if not is_array(self.x):
            raise ValueError("A dataset cannot be split. Pass `validation_data` instead.")
        if not 0 < (cut := int(len(self.x) * (1 - share))) < len(self.x):
            raise ValueError(f"`validation_split={share}` leaves one side of the data empty.")
        return self.rows(slice(cut)), self.rows(slice(cut, None))


def all_data(model: "GenerativeModel", x: Any, y: Any) -> Iterable[Any]:
    """Arrays or a dataset as `(x, y)` batches, to measure."""
    with_condition = model.training_condition.has_arrays
    return [(x, y)] if is_array(x) else datasets.batches_to_measure(x, with_condition)


def for_fit(
    model: "GenerativeModel", data: Data, validation: Any, augment: Any, options: dict[str, Any]
) -> dict[str, Any]:
    shuffles = is_array(data.x) and options.get("shuffle", True)
    if augment is not None and not shuffles:
        raise ValueError("`augment` needs shuffled arrays. In a dataset, map it yourself.")
    if augment is not None and model.training_condition.has_arrays:
        raise ValueError(
            "`augment` would change the data but not its condition. Vary both yourself."
        )
    if validation is not None:
        held_out = Data(*datasets.unpack_validation(validation))
        given = for_keras(model, held_out, {"batch_size": options["batch_size"]})
        options = {"validation_batch_size": given.get("batch_size"), **options}
        options["validation_data"] = tuple(given.get(name) for name in Data._fields)
    stream = {"first_step": model.step_count, "shuffles": shuffles, "augment": augment}
    return for_keras(model, data, options, **stream)


def for_keras(
    model: "GenerativeModel", data: Data, options: dict[str, Any], **stream: Any
) -> dict[str, Any]:
    """`options` with the checked `data`. `stream` holds the fields of `Batching` for training."""
    if isinstance(data.x, Source):
        data = Data(*model.examples_from(data.x), data.sample_weight)
    if not is_array(data.x):
        condition = model.training_condition
        first, dataset = datasets.peeked(data.x, condition.has_arrays)
        x, y, _ = datasets.unpack(first, condition.has_arrays)
        model.space.check_batch(x, y)
        if condition.num_classes or condition.has_arrays:
            condition.required(y, len(x))
        return {**options, **data._replace(x=dataset)._asdict()}
    rest = dict(options)
    sizes = (rest.pop("batch_size") or model.default_batch_size, rest.pop("steps_per_epoch", None))
    batches = batches_of(model, data, Batching(*sizes, model.seed, **stream))
    if not isinstance(batches, StepBatches):
        return {**options, **Data(*batches)._asdict()}
    if stream:
        rest.update(shuffle=False, callbacks=[*(rest.get("callbacks") or ()), batches.follower()])
    return {**rest, "x": as_fit_input(batches)}


def batches_of(model: "GenerativeModel", data: Data, batching: Batching) -> Any:
    """Check arrays whole, and have the model's space cut them up."""
    x, y, weights = data
    if not len(x):
        raise ValueError("The data is empty. Pass at least one example.")
    if weights is not None:
        weights = to_numpy(weights).astype(np.float32)
        if weights.shape != (len(x),):
            raise ValueError(
                f"`sample_weight` has shape {weights.shape}. Expected one weight per example: "
                f"({len(x)},)."
            )
    with model.strategy_scope():
        return model.space.batches(x, y, weights, model.training_condition, batching)
