import hashlib
import json
import shutil

import keras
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
        sum(p.stat().st_size for name in zoo.presets() for p in zoo.folder(name).iterdir()) < 35e6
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
