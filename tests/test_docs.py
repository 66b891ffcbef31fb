"""Runs the code blocks of the README and the manual, as a reader would: in order, page by page."""

import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import jupytext
import keras
import matplotlib.pyplot as plt
import mock_hub
import numpy as np
import pytest
import tiny
from click.testing import CliRunner

from kerasgen import audio, images, zoo
from kerasgen.models.base import GenerativeModel
from kerasgen_cli.main import main

ROOT = Path(__file__).parent.parent
# PyTorch compiles nothing. Exports need TensorFlow, and the README's shows that JAX can make one.
BACKENDS = {"README.md": pytest.mark.jax, "export.md": pytest.mark.tensorflow}
# CI itself installs the package and runs the test script.
SET_UP = {"pip install .", "scripts/test.sh"}


def blocks(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if blocks(page)]


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The files that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    preset = zoo.folder("diffwave_ljspeech")
    speech = audio.read(preset / "sample.flac", 22050)[:30_000]
    for name in ("clip.flac", "recordings/a.wav", "other_recordings/b.wav"):
        audio.write(name, speech, 22050)
    for name, image in zip(
        ["photo.png", "photos/a.png", "photos/b.png"], tiny.IMAGES, strict=False
    ):
        images.write(name, image)
    shutil.copy(preset / "demo_mel.npy", "mel.npy")


@pytest.fixture
def brief_and_offline(tmp_path, monkeypatch, request):
    fit = GenerativeModel.fit

    def one_step(model, *args, callbacks=(), **options):
        stop = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: setattr(model, "stop_training", True)
        )
        return fit(model, *args, callbacks=[*callbacks, stop], **options)

    def mnist():
        with np.load(request.getfixturevalue("data") / "mnist.npz") as arrays:
            return [(arrays[f"x_{s}"][:64], arrays[f"y_{s}"][:64]) for s in ("train", "test")]

    monkeypatch.setattr(GenerativeModel, "fit", one_step)
    monkeypatch.setattr(keras.datasets.mnist, "load_data", mnist)
    monkeypatch.setenv("KERAS_BACKEND", keras.backend.backend())  # Undoes what the command sets.
    plt.switch_backend("agg")
    if "publishing" in request.node.name:
        with mock_hub.serving(monkeypatch, tmp_path / "hub"):
            yield
    else:
        yield


def run_commands(text):
    for line in text.splitlines():
        for command in line.split("  #")[0].split(" && "):
            if command not in SET_UP:
                program, *arguments = shlex.split(command)
                assert program == "kerasgen"
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output


@pytest.mark.usefixtures("readers_folder", "brief_and_offline")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, marks=BACKENDS.get(p.name, pytest.mark.once), id=str(p.relative_to(ROOT)))
        for p in PAGES
    ],
)
def test_every_code_block_runs(page):
    names = {}
    for language, text in blocks(page):
        if language == "sh":
            run_commands(text)
        else:
            assert language == "python"
            exec(compile(text, str(page), "exec"), names)


@pytest.mark.once
@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/tutorials/*.md")), ids=lambda p: p.stem)
def test_each_notebook_is_its_tutorial(page):
    ours, theirs = (jupytext.read(page.with_suffix(end)).cells for end in (".md", ".ipynb"))
    assert [cell.source for cell in ours] == [cell.source for cell in theirs]


@pytest.mark.once
def test_the_dotted_names_of_earlier_manuals_still_work():
    diffusion = "schedules.linear process.add_noise process.Level process.target"
    diffusion += " process.estimate_clean samplers.ancestral samplers.advance"
    diffusion += " samplers.short_schedule bound.prior_term bound.step_term"
    others = "networks.unet.UNet networks.unet.UNetConfig models.pixel_model.PixelModel"
    others += " models.base.GenerativeModel export.export backend.keep_compiled_code data.Source"
    others += " layers.mel_upsampler DDPM.sampling DiffWave.objective DiffWave.denoise"
    for name in [*(f"diffusion.{x}" for x in diffusion.split()), *others.split()]:
        assert pkgutil.resolve_name(f"kerasgen.{name}")
