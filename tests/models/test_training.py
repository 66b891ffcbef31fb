"""The shared training step, on the smallest family."""

import re

import keras
import numpy as np
import pytest
import tiny

import kerasgen
from kerasgen.data.batches import Batching, Crops, Shuffled


def small(**options):
    model = kerasgen.PixelCNN(tiny.SHAPE, levels=4, width=3, num_layers=1, **options)
    model.compile(keras.optimizers.SGD(0.5))
    return model


def test_the_average_matches_one_computed_by_hand_across_two_fits():
    model, seen = small(), []
    record = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_, **__: seen.append(record.model.network.head.bias.numpy().copy())
    )
    for epochs in (3, 2):
        model.fit(tiny.IMAGES, epochs=epochs, callbacks=[record], verbose=0)
    expected = 0
    for step, weights in enumerate(seen):
        expected = step / (step + 9) * expected + 9 / (step + 9) * weights
    _, average = model.weight_pairs()["network-head/bias"]
    np.testing.assert_allclose(average.numpy(), expected, atol=1e-7)
    assert np.abs(expected - seen[-1]).max() > 1e-5


def datasets():
    import tensorflow as tf
    import torch

    pairs = (tiny.IMAGES, tiny.LABELS)
    yield tf.data.Dataset.from_tensor_slices(pairs).batch(8)
    yield tf.data.Dataset.from_tensor_slices(tiny.IMAGES.astype("float32")).batch(8)
    yield torch.utils.data.DataLoader(list(zip(*pairs, strict=True)), batch_size=8)
    yield (batch for batch in [pairs])
    features = {"image": tiny.IMAGES, "name": list("abcdefgh")}
    yield from (iter([batch]) for batch in (tiny.IMAGES, list(pairs), features))
    yield torch.utils.data.DataLoader([{"image": x, "name": "a"} for x in tiny.IMAGES], 8)
    members = {"__len__": lambda _: 1, "__getitem__": lambda *_: features}
    yield type("Own", (keras.utils.PyDataset,), members)()


def test_every_kind_of_data_gives_the_same_step():
    model = tiny.scramble(small())
    start = model.get_weights()
    model.fit(tiny.IMAGES, verbose=0)
    expected = model.network.head.kernel.numpy().copy()
    for dataset in datasets():
        model.set_weights(start)
        model.fit(dataset, verbose=0, steps_per_epoch=1)
        np.testing.assert_allclose(model.network.head.kernel.numpy(), expected, atol=1e-6)


def test_zero_sample_weights_without_labels_stop_learning():
    model = tiny.scramble(small())
    before = model.network.get_weights()
    model.fit(tiny.IMAGES, sample_weight=np.zeros(8), validation_split=0.25, verbose=0)
    np.testing.assert_equal(model.network.get_weights(), before)


def test_another_value_range_is_saved_and_gives_the_same_likelihood():
    model, scaled = tiny.scramble(small()), small(value_range=(-1, 1))
    scaled = kerasgen.PixelCNN.from_config(scaled.get_config())
    scaled.set_weights(model.get_weights())
    np.testing.assert_allclose(
        scaled.log_prob(tiny.IMAGES / 127.5 - 1), model.log_prob(tiny.IMAGES)
    )


def test_the_default_optimiser_orthogonalises_convolution_updates():
    kernel = keras.Variable(np.zeros((3, 3, 8, 16), "float32"), name="kernel")
    gradient = np.random.normal(size=kernel.shape) * np.logspace(0, -1, 16)
    optimizer = kerasgen.optimizers.Muon(1.0, warmup_steps=0)
    optimizer.apply([keras.ops.convert_to_tensor(gradient, "float32")], [kernel])
    update = -kernel.numpy().reshape(-1, 16)
    left, _, right = np.linalg.svd(gradient.reshape(-1, 16), full_matrices=False)
    assert np.corrcoef(update.ravel(), (left @ right).ravel())[0, 1] > 0.97


@pytest.mark.once
def test_batches_cover_every_row_and_resume_where_they_stopped():
    rows = [np.arange(10)]
    whole, resumed = (Shuffled(rows, Batching(4, None, 0, step)) for step in (2, 5))
    first_pass = np.concatenate([whole[i][0] for i in range(3)])
    assert set(first_pass) == set(range(10))
    np.testing.assert_equal(whole[3], resumed[0])
    assert not np.array_equal(whole[3][0], first_pass[:4])
    crops, _ = Crops([np.ones(3), np.zeros(0)], None, None, 5, Batching(2, None, 0, 0))[0]
    np.testing.assert_equal(crops, [[1, 1, 1, 0, 0]] * 2)


@pytest.mark.once
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    model, path = small(), tmp_path / "model.keras"
    path.write_bytes(b"old")
    monkeypatch.setattr(model, "get_config", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(path)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"old"]


@pytest.mark.tensorflow
def test_a_slow_fit_an_export_and_leaving_python_log_no_false_alarms(tmp_path):
    code = """
import os, sys, time, keras, kerasgen, numpy as np
os.dup2(1, 2)
model = kerasgen.DDPM((8, 8, 1), widths=(8,), timesteps=10)
model.compile("sgd")
slow = keras.callbacks.LambdaCallback(on_train_batch_end=lambda i, logs: time.sleep(1.1 * (i < 2)))
callbacks = [slow, kerasgen.callbacks.Budget(0.01, steps=4)]
images = np.random.randint(256, size=(64, 8, 8, 1))
model.fit(images, batch_size=4, validation_split=0.2, callbacks=callbacks, verbose=0)
model.export(sys.argv[1], steps=2)
"""
    log = tiny.run_python(code, tmp_path / "export", TF_CPP_MIN_LOG_LEVEL="0")
    assert not re.search("STARVATION|finalizing Generator|likely fail", log), log
