"""Runs compiled functions side by side, where one call is too small to keep a CPU's cores busy."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kerasgen.backend import NAME

_AHEAD = 2


def map_ahead(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, with the next results being made while the caller uses this one."""
    if NAME == "torch":  # It runs eagerly, so threads would only queue for the interpreter.
        yield from map(function, items)
        return
    with ThreadPoolExecutor(_AHEAD) as pool:
        started: collections.deque[Future] = collections.deque()
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > _AHEAD:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
