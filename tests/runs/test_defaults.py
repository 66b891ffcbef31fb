"""What `train` chooses, and what it says of that."""

import re

import numpy as np
import pytest
import tiny
from click.testing import CliRunner

import kerasgen
from kerasgen import images, zoo
from kerasgen.backend import devices
from kerasgen.runs import new_model, optimizing, report
from kerasgen_cli.main import main

pytestmark = pytest.mark.once
SMALL = {"architecture": "fast", "widths": (8, 8), "head_width": 4, "middle_blocks": 1}


def folder(path, sizes, opacity=None):
    for i, size in enumerate(sizes):
        picture = np.full((*size, 4), 40 * i, np.uint8)
        picture[..., 3], picture[:9, :9, 3] = 255, opacity or 0
        images.write(path / f"{i}.png", picture[..., : 3 if opacity is None else 4])
    return path


def chosen(data, family="ddpm", channels=None):
    shape = new_model.Shape(None, channels, None)
    return new_model.for_data(family, None, data, shape, None, {})


@pytest.mark.parametrize(
    ("sizes", "opacity", "channels", "expected"),
    [
        ([(300, 200), (150, 400)], None, None, (64, 64, 3)),
        ([(50, 70), (60, 52)], 255, None, (48, 48, 3)),
        ([(40, 56)] * 2, 0, None, (40, 56, 4)),
        ([(40, 56)] * 2, 0, 1, (40, 56, 1)),
    ],
)
def test_the_size_and_transparency_follow_the_pictures(
    tmp_path, sizes, opacity, channels, expected
):
    model, _ = chosen(folder(tmp_path, sizes, opacity), channels=channels)
    assert (model.image_shape, model.architecture) == (expected, "fast")


def test_a_gpu_gets_larger_pictures_and_batches_and_a_wider_network(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    model, _ = chosen(folder(tmp_path, [(300, 200), (150, 400)]))
    assert (model.image_shape, model.default_batch_size) == ((128, 128, 3), 64)
    assert (model.patch, model.widths) == (4, (96, 192, 384))
    assert chosen(tmp_path, "pixelcnn")[0].image_shape == (32, 32, 3)


def test_the_colour_behind_transparency_does_not_matter_and_a_jpeg_shows_white(tmp_path):
    pictures = chosen(folder(tmp_path / "icons", [(16, 16)] * 3, 0))[1].arrays()[0]
    assert (pictures[:, 0, 0] == (255, 255, 255, 0)).all() and len(np.unique(pictures[:, -1])) == 4
    images.write(tmp_path / "clear.jpg", np.zeros((8, 8, 4), np.uint8))
    assert images.read(tmp_path / "clear.jpg").min() == 255


def test_a_run_keeps_its_size_and_channels_where_the_defaults_have_changed(tmp_path, monkeypatch):
    data = folder(tmp_path / "photos", [(90, 80), (70, 99)], 0)
    with monkeypatch.context() as earlier:
        earlier.setattr(kerasgen.data.Source, "form_within", lambda source, side: source.form)
        kerasgen.train("ddpm", data, tmp_path / "run", steps=1, **SMALL)
    model = kerasgen.train("ddpm", data, tmp_path / "run", steps=2, **SMALL)
    assert (model.image_shape, model.step_count) == ((32, 32, 3), 2)


def test_it_says_what_it_chose_what_the_budget_buys_and_that_it_is_too_little(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "_PACING_SECONDS", 0)
    np.save(tmp_path / "x.npy", tiny.IMAGES)
    arguments = ["train", "ddpm", tmp_path / "x.npy", "-o", tmp_path / "run", "--steps", 3]
    arguments += ["--optimizer", "adamw", "--precision", "mixed_bfloat16", "--channels", 1]
    said = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stderr
    assert re.search(r'"unet".* 8 images of 5 x 6 x 1.*AdamW at 0.0005, in mixed_bfloat16', said)
    assert "step 1, loss" in said and "buys 3 steps. That is too few" in said
    assert "ended at step 3. That is too few" in said
    assert (tmp_path / "run/log.txt").read_text() in said
    assert zoo.load(tmp_path / "run/preset").dtype_policy.name == "float32"


def test_adam_is_chosen_only_where_muon_would_take_most_of_the_time(monkeypatch):
    model = tiny.CASES["ddpm"]()
    monkeypatch.setattr(model.network, "count_params", lambda: 35_700_000)
    kinds = [type(optimizing.optimizer_for(model, None, batch)).__name__ for batch in (4, 32)]
    assert kinds == ["Adam", "Muon"]


@pytest.mark.parametrize("option", [{"optimizer": "sgd"}, {"precision": "half"}, {"channels": 0}])
def test_a_wrong_choice_is_refused_before_the_folder_is_made(tmp_path, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        kerasgen.train("ddpm", tiny.IMAGES, tmp_path / "run", **option)
    assert not (tmp_path / "run").exists()
