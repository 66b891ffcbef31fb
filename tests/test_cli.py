import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
from click.testing import CliRunner
from PIL import Image

from kerasgen import audio, images, metrics, zoo
from kerasgen_cli import offers
from kerasgen_cli.main import main

pytestmark = pytest.mark.once
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", "torch")  # So that what `export` sets is undone.
    monkeypatch.setattr(zoo, "load", tiny.preset)


def run(*args, fails=False):
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def test_help_the_catalogue_and_wrong_names_need_no_backend():
    code = """
import sys
from click.testing import CliRunner
from kerasgen_cli.main import main
for line in sys.argv[1:]:
    print(CliRunner().invoke(main, line.split(), catch_exceptions=False).output)
print({"keras", "kerasgen"} & set(sys.modules))
"""
    said = {
        "--help": "Commands",
        "list": "Draws 28 x 28",
        "info sd_vae": "# sd_vae",
        "sample ddpm_fashon -o a.png": "Did you mean ddpm_fashion_mnist",
        "train dpm . -o run": "'dpm' is not one of",
        "train ddpm fotos -o run": "fotos does not exist",
        "train --from sd_vea . -o run": "Did you mean sd_vae",
        "train ddpm . -o ../run --set widhts=[8]": "Did you mean widths?",
        "train --from pixelcnn_mnist . -o ../run --set cell=row": "does not fit a PixelCNN",
        "train ddpm . -o ../run --minutes 0": "x>0",
        "sample diffwave_24khz -o a.wav": "cannot sample",
        "sample ddpm_fashion_mnist --label hat -o a.png": "ankle boot",
        "sample ddpm_cifar10 --temperature 1 -o a.png": "--temperature does not apply",
        "sample pixelcnn_mnist -o a.wav": "a.wav names no image format",
        "sample diffwave_digits -o a.png": "a.png names no audio format",
        "vocode diffwave_24khz mel.npy -o a.wav --recipe vocoss": "'vocos'",
        "vocode diffwave_24khz mell.npy -o a.wav": "'mell.npy' does not exist",
        "export sd_vae mel.npy": "mel.npy already exists",
    }
    Path("mel.npy").touch()
    output = tiny.run_python(code, *said)
    assert all(words in output for words in said.values()) and output.endswith("set()\n")


def test_the_record_of_what_is_offered_is_current():
    assert offers.recorded() == offers.current(), "Run `python -m kerasgen_cli.offers`."


def test_importing_the_package_prints_nothing():
    command = [sys.executable, "-c", "import keras, os; os.write(2, b'|'); import kerasgen"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not process.stdout and process.stderr.endswith("|")


def test_list_and_info():
    assert [line.split()[0] for line in run("list").splitlines()] == zoo.presets()
    assert "11 minutes" in run("info", "diffwave_ljspeech")
    assert "Did you mean" in run("info", "diffwave", fails=True)


def test_a_reader_that_leaves_early_is_no_error():
    command = [sys.executable, "-c", "from kerasgen_cli.main import main; main()", "list"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_demo_then_vocode_a_recording_and_both_mel_orders():
    run("demo")
    assert images.read("demo/demo.png").std() > 20
    model, wave = tiny.preset("diffwave_ljspeech"), audio.read("demo/demo.wav", 22050)
    mel = model.mel(wave)
    np.save("rows.npy", mel)
    np.save("columns.npy", mel.T)
    for source in ("demo/demo.wav", "rows.npy", "columns.npy"):
        run("vocode", "diffwave_ljspeech", source, "-o", "out.wav", "--seed", 0)
        made = audio.read("out.wav", 22050)[: len(wave)]
        assert tiny.decibels(made, model.vocode(mel, seed=0)[: len(wave)]) > 50
    np.save("lmnt.npy", audio.RECIPES["lmnt"](wave))
    run("vocode", "diffwave_ljspeech", "lmnt.npy", "--recipe", "lmnt", "-o", "out.wav")
    assert metrics.mel_distance(wave, audio.read("out.wav", 22050), model.mel_recipe) < 0.4
    np.save("full.npy", full := audio.RECIPES["vocos"](audio.resample(wave, 22050, 24000)).T)
    command = ("vocode", "diffwave_ljspeech", "full.npy", "-o", "out.wav")
    assert 'recipe="vocos"' in run(*command, fails=True)
    run(*command, "--recipe", "vocos", "--quality", "fast", "--seed", 0)
    expected = model.vocode(full.T, recipe="vocos", quality="fast", seed=0)
    assert tiny.decibels(audio.read("out.wav", 22050), expected) > 30
    assert "also an input" in run(
        "vocode", "diffwave_ljspeech", "out.wav", "-o", "./out.wav", fails=True
    )
    assert "no audio format" in run(
        "vocode", "diffwave_ljspeech", "out.wav", "-o", "a.txt", fails=True
    )


def test_sample_writes_a_grid_or_a_folder_with_classes_by_name_or_number():
    command = ("sample", "ddpm_fashion_mnist", "-n", 4, "--seed", 0, "--steps", 2)
    run(*command, "--label", "bag", "--label", 1, "-o", "grid.png")
    run(*command, "--label", 8, "--label", "trouser", "-o", "folder")
    expected = tiny.preset("ddpm_fashion_mnist").sample(4, labels=[8, 1, 8, 1], steps=2, seed=0)
    np.testing.assert_array_equal(
        [images.read(p, 1) for p in sorted(Path("folder").iterdir())], expected
    )
    np.testing.assert_array_equal(images.read("grid.png", 1)[30:, 30:], expected[3])
    assert "already exists" in run(*command, "-o", "folder", fails=True)
    assert "ankle boot" in run(*command, "--label", "hat", "-o", "a.png", fails=True)
    assert "cannot sample" in run("sample", "diffwave_ljspeech", "-o", "a.png", fails=True)


def test_inpaint_and_export():
    preset, mask = FIXTURES / "pixelcnn", np.tri(5, 6, dtype=bool)
    images.write("in.png", tiny.IMAGES[0])
    Image.fromarray(mask).save("mask.png")
    run("inpaint", preset, "in.png", "mask.png", "-o", "out.png")
    changed = (images.read("out.png") != tiny.IMAGES[0]).any(axis=-1)
    np.testing.assert_array_equal(changed, mask)
    assert "--steps does not apply" in run("export", preset, "out", "--steps", 3, fails=True)
    run("export", preset, "out")
    assert Path("out/saved_model.pb").exists()


def test_images_as_people_save_them_read_alike():
    grey = tiny.IMAGES[0, ..., 0]
    plain, rotated = Image.fromarray(grey), Image.Exif()
    rotated[0x0112] = 6
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    plain.convert("P").save("palette.png")
    plain.convert("RGBA").save("alpha.png")
    plain.convert("CMYK").save("print.tiff")
    plain.rotate(90, expand=True).save("camera.png", exif=rotated)
    for path in Path().iterdir():
        np.testing.assert_array_equal(images.read(path, 1)[..., 0], grey, str(path))


def test_six_channels_of_floats_train_score_and_sample_to_npy_and_tiff():
    np.save("fields.npy", np.concatenate([tiny.FIELDS[:, :, :5]] * 2, axis=-1))
    run("train", "ddpm", "fields.npy", "-o", "run", "--steps", 1, "--set", "widths=[8]")
    assert "Fréchet" in run("evaluate", Path("run").resolve(), "fields.npy")
    command = ("sample", Path("run").resolve(), "-n", 2, "--seed", 0, "-o")
    assert ".tiff or .npy" in run(*command, "grid.png", fails=True)
    run(*command, "all.npy")
    run(*command, "each")
    each = [images.read_values(path, 6) for path in sorted(Path("each").glob("*.tiff"))]
    np.testing.assert_array_equal(each, np.load("all.npy"))
    assert 265 <= np.load("all.npy")[..., 0].min() < 295


def test_pairs_upsampling_and_signals_each_train_and_generate():
    brief = ("--steps", 1, "--set", "widths=[8]", "--set", "timesteps=3")
    for i, image in enumerate(tiny.IMAGES[:3]):
        images.write(f"targets/{i}.png", image)
        images.write(f"inputs/{i}.png", image[..., :1])
    run("train", "ddpm", "targets", "--given", "inputs", "-o", "paired", *brief)
    run("sample", "paired", "--given", "inputs/1.png", "-o", "made.npy", "--seed", 0)
    expected = zoo.load("paired").sample(condition=tiny.IMAGES[1, ..., :1], seed=0)
    np.testing.assert_array_equal(np.load("made.npy"), expected)
    assert "--given" in run("sample", "paired", "-o", "made.png", fails=True)
    assert "examples" in run("evaluate", "paired", "targets", "--given", "inputs")

    run("train", "ddpm", "targets", "--upsample", 3, "-o", "enlarger", *brief)
    run("upsample", "enlarger", "targets/0.png", "-o", "large.png")
    assert images.shape_of("large.png") == (15, 18, 3)

    np.savetxt("series.csv", tiny.FIELDS.reshape(-1, 3), delimiter=",")
    run("train", "ddpm", "series.csv", "--length", 12, "-o", "series", *brief)
    run("sample", "series", "-n", 2, "-o", "made.npy")
    assert np.load("made.npy").shape == (2, 12, 3)


def test_messages_speak_to_users_of_the_command(monkeypatch):
    images.write("photos/a.png", tiny.IMAGES[0])
    inpaint = ("inpaint", "pixelcnn_mnist", "photos/a.png", "photos/a.png", "-o", "b.png")
    assert "takes 28 by 28. Resize or crop it" in run(*inpaint, fails=True)
    for start in (["ddpm"], ["--from", "ddpm_fashion_mnist"]):
        misspelt = run("train", *start, "photos", "-o", "run", "--set", "widhts=[8]", fails=True)
        assert "Did you mean widths?" in misspelt and "attention_levels" in misspelt
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    assert 'pip install ".[onnx]"' in run("export", FIXTURES / "ddpm", "a.onnx", fails=True)
    monkeypatch.setenv("KERASGEN_CACHE", "photos/a.png/cache")
    assert "Set KERASGEN_CACHE" in run("train", "ddpm", "photos", "-o", "run", fails=True)


def test_a_whole_process_writes_nothing_to_stderr():
    command = [sys.executable, "-c", "from kerasgen_cli.main import main; main()"]
    command += ["sample", FIXTURES / "pixelcnn", "-n", "1", "-o", "a.png"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Wrote a.png" in process.stdout and not process.stderr
