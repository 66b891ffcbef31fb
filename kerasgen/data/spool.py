"""Decodes examples once, into a temporary file that is mapped into memory.

Training then never waits for a decoder, and the data may be larger than memory.
"""

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np

from kerasgen import progress
from kerasgen.files import cache_folder

_LARGEST_OWN_SIZE, _USUAL_SIZE = 64, 32


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], what: str) -> Iterator[Any]:
    with ThreadPool() as pool:
        yield from progress.track(pool.imap(function, items, 16), what, len(items))


def decoder(kind: str, examples: Callable[[Any], Iterable[np.ndarray]]) -> Callable[..., Any]:
    """`Source.decode`, from a function that yields each example in a given form."""

    @functools.lru_cache(1)
    def decode(form: Any, count: int | None = None) -> Any:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:  # /tmp may itself be memory.
            sizes = []
            for example in itertools.islice(examples(form), count):
                file.write(example.tobytes())
                sizes.append(example.size)
            file.flush()
            values = np.asarray(np.memmap(file, example.dtype, "r"))
        if kind == "images":
            return values.reshape(-1, *example.shape)
        return np.split(values, np.cumsum(sizes)[:-1])

    return decode


def shuffled(count: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(count)  # The one generator that NumPy has frozen.


def default_size(sizes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """The images' own height and width if all share them and a CPU can manage them."""
    first, *others = set(sizes)
    return first if not others and max(first) <= _LARGEST_OWN_SIZE else (_USUAL_SIZE, _USUAL_SIZE)
