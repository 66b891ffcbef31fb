"""How a family describes what it exports. Nothing here needs TensorFlow until a graph is traced."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from kerasgen.backend import Tensor

if TYPE_CHECKING:
    from kerasgen.models.base import GenerativeModel
    from kerasgen.models.spaces.base import Space

MAIN = "serving_default"
SAVED_MODEL, ONNX, LITERT = FORMATS = ("tf_saved_model", "onnx", "litert")
Call = Callable[..., Mapping[str, Any]]  # Runs an endpoint of a written file, on inputs by name.


def within_30_decibels(made: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.sum(np.square(made - expected)) <= np.sum(np.square(expected)) / 1000)


def mostly_equal(made: np.ndarray, expected: np.ndarray) -> bool:
    """For indices, where rounding may tip a near tie."""
    return bool(np.mean(made == expected) >= 0.8)


class Input(NamedTuple):
    shape: tuple[int | None, ...]
    dtype: str
    trial: Callable[[], Any]  # Gives the value on which the export is checked.
    below: int | None = None  # For indices: the export refuses any that are not below this.

    def for_one(self) -> "Input":
        if self.shape[:1] != (None,):
            return self
        return self._replace(shape=(1, *self.shape[1:]), trial=lambda: self.trial()[:1])


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One function of an export. `graph` and `live` both take the `inputs`, in order."""

    inputs: dict[str, Input]
    output: str
    graph: Callable[..., Tensor]
    live: Callable[..., np.ndarray]  # The public method that it must agree with.
    agree: Callable[[np.ndarray, np.ndarray], bool] = within_30_decibels
    formats: Collection[str] = FORMATS

    def outputs(self, *tensors: Tensor) -> dict[str, Tensor]:
        return {self.output: self.graph(*tensors)}

    def result(self, call: Call, trial: dict[str, np.ndarray]) -> np.ndarray:
        """What a written file gives in place of `live`."""
        return np.asarray(call(**trial)[self.output])

    def only_in(self, *formats: str) -> Self:
        return dataclasses.replace(self, formats=formats)

    def for_one(self) -> Self:
        """The form for one example, which has fixed shapes and no `count`."""
        inputs = {name: x.for_one() for name, x in self.inputs.items() if name != "count"}
        count = [1] * ("count" in self.inputs)
        graph, live = (partial(function, *count) for function in (self.graph, self.live))
        return dataclasses.replace(self, inputs=inputs, graph=graph, live=live)


def in_format(model: "GenerativeModel", format: str, settings: Any) -> dict[str, Endpoint]:
    """LiteRT's fast kernels need fixed shapes, so there each call makes one example."""
    found = {name: x for name, x in model.endpoints(settings).items() if format in x.formats}
    return {name: x.for_one() for name, x in found.items()} if format == LITERT else found


SEED = Input((), "int32", lambda: 0)


def image_input(space: "Space", trial: Callable[[], Any]) -> Input:
    return Input((None, *space.shape), space.dtype, trial)


def label_input(model: "GenerativeModel", count: int) -> dict[str, Input]:
    classes = model.num_classes
    labels = Input((None,), "int32", lambda: np.arange(count) % classes, classes)
    return {"labels": labels} if classes else {}


def of_results(
    space: "Space", inputs: dict[str, Input], graph: Callable[..., Tensor], live: Callable[..., Any]
) -> Endpoint:
    """An endpoint whose `graph` gives images or audio in unit scale."""

    def finished(*tensors: Tensor) -> Tensor:
        from kerasgen.export import graphs

        return graphs.finished(space, graph(*tensors))

    return Endpoint(inputs, space.kind, finished, live, space.agree)


def sampling(model: "GenerativeModel", settings: dict[str, Any], trials: int = 1) -> Endpoint:
    """`sample`, for any count."""

    given = label_input(model, trials) | model.condition.export_inputs(trials)

    def graph(count: Tensor, seed: Tensor, *tensors: Tensor) -> Tensor:
        from kerasgen.export import graphs

        by_name = dict(zip(given, tensors, strict=True))
        return graphs.samples(
            model, lambda: model.sampling_function(**settings), count, seed, by_name
        )

    def live(count: Any, seed: Any, *arrays: Any) -> np.ndarray:
        by_name = dict(zip(given, arrays, strict=True))
        return model.sample(int(count), seed=int(seed), **by_name, **settings)

    inputs = {"count": Input((), "int32", lambda: trials), "seed": SEED}
    return of_results(model.space, inputs | given, graph, live)


def autoregressive_sampling(model: "GenerativeModel", settings: dict[str, Any]) -> Endpoint:
    """One tipped draw changes the rest of an image, so the check takes 16. Others lack the loop."""
    return sampling(model, settings, trials=16).only_in(SAVED_MODEL)
