import numpy as np
import pytest
import scipy.stats
from hypothesis import given, strategies

from kerasgen import noise
from kerasgen.backend import to_numpy


def key(seed=0, samples=(0,)):
    from keras import ops

    return noise.Key(noise.resolve_seed(seed), ops.convert_to_tensor(samples, "int32"))


@pytest.mark.parametrize(
    ("words", "expected"),
    [  # Random123's known answers.
        ((0, 0, 0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 4, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_gives_the_published_answers(words, expected):
    words = np.array(words, np.uint32).view(np.int32)
    result = noise.threefry(words[:2], words[2:, None])
    assert tuple(to_numpy(word).view(np.uint32)[0] for word in result) == expected


def test_values_are_gaussian_and_independent():
    draws = [
        to_numpy(noise.normal(key(seed, (0, 1)), stream, (500, 101))).reshape(2, -1)
        for seed, stream in ((0, 0), (1, 0), (0, 1))
    ]
    rows = np.concatenate([*draws, np.roll(draws[0], 1, axis=1), np.roll(draws[0], 51, axis=1)])
    assert scipy.stats.kstest(np.ravel(draws), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.02


@pytest.mark.once
@given(strategies.integers(0, 2**32 - 1), strategies.integers(-4, 4))
def test_any_stretch_of_any_sample_can_be_drawn_alone(seed, first):
    whole = to_numpy(noise.normal(key(seed, (0, 1, 2)), 0, (12, 3), first_row=-4))
    part = to_numpy(noise.normal(key(seed, (2,)), 0, (4, 3), first_row=first))
    np.testing.assert_allclose(part[0], whole[2, first + 4 : first + 8], atol=1e-6)


def test_spread_values_cover_the_interval():
    values = np.sort(to_numpy(noise.spread_uniform(key(3, tuple(range(32))), 0)))
    assert np.diff(values, prepend=0, append=1).max() < 2 / 32


@pytest.mark.parametrize("seed", [1.5, 2**32, "0"])
def test_other_seeds_are_refused(seed):
    with pytest.raises(ValueError, match="32 bits"):
        noise.resolve_seed(seed)
