import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.signal
import scipy.special
import scipy.stats
from hypothesis import given, strategies
from keras import ops

from kerasgen import backend
from kerasgen.audio.stft import STFT
from kerasgen.backend import kernels, norms, to_numpy

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("size", [3, 20])  # PyTorch takes another path for few positions.
def test_same_conv_is_scipys_correlation(size):
    x, kernel = (RANDOM.standard_normal(s, np.float32) for s in ((size, size + 1, 2), (3, 3, 2, 1)))
    made = kernels.same_conv(*map(ops.convert_to_tensor, (x[None], kernel)))
    expected = sum(scipy.signal.correlate2d(x[..., i], kernel[..., i, 0], "same") for i in (0, 1))
    np.testing.assert_allclose(to_numpy(made)[0, ..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("rows", [3, 700])  # PyTorch takes other paths for large arrays.
def test_products_gates_and_blends_are_numpys(rows):
    arrays = [RANDOM.standard_normal(s, np.float32) for s in ((2, rows, 40), (40, 80), (80,))]
    x, kernel, bias = map(ops.convert_to_tensor, arrays)
    made, expected = kernels.affine(x, kernel, bias), arrays[0] @ arrays[1] + arrays[2]
    value, gate = np.split(expected, 2, axis=-1)
    pairs = [
        (made, expected),
        (kernels.affine(x[..., 1:], kernel[1:]), arrays[0][..., 1:] @ arrays[1][1:]),
        (kernels.add_product(made[0], x[0], kernel), 2 * expected[0] - arrays[2]),
        (kernels.gated(*ops.split(made, 2, axis=-1)), np.tanh(value) * scipy.special.expit(gate)),
        (kernels.blend(made, bias, ops.array(0.25)), 0.75 * expected + 0.25 * arrays[2]),
        (kernels.argmax(ops.round(x)), arrays[0].round().argmax(axis=-1)),
    ]
    for ours, theirs in pairs:
        np.testing.assert_allclose(to_numpy(ours), theirs, atol=5e-5)


def test_normalisations_are_numpys():
    x = RANDOM.normal(3, 0.5, (2, 9, 7, 6)).astype(np.float32)
    gamma, beta = RANDOM.standard_normal((2, 6), np.float32)
    grouped = scipy.stats.zscore(x.reshape(2, 63, 3, 2), axis=(1, 3)).reshape(x.shape)
    made = norms.group_norm(*map(ops.convert_to_tensor, (x, gamma, beta)), 3, 0.0, silu=False)
    np.testing.assert_allclose(to_numpy(made), grouped * gamma + beta, atol=1e-4)
    made = norms.standardise(ops.convert_to_tensor(x), 0.0)
    np.testing.assert_allclose(to_numpy(made), scipy.stats.zscore(x, axis=-1), atol=1e-4)


@pytest.mark.parametrize("length", [9, 3000])  # PyTorch takes another path for short signals.
def test_dilated_conv_is_scipys_correlation(length):
    x, kernel = (RANDOM.standard_normal(s, np.float32) for s in ((1, length, 2), (3, 2, 1)))
    made = kernels.dilated_conv(*map(ops.convert_to_tensor, (x, kernel)), 2)
    spaced = np.insert(kernel[..., 0], [1, 2], 0, axis=0)
    expected = scipy.signal.correlate2d(x[0], spaced, "valid")
    np.testing.assert_allclose(to_numpy(made)[0], expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 41, 34, 128), (1, 1, 4099, 128)])
def test_wide_convolutions_in_generation_match_the_definition(shape, monkeypatch):
    random = np.random.default_rng(0)
    x, kernel = (random.standard_normal(s, np.float32) for s in (shape, (3, 3, 128, 128)))
    monkeypatch.setattr(ops, "conv", None)  # So this is Winograd's.
    made = backend.jit(kernels.same_conv)(x, kernel)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))).astype(float)
    views = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.einsum("nyxcij,ijco->nyxo", views, kernel, optimize=True)
    np.testing.assert_allclose(to_numpy(made), expected, atol=5e-5 * expected.std())


@pytest.mark.once
def test_large_products_and_gates_keep_their_gradients():
    import torch

    x, kernel = torch.randn(700, 40), torch.randn(40, 80, requires_grad=True)
    value, gate = (x @ kernel).chunk(2, -1)
    ours = kernels.gated(*kernels.affine(x, kernel).chunk(2, -1))
    gradients = (
        torch.autograd.grad(y.sum(), kernel) for y in (ours, value.tanh() * gate.sigmoid())
    )
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.once
@given(strategies.integers(2, 300))
def test_the_portable_transform_is_the_fft_at_any_even_size(half):
    stft = STFT(2 * half, half, 2 * half)
    waves = np.random.default_rng(half).standard_normal((2, 5 * half), np.float32)
    expected = stft(waves)
    with backend.compiling.portable_graphs():
        spectrum, inverse = stft(waves), stft.inverse(expected)
    np.testing.assert_allclose(to_numpy(ops.stack(spectrum)), ops.stack(expected), atol=1e-3)
    np.testing.assert_allclose(to_numpy(inverse), stft.inverse(expected), atol=1e-4)


@pytest.mark.once
def test_generation_turns_tf32_off_and_back_on():
    import torch

    conv = torch.backends.cudnn.conv
    before = conv.fp32_precision
    assert backend.jit(lambda: conv.fp32_precision)() == "ieee" != before == conv.fp32_precision


@pytest.mark.once
def test_overlapping_threads_leave_tf32_off_until_the_last_ends():
    import torch

    conv, both_inside, first_done = (
        torch.backends.cudnn.conv,
        threading.Barrier(2),
        threading.Event(),
    )
    before = conv.fp32_precision

    def outlast():
        both_inside.wait(10)
        first_done.wait(10)
        return conv.fp32_precision

    with ThreadPoolExecutor() as pool:
        first, second = (
            pool.submit(backend.jit(f)) for f in (lambda: both_inside.wait(10), outlast)
        )
        first.add_done_callback(lambda _: first_done.set())
        assert second.result() == "ieee" != before == conv.fp32_precision


def test_a_group_of_one_value_normalises_to_its_offset():
    x, gamma, beta = ops.ones((1, 1, 1, 2)), ops.ones(2), ops.array([0.5, 2.0])
    made = norms.group_norm(x, gamma, beta, 2, 1e-2, silu=False)
    np.testing.assert_allclose(to_numpy(made).ravel(), [0.5, 2], atol=1e-5)


@pytest.mark.tensorflow
def test_compiling_many_functions_is_not_reported_as_retracing(caplog):
    for factor in range(8):
        assert backend.jit(functools.partial(ops.multiply, factor))(np.int32(2)) == 2 * factor
    assert "retracing" not in caplog.text


@pytest.mark.once
def test_generation_covers_matrix_products_and_leaves_pytorchs_switches_as_they_were():
    from torch import backends

    products = backends.cuda.matmul
    products.fp32_precision = "tf32"
    try:
        assert backend.jit(lambda: products.fp32_precision)() == "ieee" != products.fp32_precision
        backends.fp32_precision = "ieee"  # The user's general switch must still reach the rest.
        assert backends.cudnn.conv.fp32_precision == "ieee"
    finally:
        products.fp32_precision = backends.fp32_precision = "none"
