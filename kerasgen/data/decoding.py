"""Decodes examples once, into a temporary file that is mapped into memory.

Training then never waits for a decoder, and the data may be larger than memory.
"""

import functools
import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np

from kerasgen import progress
from kerasgen.files import cache_folder, explained_cache_errors

SMALL_SIDE, _LARGEST_OWN_SIZE = 32, 64


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], what: str) -> Iterator[Any]:
    with ThreadPool() as pool:
        yield from progress.track(pool.imap(function, items, 16), what, len(items))


def decoder(kind: str, examples: Callable[[Any], Iterable[np.ndarray]]) -> Callable[..., Any]:
    """`Source.decode`, from a function that yields each example in a given form."""

    @functools.lru_cache(1)
    def decode_once(form: Any, count: int | None) -> Any:
        is_ragged = kind in ("audio", "signals") or None in form
        return on_disk(itertools.islice(examples(form), count), is_ragged)

    return lambda form, count=None: decode_once(form, count)


def on_disk(examples: Iterable[np.ndarray], is_ragged: bool = False) -> Any:
    """The `examples` as one array or, if their lengths differ, as a list."""
    with explained_cache_errors():
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:  # /tmp may itself be memory.
            shapes = []
            for example in examples:
                file.write(example.tobytes())
                shapes.append(example.shape)
            file.flush()
            values = np.asarray(np.memmap(file, example.dtype, "r"))
    if is_ragged:
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        return [
            x.reshape(shape) for x, shape in zip(np.split(values, ends[:-1]), shapes, strict=True)
        ]
    return values.reshape(-1, *example.shape)


def shuffled(count: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(count)  # The one generator that NumPy has frozen.


def default_size(sizes: Sequence[tuple[int, ...]], side: int = SMALL_SIDE) -> tuple[int, ...]:
    """The images' own height and width, if all share them and they are small enough.

    Otherwise it is a square of `side`, or a smaller one where most would have to be enlarged.
    """
    if len(set(sizes)) == 1 and max(sizes[0]) <= max(side, _LARGEST_OWN_SIZE):
        return sizes[0]
    typical = statistics.median_low(map(min, sizes))
    return (min(max(typical - typical % 16, SMALL_SIDE), side),) * 2
