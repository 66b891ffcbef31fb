"""Checks that every family words in the same way.

The command runs this file by itself, to answer without a backend. So it imports nothing of ours.
"""

import difflib
import importlib.util
import math
import numbers
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

# The stated limits. Past them, time or memory would run out long after the mistake was made.
MOST_SAMPLES, MOST_VALUES = 1_000_000, 2**31  # Of one call that generates.
LONGEST_SIDE, MOST_CHANNELS = 4096, 512
MOST_LAYERS, MOST_FEATURES = 256, 4096
MOST_ENTRIES = 2**18  # Of a table: classes, codes, levels or diffusion steps.


def require_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"`{name}` is {value!r}. Expected one of {', '.join(map(repr, choices))}.")
    return value


def require_among(names: Iterable[str], known: Collection[str], family: str) -> None:
    """Refuse a name that is no argument of `family`, and list those that are."""
    for name in set(names).difference(known):
        near = "".join(f" Did you mean {x}?" for x in difflib.get_close_matches(name, known, 1))
        raise ValueError(
            f"`{name}` does not fit a {family}.{near} It takes: {', '.join(sorted(known))}."
        )


def require_integer(name: str, value: Any, least: int, most: int | None = None) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= (most or math.inf):
        allowed = f"from {least} to {most}" if most else f"of {least} or more"
        raise ValueError(f"`{name}` is {value!r}. Expected an integer {allowed}.")
    return int(value)


def require_image_shape(shape: Sequence[int]) -> tuple[int, ...]:
    limits = (LONGEST_SIDE, LONGEST_SIDE, MOST_CHANNELS)
    if len(shape) != 3 or not all(0 < n <= most for n, most in zip(shape, limits, strict=True)):
        raise ValueError(
            f"`image_shape` must be (height, width, channels), such as (28, 28, 1), and at most "
            f"{limits}, not {tuple(shape)}."
        )
    return tuple(int(size) for size in shape)


def require_count(count: Any, shape: Sequence[int]) -> int:
    """A number of samples of `shape` that one call can return."""
    most = min(MOST_SAMPLES, max(MOST_VALUES // math.prod(shape), 1))
    if require_integer("count", count, 0) > most:
        raise ValueError(
            f"`count` is {count:,}, but one call makes at most {most:,} samples of this size. "
            "Make several calls, each with its own seed."
        )
    return int(count)


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if not importlib.util.find_spec(module):
            raise ModuleNotFoundError(
                f'This needs {module}. In a clone of kerasgen, run `pip install ".[{extra}]"`'
            )


def require_number(
    name: str, value: Any, least: float = -math.inf, most: float = math.inf
) -> float:
    if (
        not isinstance(value, numbers.Real)
        or not math.isfinite(value)
        or not least <= float(value) <= most
    ):
        allowed = f", {least} or more" if math.isfinite(least) else ""
        allowed = f" from {least} to {most}" if math.isfinite(most) else allowed
        raise ValueError(f"`{name}` is {value!r}. Expected a finite number{allowed}.")
    return float(value)


def require_finite(values: np.ndarray) -> np.ndarray:
    """Pass generated `values` through, unless they would make a black picture or a silent file."""
    if not np.isfinite(values).all():
        raise FloatingPointError(
            "Generation gave NaN or infinite values, so the weights have probably diverged. "
            "Go back to an earlier checkpoint, and train with a lower learning rate or in float32."
        )
    return values
