"""PyTorch's replayed calls give what the function itself would, whatever it does."""

import keras
import numpy as np
import pytest
from keras import ops

from kerasgen import backend, noise

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.once


def fills_in_place(x, y):
    result = ops.convert_to_tensor(np.zeros((3, 4), np.float32))
    result[1:] += x[:2]
    return result.mul_(y), None, 7


def slices_by_a_tensor(x, y):
    start = (y[0, 0] > 0).long()
    return x[start : start + 2]


REPEATABLE = {
    "keras": lambda x, y: {"parts": ops.split(ops.softmax(x) - 2 * y, 2, 1), "given": x},
    "in place": fills_in_place,
    "slice": slices_by_a_tensor,
    "noise": lambda x, y: noise.normal(
        noise.Key(ops.cast(99 * x[0, 0], "int32"), ops.arange(2)), 0, (3,)
    ),
}
OTHERS = {
    "branch": lambda x, y: ops.cond(x[0, 0] > 0, lambda: x + y, lambda: x * y),
    "number": lambda x, y: y * x.sum().item(),
    "shape from values": lambda x, y: y / (1 + len(x[x > 0])),
    "numpy": lambda x, y: ops.array(np.sort(x.numpy())) + y,
    "vmap": lambda x, y: ops.vectorized_map(ops.cumsum, x) + y,
    "long": lambda x, y: ops.fori_loop(0, 6000, lambda _, total: total + y, x),
}


@pytest.mark.parametrize("name", REPEATABLE | OTHERS)
def test_every_call_gives_the_functions_own_result(name):
    function, runs = (REPEATABLE | OTHERS)[name], []
    compiled = backend.jit(lambda x, y: runs.append(1) or function(x, y))
    pairs = torch.randn(12, 2, 3, 4, generator=torch.Generator().manual_seed(0))
    calls = [(x, x if i < 4 else y) for i, (x, y) in enumerate(pairs)]
    made = [compiled(*call) for call in calls]
    torch.testing.assert_close(made, [function(*call) for call in calls], rtol=0, atol=0)
    assert (len(runs) == 3) == (name in REPEATABLE)


def test_new_averages_and_shapes_are_followed():
    weight, average = keras.Variable(-1.0), keras.Variable(0.0)
    compiled = backend.jit(lambda x: ops.multiply(x, weight) * len(x) + weight, [weight], [average])
    for value in range(5):
        average.assign(float(value))
        for size in (2, 3):
            assert compiled(np.ones(size, np.float32)).tolist() == [value * (size + 1)] * size
