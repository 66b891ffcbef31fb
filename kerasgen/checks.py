"""Checks that every family words in the same way."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(
            f"`{name}` is {value!r}. Expected one of: {', '.join(map(repr, choices))}."
        )


def require_integer(name: str, value: Any, least: int, most: int | None = None) -> int:
    if (
        not isinstance(value, numbers.Integral)
        or int(value) < least
        or (most and int(value) > most)
    ):
        allowed = f"from {least} to {most}" if most else f"of {least} or more"
        raise ValueError(f"`{name}` is {value!r}. Expected an integer {allowed}.")
    return int(value)


def require_number(name: str, value: Any, least: float = -math.inf) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or float(value) < least:
        allowed = f", {least} or more" if math.isfinite(least) else ""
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
