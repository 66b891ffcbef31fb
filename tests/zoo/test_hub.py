import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import pytest
import tiny

import kerasgen
from kerasgen import images, zoo
from kerasgen.zoo.weights import weights_of

pytestmark = pytest.mark.once


@pytest.fixture
def model():
    return tiny.scramble(tiny.CASES["pixelcnn"]())


def test_a_saved_folder_has_a_card_with_metadata_and_a_sample(model, tmp_path):
    zoo.save(model, tmp_path / "images")
    card = huggingface_hub.ModelCard.load(tmp_path / "images/README.md")
    assert card.data.library_name == "keras" and "(sample.png)" in card.text
    first = images.read(tmp_path / "images/sample.png")[:5, :6]
    np.testing.assert_array_equal(first, model.sample(1, labels=0, seed=0)[0])
    zoo.save(tiny.CASES["diffwave_labels"](), tmp_path / "audio")
    assert (tmp_path / "audio/sample.flac").stat().st_size > 100


def test_a_published_model_loads_at_each_revision_and_then_offline(hub, model, monkeypatch):
    first, old = zoo.publish(model, "me/toy"), weights_of(model)
    zoo.publish(tiny.scramble(model), "hf://me/toy")
    assert hub.private == {"me/toy": True}
    assert "PixelCNN" in zoo.info("hf://me/toy")
    assert not any("weights" in path for path in hub.requests)
    np.testing.assert_equal(weights_of(zoo.load("hf://me/toy")), weights_of(model))
    np.testing.assert_equal(weights_of(zoo.load(first)), old)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    np.testing.assert_equal(weights_of(zoo.load("hf://me/toy", revision=first[-40:])), old)
    with pytest.raises(ConnectionError, match="HF_HUB_OFFLINE"):
        zoo.load("hf://me/other")
    assert not hub.requests


def test_only_the_presets_own_files_are_published(hub, model, tmp_path):
    zoo.save(model, tmp_path / "preset")
    (tmp_path / "preset/diary.txt").write_text("private")
    zoo.publish(tmp_path / "preset", "me/toy", private=False)
    assert hub.private == {"me/toy": False}
    assert set(hub.commits["me/toy"]["main"]) == {
        "preset.json",
        "weights.npz",
        "README.md",
        "sample.png",
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sha256": "0" * 64}, "truncated or altered"),
        ({"format": 99}, "Upgrade kerasgen"),
        ({"family": "Lambda"}, "names a class"),
        ({"config": {"dtype": {"class_name": "system", "module": "os"}}}, "names a class"),
        ({"weights": "../../elsewhere.npz"}, "no other files"),
        ({"diffusers": {"source": "../../elsewhere"}}, "'owner/name'"),
    ],
)
def test_a_bad_repository_gets_a_clear_error(hub, model, tmp_path, change, message):
    zoo.save(model, tmp_path / "preset", sample=False)
    files = {path.name: path.read_bytes() for path in (tmp_path / "preset").iterdir()}
    manifest = json.dumps({**json.loads(files["preset.json"]), **change}).encode()
    hub.commit("me/bad", {**files, "preset.json": manifest})
    with pytest.raises(ValueError, match=message):
        zoo.load("hf://me/bad")
    with pytest.raises(ValueError, match="The hub has no me/missing"):
        zoo.load("hf://me/missing")


def test_two_processes_load_one_preset_at_once(hub, model):
    zoo.publish(model, "me/toy")
    code = "from kerasgen import zoo; print(zoo.load('hf://me/toy').sample(seed=0).tolist())"
    with ThreadPoolExecutor() as pool:
        outputs = set(pool.map(tiny.run_python, [code] * 2))
    assert outputs == {f"{model.sample(seed=0).tolist()}\n"}


def test_a_private_upload_never_goes_to_a_public_repository(hub, model):
    zoo.publish(model, "me/toy", private=False)
    before = hub.commits["me/toy"]["main"]
    with pytest.raises(ValueError, match="is public, so nothing was uploaded"):
        zoo.publish(tiny.scramble(model), "me/toy")
    assert hub.commits["me/toy"]["main"] == before


def test_a_run_publishes_the_weights_that_it_loads_and_its_edited_card(hub, tmp_path):
    run, options = tmp_path / "run", {**tiny.CASES["pixelcnn"].keywords, "verbose": False}
    kerasgen.train("pixelcnn", tiny.IMAGES, run, steps=1, **options)
    (run / "preset/README.md").write_text("# Mine")
    shutil.move(run / "preset", tmp_path / "older")
    kerasgen.train("pixelcnn", tiny.IMAGES, run, steps=3, **options)
    shutil.copytree(tmp_path / "older", run / "preset", dirs_exist_ok=True)  # As if interrupted.
    address = zoo.publish(run, "me/toy")
    np.testing.assert_equal(weights_of(zoo.load(address)), weights_of(zoo.load(run)))
    assert zoo.info(address) == "# Mine"


@pytest.mark.parametrize(("status", "advice"), [(403, "refused"), (429, "wait"), (503, "later")])
def test_a_hub_that_answers_with_an_error_is_not_called_offline(hub, monkeypatch, status, advice):
    monkeypatch.setattr(hub.RequestHandlerClass, "do_GET", lambda self: self.reply({}, status))
    with pytest.raises(ConnectionError, match=f"answered {status}.*{advice}"):
        zoo.load("hf://me/toy")
