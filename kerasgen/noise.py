"""Seeded noise that is the same on every backend, in every batch and after export.

Each value is a Threefry hash of (seed, stream, sample, position), so there is no state to carry,
and any stretch of any sample can be drawn on its own.
"""

import math
import numbers
import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.kernels import top_bits

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_ODD_STRIDE = 0x61C88647


class Key(NamedTuple):
    """Names the noise of a batch: an int32 `seed`, and the int32 `samples` numbers, `(batch,)`."""

    seed: Tensor
    samples: Tensor


def resolve_seed(seed: int | None) -> np.int32:
    """The user's seed as 32 bits; a fresh one for `None`."""
    if seed is None:
        seed = secrets.randbits(32)
    if not isinstance(seed, numbers.Integral) or not -(2**31) <= seed < 2**32:
        raise ValueError(f"`seed` must be None or an integer that fits in 32 bits, not {seed!r}.")
    return np.int64(seed).astype(np.int32)


def first_key(seed: int | None) -> Key:
    """The noise of the first sample of `seed`."""
    return Key(resolve_seed(seed), np.zeros(1, np.int32))


def threefry(key: Sequence[Tensor], counter: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), on two int32 words that broadcast."""
    first, second = (ops.convert_to_tensor(word, "int32") for word in key)
    schedule = ops.stack([first, second, ops.bitwise_xor(ops.bitwise_xor(first, second), _PARITY)])
    left, right = ops.add(counter[0], first), ops.add(counter[1], second)
    shifts = ops.convert_to_tensor([[(32 - n, 2**n) for n in row] for row in _ROTATIONS], "int32")

    def four_rounds(group: Tensor, words: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        left, right = words
        for down, span in (ops.unstack(row, 2) for row in ops.unstack(shifts[group % 2], 4)):
            left = left + right
            right = (right * span + top_bits(right, down, span)) ^ left  # A rotation.
        return left + schedule[(group + 1) % 3], right + schedule[(group + 2) % 3] + group + 1

    # A loop, because XLA can fuse twenty unrolled rounds into code that takes exponential time.
    return ops.fori_loop(0, 5, four_rounds, (left + 0 * right, right + 0 * left))


def key_for_step(
    seed: int, step: int | Tensor, batch_size: int | Tensor, first: int | Tensor = 0
) -> Key:
    """The noise of a training step's examples from `first`. No two steps share a seed."""
    step = ops.convert_to_tensor(step, "int32")
    return Key(seed + _ODD_STRIDE * step, first + ops.arange(batch_size, dtype="int32"))


def uniform(key: Key, stream: int | Tensor, shape: Sequence[int]) -> Tensor:
    """Values in (0, 1), `(batch, *shape)`. Each `stream` number is independent of the others."""
    bits, _ = _random_words(key, stream, ops.arange(math.prod(shape), dtype="int32"))
    return ops.reshape(_to_unit_interval(bits), (-1, *shape))


def normal(
    key: Key, stream: int | Tensor, shape: Sequence[int], first_row: int | Tensor = 0
) -> Tensor:
    """Unit Gaussians, `(batch, *shape)`: `shape[0]` rows of an endless array, from `first_row`."""
    rows, row_size = shape[0], math.prod(shape[1:])
    pairs = (row_size + 1) // 2
    positions = ops.arange(rows * pairs, dtype="int32") + first_row * pairs
    first, second = (
        ops.reshape(_to_unit_interval(bits), (-1, rows, pairs))
        for bits in _random_words(key, stream, positions)
    )
    radius, angle = ops.sqrt(-2 * ops.log(first)), 2 * math.pi * second  # Box-Muller.
    values = ops.concatenate([radius * ops.cos(angle), radius * ops.sin(angle)], axis=-1)
    return ops.reshape(values[..., :row_size], (-1, *shape))


def spread_uniform(key: Key, stream: int) -> Tensor:
    """One value in [0, 1) per sample, each uniform, that together cover the interval evenly."""
    offset = uniform(Key(key.seed, ops.zeros((1,), "int32")), stream, ())
    golden_ratio = (math.sqrt(5) - 1) / 2
    return ops.mod(offset + golden_ratio * ops.cast(key.samples, "float32"), 1.0)


def spread_draws(step: Tensor, count: int) -> Tensor:
    """`count` values that cover (0, 1) evenly, others at each `step`. They cost no hash."""
    places = ops.arange(count, dtype="int32") + ops.cast(step, "int32") * count
    return _to_unit_interval(places * _ODD_STRIDE)


def dropout(x: Tensor, rate: float, key: Key, stream: int) -> Tensor:
    """Dropout without the hidden state of Keras's, which a saved model would lose."""
    kept = uniform(key, stream, x.shape[1:]) >= rate
    return x * ops.cast(kept, x.dtype) / (1 - rate)


def _random_words(key: Key, stream: int | Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    return threefry((key.seed, stream), (key.samples[:, None], positions[None]))


def _to_unit_interval(word: Tensor) -> Tensor:
    return (ops.cast(top_bits(word, 9, 2**23), "float32") + 0.5) * 2.0**-23
