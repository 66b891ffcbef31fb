"""Repeats a function's PyTorch calls without the Python around them.

Keras checks and converts the arguments of every operation, which on small tensors takes longer
than the operation. PyTorch's own tracers would remove that too, but they take seconds.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import keras
import numpy as np
import optree
import torch
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_PLAIN_CALLS = 2  # Recording costs a few calls' time, so a short job goes without.
_MOST_OPERATIONS, _MOST_SHAPES, _SPARE_MISSES = 5000, 16, 2
# What these return follows from shapes and types alone. `__get__` reads a property.
_DESCRIPTIONS = {"__get__", "__len__", "size", "dim", "numel", "element_size", "is_floating_point"}
_CONSTANTS = (
    *(int, float, str, type(None), type(...), np.ndarray, np.generic),
    *(torch.dtype, torch.device, torch.memory_format),
)


class _Unrepeatable(BaseException):
    """No recording can stand for this call. Keras would catch and reword an `Exception`."""


class _Slot(int):
    """Stands for a tensor, by its number in the recording."""


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, Any]  # By position and by name.
    outcome: Any  # What Python could tell of the result, and so may have acted on.
    results: list[_Slot]
    spent: list[_Slot]  # No later call reads these.


@dataclasses.dataclass
class _Recording:
    calls: list[_Call]
    outputs: list[Any]
    structure: optree.PyTreeSpec

    def __call__(self, inputs: list[torch.Tensor]) -> Any:
        tensors = dict(enumerate(inputs))

        def filled(value: Any) -> Any:
            return tensors[value] if type(value) is _Slot else _unshared(value)

        for function, arguments, outcome, results, spent in self.calls:
            args, kwargs = map_aggregate(arguments, filled)
            result = function(*args, **kwargs)
            if _outcome(result) != outcome:
                raise _Unrepeatable
            tensors.update(zip(results, _tensors_in(result), strict=True))
            for slot in spent:
                del tensors[slot]
        return self.structure.unflatten(map(filled, self.outputs))


class _Recorder(TorchFunctionMode):
    """Watches a call. It gives up on a tensor that it did not see made, and on NumPy's work."""

    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.slots, self.count = WeakIdKeyDictionary(), 0
        self.calls: list[_Call] = []
        self.last_reader: dict[_Slot, _Call] = {}
        self._numbered(inputs)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name, made = function.__name__, _tensors_in(result)
        is_idle = result is args[0] if name == "to" else name in _DESCRIPTIONS and not made
        if isinstance(result, np.ndarray) or len(self.calls) > _MOST_OPERATIONS:
            raise _Unrepeatable
        if not is_idle:
            read: list[_Slot] = []
            arguments = map_aggregate((args, kwargs or {}), functools.partial(self._slot_of, read))
            call = _Call(function, arguments, _outcome(result), self._numbered(made), [])
            self.calls.append(call)
            self.last_reader |= dict.fromkeys(read + call.results, call)
        return result

    def recording(self, result: Any) -> _Recording:
        leaves, structure = optree.tree_flatten(result)
        returned: list[_Slot] = []
        outputs = [self._slot_of(returned, leaf) for leaf in leaves]
        for slot in self.last_reader.keys() - returned:
            self.last_reader[slot].spent.append(slot)
        return _Recording(self.calls, outputs, structure)

    def _numbered(self, tensors: list[torch.Tensor]) -> list[_Slot]:
        slots = [_Slot(self.count + i) for i in range(len(tensors))]
        self.slots.update(zip(tensors, slots, strict=True))
        self.count += len(slots)
        return slots

    def _slot_of(self, read: list[_Slot], value: Any) -> Any:
        if isinstance(value, _CONSTANTS):
            return _unshared(value)
        # A variable stands for its average only during this call.
        tensor = value.value if isinstance(value, keras.Variable) else value
        if not torch.is_tensor(tensor) or tensor not in self.slots:
            raise _Unrepeatable
        read.append(self.slots[tensor])
        return read[-1]


class _Replayer:
    """For one set of shapes: runs `function` plainly at first, then records it and replays."""

    def __init__(self, function: Callable[..., Any], structure: optree.PyTreeSpec) -> None:
        self.function, self.structure = function, structure
        self.recording: _Recording | None = None
        self.calls = self.misses = 0

    def __call__(self, inputs: list[torch.Tensor]) -> Any:
        self.calls += 1
        try:
            if self.calls == _PLAIN_CALLS + 1:
                return self._recorded(inputs)
            if self.recording and self.misses <= _SPARE_MISSES + self.calls // 4:
                return self.recording(inputs)
        except _Unrepeatable:
            self.misses += 1
        return self.function(*self.structure.unflatten(inputs))

    def _recorded(self, inputs: list[torch.Tensor]) -> Any:
        with _Recorder(inputs) as recorder:
            result = self.function(*self.structure.unflatten(inputs))
        self.recording = recorder.recording(result)
        return result


def replaying(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of nested tensors, which must depend on nothing else and leave them unchanged."""

    @functools.lru_cache(_MOST_SHAPES)
    def replayer(structure: optree.PyTreeSpec, _: tuple) -> _Replayer:
        return _Replayer(function, structure)

    def run(*args: Any) -> Any:
        inputs, structure = optree.tree_flatten(cast(Any, args))
        # New objects, so that a tensor that is given twice gets two slots. Every call gets them,
        # since whether a tensor asks for gradients decides between kernels that round differently.
        inputs = [x.detach() for x in inputs]
        return replayer(structure, tuple((x.shape, x.dtype, x.device) for x in inputs))(inputs)

    return run


def _unshared(constant: Any) -> Any:
    """A tensor that is made from an array shares its memory, and may then be changed in place."""
    return constant.copy(order="K") if isinstance(constant, np.ndarray) else constant


def _tensors_in(result: Any) -> list[torch.Tensor]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [part for part in parts if isinstance(part, torch.Tensor)]


def _outcome(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return result.shape, result.dtype
    return list(map(_outcome, result)) if isinstance(result, tuple | list) else result
