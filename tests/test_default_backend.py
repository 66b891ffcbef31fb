"""The command, runs, the zoo and scores, each with a known result, on TensorFlow."""

import json

import numpy as np
import pytest
import tiny
from click.testing import CliRunner

from kerasgen import images, zoo
from kerasgen_cli.main import main

pytestmark = pytest.mark.tensorflow


def run(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i, image in enumerate(tiny.IMAGES):
        images.write(f"photos/{'train' if i < 5 else 'test'}/{i}.png", image)


def test_an_untrained_preset_of_four_levels_scores_two_bits_on_the_test_part():
    zoo.save(tiny.CASES["multiscale"](), "preset", sample=False)
    scores = json.loads(run("evaluate preset photos -n 1 --json"))
    assert scores["bits per dimension"] == pytest.approx(2) and scores["split"] == "test"


def test_the_command_trains_resumes_and_samples_a_family_from_a_module():
    for steps in (2, 3):
        run(f"--import vae train vae photos -o run --steps {steps} --set width=8")
    assert zoo.load("run/checkpoint.keras").step_count == 3 and "VAE" in run("info run")
    run("sample run -n 2 --seed 0 -o samples.npy")
    np.testing.assert_array_equal(np.load("samples.npy"), zoo.load("run/preset").sample(2, seed=0))
