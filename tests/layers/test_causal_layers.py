import keras
import numpy as np
import pytest
import scipy.special

from kerasgen import layers
from kerasgen.backend import to_numpy


def lstm(gates, cell):
    output, forget, admit, content = np.split(gates, 4)
    cell = scipy.special.expit(forget) * cell + scipy.special.expit(admit) * np.tanh(content)
    return scipy.special.expit(output) * np.tanh(cell), cell


def sweep(x, conv, kernel):
    """A diagonal LSTM as a plain double loop."""
    hidden = np.zeros((len(x) + 1, x.shape[1] + 1, 2))
    for i in range(len(x)):
        cell = np.zeros(2)
        for j in range(x.shape[1]):
            near = np.concatenate([hidden[i, j + 1], hidden[i + 1, j]])
            gates = x[i, j] @ conv.kernel.numpy()[0, 0] + conv.bias.numpy() + near @ kernel.numpy()
            hidden[i + 1, j + 1], cell = lstm(gates, cell)
    return hidden[1:, 1:]


def test_skewed_diagonals_equal_a_plain_loop():
    layer, x = layers.DiagonalBiLSTM(2), np.float32(np.random.normal(size=(1, 3, 4, 5)))
    made = to_numpy(layer(x))[0]
    expected = sweep(x[0], layer.input_conv, layer.recurrent_kernel)
    expected[1:] += sweep(x[0, :, ::-1], layer.mirror_conv, layer.mirror_kernel)[:-1, ::-1]
    np.testing.assert_allclose(made, expected, atol=1e-5)


@pytest.mark.parametrize(("mask", "centre"), [("A", [0, 1, 2]), ("B", [1, 2, 3])])
def test_masks_count_the_earlier_values(mask, centre):
    layer = layers.MaskedConv2D(3, 3, mask, colours=3, kernel_initializer="ones")
    np.testing.assert_array_equal(
        to_numpy(layer(np.ones((1, 3, 3, 3))))[0, 1, 1], np.add(centre, 12)
    )


def test_the_layers_train_and_save_in_any_keras_model(tmp_path):
    stack = [
        layers.MaskedConv2D(6, 3, "A", 3),
        layers.RowLSTM(6, colours=3),
        layers.DiagonalBiLSTM(3, 3),
    ]
    model, x = keras.Sequential([keras.Input((3, 4, 3)), *stack]), np.random.rand(4, 3, 4, 3)
    model.compile("sgd", "mse")
    losses = model.fit(x, x, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(
        to_numpy(keras.saving.load_model(tmp_path / "model.keras")(x)), to_numpy(model(x))
    )
