import numpy as np
import pytest
import soundfile
import tiny
from PIL import Image

import kerasgen
from kerasgen import audio, data, images

pytestmark = pytest.mark.once
ROWS, COLUMNS = np.mgrid[:32, :48]
PICTURE = np.stack([ROWS * 8, COLUMNS * 5, 255 - ROWS * 4], axis=-1).astype(np.uint8)
CLEAN = Image.fromarray(PICTURE)
GREY = CLEAN.convert("L")


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    CLEAN.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=98)


def clutter(folder):
    for name in (".DS_Store", "._a.png", "._a.wav", "Thumbs.db", "notes.txt", "__MACOSX/a.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"\0junk")


def tone(rate, seconds=0.3):
    time = np.arange(round(rate * seconds)) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * time / seconds) ** 2


@pytest.mark.parametrize(
    ("name", "save", "like", "error"),
    [
        ("a b é 猫.PNG", CLEAN.save, CLEAN, 0),
        ("a.bmp", CLEAN.save, CLEAN, 0),
        ("a.tiff", CLEAN.save, CLEAN, 0),
        ("a.webp", lambda path: CLEAN.save(path, lossless=True), CLEAN, 0),
        ("a.JPG", lambda path: CLEAN.save(path, quality=98), CLEAN, 2),
        ("turned.jpeg", turned, CLEAN, 2),
        ("palette.png", CLEAN.quantize().save, CLEAN, 3),
        ("alpha.png", CLEAN.convert("RGBA").save, CLEAN, 0),
        ("clear.png", Image.new("RGBA", (9, 9), (9, 0, 0, 0)).save, Image.new("L", (9, 9), 255), 0),
        ("cmyk.tif", CLEAN.convert("CMYK").save, CLEAN, 0),
        ("cmyk.jpg", lambda path: CLEAN.convert("CMYK").save(path, quality=98), CLEAN, 2),
        ("large.png", CLEAN.resize((480, 320)).save, CLEAN, 1),
        ("grey.png", GREY.save, GREY, 0),
        ("deep.png", Image.fromarray(np.array(GREY, np.uint16) * 257).save, GREY, 0),
    ],
)
def test_a_picture_as_people_have_it_equals_a_clean_one(tmp_path, name, save, like, error):
    like.convert("RGB").save(tmp_path / "clean.png")
    save(tmp_path / name)
    clutter(tmp_path)
    (first, second), labels = data.image_folder(tmp_path, size=(16, 16)).arrays()
    assert labels is None and first.shape == (16, 16, 3)
    assert np.abs(first.astype(int) - second).mean() <= error


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "decibels"),
    [
        ("a b é.WAV", 8000, "PCM_U8", 28),
        ("a.wav", 44100, "PCM_16", 60),
        ("a.wav", 48000, "PCM_24", 60),
        ("a.wav", 96000, "PCM_32", 60),
        ("a.wav", 11025, "FLOAT", 60),
        ("a.flac", 22050, None, 60),
        ("a.ogg", 44100, None, 25),
        ("a.MP3", 44100, None, 25),
    ],
)
def test_a_recording_as_people_have_it_equals_a_clean_one(tmp_path, name, rate, subtype, decibels):
    soundfile.write(tmp_path / name, tone(rate)[:, None] * [0.5, 1.5], rate, subtype)
    clutter(tmp_path)
    (clip,), _ = data.audio_folder(tmp_path, 8000).arrays()
    assert tiny.decibels(clip[:2399], tone(8000)[:2399]) > decibels


def test_sub_folders_are_classes_whose_names_the_model_keeps(tmp_path):
    for name, grey in (("dark", 20), ("light", 220), ("mid", 120)):
        for i in range(3):
            images.write(tmp_path / f"data/{name}/{i}.png", np.full((9 + i, 9, 1), grey, np.uint8))
    source, model = data.image_folder(tmp_path / "data"), tiny.CASES["pixelcnn"]()
    assert source.form == (32, 32, 1)
    model.compile()
    model.fit(source, validation_split=0.3, verbose=0)
    model.save(tmp_path / "model.keras")
    assert kerasgen.zoo.load(tmp_path / "model.keras").class_names == ("dark", "light", "mid")
    x, y = tiny.CASES["pixelcnn"](class_names=["mid", "dark", "light"]).examples_from(source)
    np.testing.assert_array_equal(x[:, 0, 0, 0], np.array([120, 20, 220])[y])
    with pytest.raises(ValueError, match=r"class_names=data.class_names"):
        tiny.CASES["pixelcnn"](class_names="abc").fit(source)
    images.write(tmp_path / "data/loose.png", PICTURE)
    with pytest.raises(ValueError, match=r"loose.png is in none"):
        data.image_folder(tmp_path / "data").arrays()


def test_lj_speechs_layout_and_clips_shorter_than_a_crop_train(tmp_path):
    audio.write(tmp_path / "wavs/short.wav", tone(22050, 0.01), 22050)
    audio.write(tmp_path / "other/ignored.wav", tone(22050), 22050)
    (tmp_path / "metadata.csv").write_text("short|Hello.|Hello.\n")
    source, model = data.audio_folder(tmp_path), tiny.CASES["diffwave_fast"]()
    assert (source.form, source.class_names, len(source.arrays()[0])) == (22050, None, 1)
    model.compile()
    assert np.isfinite(model.fit(source, verbose=0).history["loss"]).all()


def test_bad_folders_and_files_are_named(tmp_path, monkeypatch):
    clutter(tmp_path)
    for load in (data.image_folder, data.audio_folder):
        with pytest.raises(ValueError, match="holds no"):
            load(tmp_path)
    CLEAN.save(tmp_path / "cut.png")
    audio.write(tmp_path / "long.wav", tone(8000, 2), 8000)
    with monkeypatch.context() as patch:
        patch.setattr(images, "MOST_PIXELS", 1000)
        patch.setattr(data.folders, "LONGEST_RECORDING", 1)
        with pytest.raises(ValueError, match=r"cut.png .* over 1,000 pixels"):
            data.image_folder(tmp_path)
        with pytest.raises(ValueError, match=r"long.wav is over an hour"):
            data.audio_folder(tmp_path)
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:80])
    (tmp_path / "memo.m4a").write_bytes(b"\0\0\0 ftypM4A ")
    for load, name in ((data.image_folder, "cut.png"), (data.audio_folder, "memo.m4a")):
        with pytest.raises(ValueError, match=name):
            load(tmp_path).arrays()


def pictures(root, *folders):
    """A picture in each folder, whose grey level is the folder's place in the list."""
    for level, folder in enumerate(folders):
        images.write(root / folder / "a.png", np.full((4, 4, 1), level, np.uint8))


@pytest.mark.parametrize(
    ("train", "held_out"), [("train", "test"), ("Training", "VAL"), ("TRAIN", "dev")]
)
def test_split_folders_are_no_classes_and_never_mix(tmp_path, train, held_out):
    pictures(tmp_path, f"{train}/cat", f"{train}/dog", f"{held_out}/cat", f"{held_out}/dog")
    for split, levels in (("train", {0, 1}), ("test", {2, 3})):
        source = data.load(tmp_path, "images", split)
        assert source.class_names == ("cat", "dog") and set(source.arrays()[0].ravel()) == levels


def test_recordings_are_split_likewise(tmp_path):
    for folder, seconds in (("train", 0.2), ("test", 0.3)):
        audio.write(tmp_path / folder / "a.wav", tone(8000, seconds), 8000)
    assert list(map(len, data.audio_folder(tmp_path).arrays()[0])) == [1600]


def test_a_train_may_be_a_class_and_training_data_is_never_taken_as_held_out(tmp_path):
    pictures(
        tmp_path, "vehicles/train", "vehicles/bus", "only/train", "odd/train", "odd/test", "odd/x"
    )
    assert data.image_folder(tmp_path / "vehicles").class_names == ("bus", "train")
    with pytest.raises(ValueError, match="x is in none"):
        data.image_folder(tmp_path / "odd")
    with pytest.raises(ValueError, match="not one for 'test'"):
        data.load(tmp_path / "only", "images", "test")
    np.savez(tmp_path / "only.npz", x_train=tiny.IMAGES)
    with pytest.raises(ValueError, match="not one for 'test'"):
        data.load(tmp_path / "only.npz", "images", "test")
    np.savez(tmp_path / "held.npz", test_images=tiny.IMAGES)
    with pytest.raises(ValueError, match="not one for 'train'"):
        data.load(tmp_path / "held.npz", "images")
