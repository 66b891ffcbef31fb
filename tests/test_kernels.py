import numpy as np
import pytest
import scipy.signal
from hypothesis import given, strategies
from keras import ops

from kerasgen import backend
from kerasgen.audio.stft import STFT
from kerasgen.backend import kernels, to_numpy

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("size", [3, 20])  # PyTorch takes another path for few positions.
def test_same_conv_is_scipys_correlation(size):
    x, kernel = (RANDOM.standard_normal(s, np.float32) for s in ((size, size + 1, 2), (3, 3, 2, 1)))
    made = kernels.same_conv(*map(ops.convert_to_tensor, (x[None], kernel)))
    expected = sum(scipy.signal.correlate2d(x[..., i], kernel[..., i, 0], "same") for i in (0, 1))
    np.testing.assert_allclose(to_numpy(made)[0, ..., 0], expected, atol=1e-5)


@pytest.mark.once
@given(strategies.integers(2, 300))
def test_the_portable_transform_is_the_fft_at_any_even_size(half):
    stft = STFT(2 * half, half, 2 * half)
    waves = np.random.default_rng(half).standard_normal((2, 5 * half), np.float32)
    expected = stft(waves)
    with backend.portable_graphs():
        spectrum, inverse = stft(waves), stft.inverse(expected)
    np.testing.assert_allclose(to_numpy(ops.stack(spectrum)), ops.stack(expected), atol=1e-3)
    np.testing.assert_allclose(to_numpy(inverse), stft.inverse(expected), atol=1e-4)


@pytest.mark.once
def test_generation_turns_tf32_off_and_back_on():
    import torch

    conv = torch.backends.cudnn.conv
    before = conv.fp32_precision
    assert backend.jit(lambda: conv.fp32_precision)() == "ieee" != before == conv.fp32_precision
