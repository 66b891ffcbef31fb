import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny
from click.testing import CliRunner

import kerasgen
from kerasgen import audio, images, zoo
from kerasgen.zoo.weights import weights_of
from kerasgen_cli.main import main

TESTS = Path(__file__).parent.parent
once = pytest.mark.once


def train(run, family="pixelcnn", data=(tiny.IMAGES, tiny.LABELS), **options):
    defaults = {**tiny.CASES[family].keywords, "batch_size": 4, "verbose": False}
    return kerasgen.train(family, data, run, **{**defaults, **options})


def stored(run):
    return keras.saving.load_model(run / "checkpoint.keras")


def at_batch(number, action):
    return keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda i, logs: i == number and action()
    )


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@once
@pytest.mark.parametrize(("family", "kills"), [("vqvae", 20), ("ddpm", 4)])
def test_a_run_killed_at_random_moments_ends_with_the_weights_of_an_unbroken_one(
    tmp_path, family, kills
):
    during_saves = subprocess.check_output(
        [sys.executable, TESTS / "runs/killer.py", family, tmp_path / "run", str(kills)],
        env={**os.environ, "PYTHONPATH": str(TESTS), "OMP_NUM_THREADS": "1"},
        timeout=400,
    )
    assert int(during_saves) >= kills // 4
    np.testing.assert_equal(*(stored(tmp_path / n).get_weights() for n in ("run", "unbroken")))
    assert not list((tmp_path / "run").rglob(".kerasgen-*"))


def test_a_run_of_the_first_release_carries_on_as_it_would_have_on_any_backend(tmp_path):
    shutil.copytree(TESTS / "fixtures/run", tmp_path / "run")
    assert stored(tmp_path / "run").step_count == 3
    model = train(tmp_path / "run", steps=6)
    with np.load(TESTS / "fixtures/expected.npz") as expected:
        np.testing.assert_allclose(
            model.log_prob(tiny.IMAGES, tiny.LABELS), expected["run"], rtol=1e-4
        )
    np.testing.assert_equal(weights_of(zoo.load(tmp_path / "run")), weights_of(model))


@once
def test_ctrl_c_saves_and_the_same_call_resumes(tmp_path):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt, match="Saved at step"):
        train(
            tmp_path, steps=12, callbacks=[at_batch(3, lambda: signal.raise_signal(signal.SIGINT))]
        )
    assert stored(tmp_path).step_count == 5
    assert signal.getsignal(signal.SIGINT) is handler
    assert train(tmp_path, steps=12).step_count == 12


@once
def test_a_nan_loss_and_a_full_disk_leave_the_last_checkpoint_whole(tmp_path):
    class Spoil(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 2:
                self.model.trainable_weights[0].assign(self.model.trainable_weights[0] * np.nan)

    with pytest.raises(FloatingPointError, match="keeps the last good"):
        train(tmp_path, steps=9, save_seconds=0, callbacks=[Spoil()])
    good, limits = (
        (tmp_path / "checkpoint.keras").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    assert stored(tmp_path).step_count == 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2, limits[1]))
    try:
        with pytest.raises(OSError):
            train(tmp_path, steps=9)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "checkpoint.keras").read_bytes() == good
    assert train(tmp_path, steps=9).step_count == 9


@once
def test_limits_in_epochs_and_minutes(tmp_path):
    assert train(tmp_path / "epochs", epochs=3).step_count == 6
    steps = train(tmp_path / "minutes", minutes=0.005).step_count
    assert steps > 0 and train(tmp_path / "minutes", minutes=0.005).step_count == steps


@once
def test_nothing_is_replaced(tmp_path):
    train(tmp_path / "run", steps=1)
    (tmp_path / "run/preset/README.md").write_text("My card")
    train(tmp_path / "run", steps=1)
    assert zoo.info(tmp_path / "run") == "My card"
    for options, message in (
        ({"data": tiny.IMAGES[1:]}, "other data"),
        ({"width": 9}, "other settings"),
    ):
        with pytest.raises(FileExistsError, match=message):
            train(tmp_path / "run", steps=2, **options)
    with pytest.raises(FileExistsError, match="is no run"):
        train(tmp_path, steps=1)
    with pytest.raises(ValueError, match="part of the data"):
        train(tmp_path / "run/inner", data=tmp_path, steps=1)
    with pytest.raises(FileExistsError, match="Another process"):
        train(
            tmp_path / "run",
            steps=2,
            callbacks=[at_batch(0, lambda: train(tmp_path / "run", steps=3))],
        )
    (tmp_path / "run/checkpoint.keras").unlink()
    with pytest.raises(FileExistsError, match="finished run"):
        train(tmp_path / "run", steps=1)
    assert zoo.load(tmp_path / "run").num_classes == 3


@once
def test_the_command_fine_tunes_on_a_folder_at_another_size_with_other_classes(tmp_path):
    for i, image in enumerate(tiny.IMAGES):
        images.write(tmp_path / f"photos/{'ab'[i % 2]}/{i}.png", image)
    run, options = tmp_path / "run", ["--size", "8x12", "--steps", 2, "--flip", "--tensorboard"]
    command(
        "train",
        "--from",
        "vqvae_fashion_mnist",
        tmp_path / "photos",
        "-o",
        run,
        *options,
        "--validation-split",
        0.25,
    )
    assert zoo.load(run).sample(1, labels="b").shape == (1, 8, 12, 1)
    names = {path.name for path in run.rglob("*")}
    assert {"loss.png", "autoencoder-0000002.png", "prior-0000002.png", "weights.npz"} <= names
    assert any("tfevents" in name for name in names) and "VQVAE" in command("info", run)
    assert json.loads((run / "run.json").read_text())["stages"]["prior"]["losses"][0][2] > 0
    assert json.loads(command("evaluate", run, tmp_path / "photos", "--json"))["PSNR"] > 5


@once
def test_the_command_trains_a_vocoder_and_a_generator_on_recordings(tmp_path):
    for i, wave in enumerate(tiny.WAVES):
        audio.write(tmp_path / f"clips/{'ab'[i % 2]}/{i}.flac", wave, 8000)
    options = [tmp_path / "clips", "--steps", 1, "--batch-size", 2, "--set", "channels=4"]
    command("train", "diffwave", *options, "-o", tmp_path / "vocoder")
    assert zoo.load(tmp_path / "vocoder").sample_rate == 8000
    assert (tmp_path / "vocoder/samples/model-0000001.wav").exists()
    command("train", "diffwave", *options, "--set", "length=256", "-o", tmp_path / "words")
    command("sample", tmp_path / "words", "-n", 2, "--label", "b", "-o", tmp_path / "out.wav")
    assert len(audio.read(tmp_path / "out.wav", 8000)) == 512


@once
def test_sigterm_saves_as_ctrl_c_does(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    stop = at_batch(2, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt, match="Saved at step"):
        train(tmp_path, steps=50, callbacks=[stop])
    assert 3 <= stored(tmp_path).step_count < 50 and signal.getsignal(signal.SIGTERM) == handler
