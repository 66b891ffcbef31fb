"""A run never loses work, and never mixes its own with another's."""

import json
import os
import shutil
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny
from PIL import Image

import kerasgen
from kerasgen import callbacks, data, files, images, zoo
from kerasgen.zoo.weights import weights_of

once = pytest.mark.once
FIXTURES = Path(__file__).parent.parent / "fixtures"


def train(run, family="pixelcnn", data=(tiny.IMAGES, tiny.LABELS), **options):
    defaults = {**tiny.CASES[family].keywords, "batch_size": 4, "verbose": False}
    return kerasgen.train(family, data, run, **{**defaults, **options})


def interrupt(*_, **__):
    raise KeyboardInterrupt


@once
@pytest.mark.parametrize("limit", [{"steps": 9}, {"minutes": 0.02}, {"epochs": 4}])
def test_extending_a_vqvae_keeps_its_codes_and_it_always_samples(tmp_path, limit):
    first = train(tmp_path, "vqvae", steps=3)
    codes = first.encode(tiny.IMAGES)
    stop = keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, "vqvae", **limit, save_seconds=0, callbacks=[stop])
    zoo.load(tmp_path).sample()
    assert train(tmp_path, "vqvae", **limit).prior.step_count > 4
    for later in map(zoo.load, (tmp_path, tmp_path / "preset")):
        np.testing.assert_array_equal(later.encode(tiny.IMAGES), codes)
        np.testing.assert_array_equal(later.decode(codes), first.decode(codes))
        later.sample()


def test_callbacks_of_the_prior_save_the_whole_vqvae_and_an_endless_dataset_ends(tmp_path):
    import tensorflow as tf

    model = zoo.load(FIXTURES / "vqvae")
    paths = [tmp_path / name for name in ("ours.keras", "theirs.keras", "theirs.weights.h5")]
    savers = [
        callbacks.Checkpoint(paths[0]),
        keras.callbacks.ModelCheckpoint(paths[1]),
        keras.callbacks.ModelCheckpoint(paths[2], save_weights_only=True),
    ]
    endless = tf.data.Dataset.from_tensor_slices((tiny.IMAGES, tiny.LABELS)).batch(4).repeat()
    options = {"validation_data": endless, "validation_steps": 1, "callbacks": savers, "verbose": 0}
    model.fit_prior(endless, steps_per_epoch=3, epochs=2, **options)
    assert model.prior.step_count == 6
    fresh = tiny.CASES["vqvae"]()
    fresh.load_weights(paths[2])
    for loaded in (zoo.load(paths[0]), zoo.load(paths[1]), fresh):
        np.testing.assert_equal(weights_of(loaded), weights_of(model))
    with pytest.raises(ValueError, match="no end"):
        model.fit_prior(endless)


@once
def test_any_change_of_arrays_or_labels_is_refused(tmp_path):
    many, labels = np.tile(tiny.IMAGES, (50, 1, 1, 1)), np.arange(400) % 3
    train(tmp_path / "run", data=(many, labels), steps=1)
    for i in (0, 300, 399):
        (changed := many.copy())[i, 0, 0, 0] ^= 1
        with pytest.raises(FileExistsError, match="examples or labels"):
            train(tmp_path / "run", data=(changed, labels), steps=2)
    with pytest.raises(FileExistsError, match="examples or labels"):
        train(tmp_path / "run", data=(many, labels[::-1] % 2 * 2), steps=2)
    long = np.tile(tiny.WAVES, 5)
    sources = [(long, None), (np.hstack([long[:, :4096], -long[:, 4096:]]), None), (long, 8000)]
    assert len({data.from_arrays("audio", x, None, rate).digest() for x, rate in sources}) == 3


@once
def test_files_are_decoded_once_until_edited_and_the_cache_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("KERASGEN_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "photos").mkdir()
    for i, image in enumerate(tiny.IMAGES[:3]):
        Image.fromarray(image).resize((99, 99)).save(folder / f"{i}.bmp")
    decoded, header_of = [], images._converted
    monkeypatch.setattr(images, "_converted", lambda *x: decoded.append(1) or header_of(*x))
    train(tmp_path / "run", data=folder, steps=1, size=(5, 6))
    for entry in sorted((tmp_path / "cache/decoded").iterdir()):
        if entry.stat().st_size > 200:  # One damaged picture is decoded again.
            entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
            break
    assert train(tmp_path / "run", data=folder, steps=2, size=(5, 6)).step_count == 2
    assert len(decoded) == 4
    before = (folder / "1.bmp").stat()
    Image.new("RGB", (99, 99)).save(folder / "1.bmp")
    os.utime(folder / "1.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileExistsError, match="examples or labels"):
        train(tmp_path / "run", data=folder, steps=3, size=(5, 6))
    monkeypatch.setattr(data.cache, "MOST_BYTES", 500)
    assert not data.image_folder(folder, size=(5, 6)).arrays()[0].min(axis=0).any()
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("cache/decoded/*")) <= 500


@once
def test_another_preset_of_the_same_name_is_refused(tmp_path):
    for name in "ab":
        zoo.save(tiny.CASES["pixelcnn"](), tmp_path / name / "preset", sample=False)
    train(tmp_path / "run", preset=tmp_path / "a/preset", steps=1)
    with pytest.raises(FileExistsError, match="starting weights"):
        train(tmp_path / "run", preset=tmp_path / "b/preset", steps=2)
    assert train(tmp_path / "run", preset=tmp_path / "a/preset", steps=2).step_count == 2


@once
def test_a_command_that_was_decoding_when_another_ended_does_not_take_its_run(tmp_path):
    slow = data.from_arrays("images", tiny.IMAGES[::-1], tiny.LABELS)
    decode = slow.decode
    slow.decode = lambda form: train(tmp_path, steps=1) and decode(form)
    with pytest.raises(FileExistsError, match="other data"):
        train(tmp_path, data=slow, steps=5)
    assert train(tmp_path, steps=1).step_count == 1


@once
def test_the_preset_loads_after_each_rename_of_an_update(tmp_path, monkeypatch):
    old, seen, replace = weights_of(train(tmp_path, steps=1)), [], Path.replace

    def watched(path, target):
        replace(path, target)
        if Path(target).parent == tmp_path / "preset":
            seen.append(weights_of(zoo.load(tmp_path / "preset")))

    monkeypatch.setattr(Path, "replace", watched)
    new = weights_of(train(tmp_path, steps=2))
    np.testing.assert_equal([seen[0], seen[-1]], [old, new])
    assert isinstance(json.loads((tmp_path / "preset/preset.json").read_text())["sha256"], str)


@once
def test_a_network_with_two_attention_layers_finishes_resumes_and_loads_exactly(tmp_path):
    def network():
        x, t = keras.Input(tiny.SHAPE), keras.Input(())
        y = keras.layers.MultiHeadAttention(1, 4)(x, x)
        y = keras.layers.MultiHeadAttention(1, 4)(y, y)
        return keras.Model([x, t], y * t[:, None, None, None] / 1000)

    for steps in (1, 2):
        model = kerasgen.train("ddpm", tiny.IMAGES, tmp_path, network=network(), steps=steps)
    assert model.step_count == 2 and len(weights_of(model)) == 16
    checkpoint = zoo.load(tmp_path / "checkpoint.keras", guidance_scale=1)
    for loaded in (zoo.load(tmp_path), zoo.load(tmp_path / "preset"), checkpoint):
        np.testing.assert_equal(weights_of(loaded), weights_of(model))
        np.testing.assert_array_equal(loaded.sample(seed=0), model.sample(seed=0))


def test_the_data_has_one_order_however_the_steps_are_grouped(tmp_path):
    def trained(stride=1, callbacks=(), **options):
        keras.utils.set_random_seed(0)
        model = kerasgen.PixelCNN(tiny.SHAPE, levels=4, width=3, num_layers=1)
        model.compile(keras.optimizers.SGD(0.5), steps_per_execution=stride)
        model.fit(tiny.IMAGES, batch_size=2, callbacks=callbacks, verbose=0, **options)
        assert model.step_count == 16
        return model.network.head.kernel.numpy()

    def backup():
        return keras.callbacks.BackupAndRestore(str(tmp_path))

    stop = keras.callbacks.LambdaCallback(on_epoch_begin=lambda i, logs: i == 2 and interrupt())
    with pytest.raises(KeyboardInterrupt):
        trained(callbacks=[backup(), stop], epochs=4)
    expected = trained(steps_per_epoch=8, epochs=2)
    for made in (trained(callbacks=[backup()], epochs=4), trained(3, epochs=4)):
        np.testing.assert_allclose(made, expected, atol=1e-5)
    trained(4, [callbacks.Budget(0.1, steps=16)], epochs=99)
    with pytest.raises(ValueError, match="cannot stop at step 10"):
        trained(4, [callbacks.Budget(0.1, steps=10)], epochs=99)


@once
def test_scratch_that_a_kill_left_is_cleared_but_not_scratch_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("KERASGEN_CACHE", str(tmp_path))
    np.savez(tmp_path / "a.npz", x=tiny.IMAGES)
    for later_work in (
        lambda: images.write(tmp_path / "a.png", tiny.IMAGES[0]),
        lambda: data.array_file(tmp_path / "a.npz"),
    ):
        with files.scratch_folder(tmp_path) as used:
            abandoned = shutil.copytree(used, tmp_path / ".kerasgen-killed")
            for folder in (used, abandoned):
                os.utime(folder, (time.time() - 9,) * 2)
            files._clear_abandoned.cache_clear()  # As in a new process.
            later_work()
            assert used.exists() and not abandoned.exists()


@once
@pytest.mark.parametrize("name", ["run", "run_2"])
def test_stored_runs_resume_and_then_know_their_examples(tmp_path, name):
    run = shutil.copytree(FIXTURES / name, tmp_path / "run")
    assert train(run, steps=4).step_count == 4
    with pytest.raises(FileExistsError, match="examples or labels"):
        train(run, data=(tiny.IMAGES, tiny.LABELS[::-1]), steps=5)
