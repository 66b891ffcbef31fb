import hashlib
import json
import shutil
import zipfile

import huggingface_hub
import keras
import numpy as np
import pytest
import tiny
from hypothesis import given, strategies

import kerasgen
from kerasgen import zoo
from kerasgen.zoo.weights import weights_of

pytestmark = pytest.mark.once
BUNDLED = [name for name in zoo.presets() if (zoo.folder(name) / "weights.npz").exists()]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preset")
    zoo.save(tiny.CASES["pixelcnn"](), folder)
    return folder


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "preset")


def edit(folder, **changes):
    path = folder / "preset.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def test_presets_have_cards_recipes_and_fit_the_wheel():
    for name in zoo.presets():
        assert zoo.info(name).startswith(f"# {name}\n")
    assert all((zoo.folder(name) / "recipe.json").exists() for name in BUNDLED)
    assert (
        sum(p.stat().st_size for name in zoo.presets() for p in zoo.folder(name).iterdir()) < 40e6
    )


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("vqvae_cifar10", "111ef8bad9754d14"),
        ("vqvae_cifar10_v2", "6936e5d16aaf8853"),
        ("vqvae_fashion_mnist", "27967051c69bed53"),
    ],
)
def test_released_autoencoders_never_change(name, digest):
    """Users' code grids depend on them. A better autoencoder needs a new name, not a new digest."""
    weights = weights_of(zoo.load(name))
    parts = [weights[key].astype("<f4") for key in sorted(weights) if key.startswith("network")]
    assert hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16] == digest


def test_an_unknown_name_lists_near_matches():
    with pytest.raises(ValueError, match="Did you mean diffwave_ljspeech"):
        zoo.load("diffwave-lj")


def test_a_bare_name_is_the_preset_and_a_dotted_one_the_folder(saved, monkeypatch):
    monkeypatch.chdir(saved.parent)
    saved.rename("diffwave_ljspeech")
    assert isinstance(zoo.load("diffwave_ljspeech"), kerasgen.DiffWave)
    assert isinstance(zoo.load("./diffwave_ljspeech"), kerasgen.PixelCNN)


def test_altered_weights_are_refused(saved):
    (saved / "weights.npz").write_bytes((saved / "weights.npz").read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated or altered"):
        zoo.load(saved)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3}, "Upgrade"),
        ({"family": "os.system"}, "names a class"),
        ({"config": {"dtype": {"class_name": "Lambda", "config": {}}}}, "names a class"),
        ({"diffusers": {}}, "needs a .source."),
        ({"config": {"novelty": 1}}, "does not fit"),
    ],
)
def test_a_foreign_manifest_is_refused(saved, changes, message):
    edit(saved, **changes)
    with pytest.raises(ValueError, match=message):
        zoo.load(saved)


@given(strategies.binary() | strategies.sampled_from([b"[]", b"{}", b'{"format": "1"}', b"null"]))
def test_any_damaged_manifest_is_a_clear_error(tmp_path_factory, content):
    folder = tmp_path_factory.mktemp("damaged")
    (folder / "preset.json").write_bytes(content)
    with pytest.raises(ValueError, match="is damaged"):
        zoo.load(folder)


def test_overrides_never_leave_weights_random(saved):
    assert zoo.load(saved, class_names=["a", "b"], image_shape=(4, 4, 3)).num_classes == 2
    with pytest.raises(ValueError, match="cannot be used with"):
        zoo.load(saved, width=9)
    with pytest.raises(ValueError, match="holds a PixelCNN, not a DDPM"):
        kerasgen.DDPM.from_preset(saved)


def test_saving_never_replaces_anything(saved):
    with pytest.raises(FileExistsError):
        zoo.save(tiny.CASES["pixelcnn"](), saved)


def test_a_keras_file_with_code_is_refused(tmp_path):
    x, t = keras.Input(tiny.SHAPE), keras.Input(())
    network = keras.Model([x, t], keras.layers.Lambda(lambda x: x)(x) * t[:, None, None, None])
    kerasgen.DDPM(tiny.SHAPE, network=network).save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="arbitrary code"):
        zoo.load(tmp_path / "model.keras")


@pytest.mark.parametrize("damage", [lambda x: x[:-900], lambda x: x[:999] + b"??" + x[1001:]])
def test_a_cut_or_altered_keras_file_is_called_damaged(tmp_path, damage):
    tiny.CASES["pixelcnn"]().save(path := tmp_path / "model.keras")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"model\.keras is cut short or damaged"):
        zoo.load(path)


def test_a_preset_with_the_stray_array_of_older_numpy_loads(saved):
    expected = weights_of(zoo.load(saved))
    with zipfile.ZipFile(saved / "weights.npz", "a") as old, old.open("allow_pickle.npy", "w") as f:
        np.save(f, False)
    edit(saved, sha256=kerasgen.files.sha256(saved / "weights.npz"))
    np.testing.assert_equal(weights_of(zoo.load(saved)), expected)


def test_an_existing_empty_folder_is_filled_and_not_replaced(tmp_path):
    """Windows cannot replace a folder, and nor can Linux replace a mounted one."""
    before = tmp_path.stat().st_ino
    zoo.save(tiny.CASES["pixelcnn"](), tmp_path, sample=False)
    assert tmp_path.stat().st_ino == before and len(list(tmp_path.iterdir())) == 3


def test_licence_credit_and_base_carry_over_every_way_of_saving(tmp_path):
    model = zoo.load("diffwave_digits", num_classes=2)
    zoo.save(model, tmp_path / "saved", sample=False)
    zoo.save(zoo.load(tmp_path / "saved"), tmp_path / "twice", sample=False)
    model.save(tmp_path / "model.keras")
    zoo.save(zoo.load(tmp_path / "model.keras"), tmp_path / "via_keras", sample=False)
    options = {"steps": 1, "batch_size": 1, "length": 256, "verbose": False}
    data = (tiny.WAVES, tiny.LABELS)
    kerasgen.train(None, data, tmp_path / "run", preset="diffwave_digits", **options)
    for name in ("saved", "twice", "via_keras", "run/preset"):
        card = huggingface_hub.ModelCard.load(tmp_path / name / "README.md")
        assert card.data.license == "cc-by-sa-4.0" and str(tmp_path) not in card.text
        assert "Based on `diffwave_digits`" in card.text and "Free Spoken Digit" in card.text


def test_every_card_has_a_credit_to_carry_over():
    assert all("## Credit" in zoo.info(name) for name in zoo.presets())
