"""Pictures beyond 8 bits, or of many channels, on their way into a model."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import tiny
from hypothesis import given, strategies
from PIL import Image, ImageOps

import kerasgen
from kerasgen import data, images

pytestmark = pytest.mark.once
RAMP = np.linspace(0, 1, 64).reshape(8, 8, 1)


def save(path, values, **options):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(values))
    else:
        plain = values[..., 0] if values.shape[2] == 1 else values
        layout = {"planarconfig": "contig"} if plain.ndim == 3 else {}
        kind = "rgb" if values.shape[2] == 3 else "minisblack"
        tifffile.imwrite(path, plain, photometric=kind, **{**layout, **options})


def ddpm(channels=1, **options):
    return kerasgen.DDPM((8, 8, channels), widths=(8,), timesteps=10, **options)


@pytest.mark.parametrize(
    ("suffix", "dtype", "low", "high", "channels", "options"),
    [
        (".tif", np.uint16, 80, 4095, 1, {}),
        (".png", np.uint16, 80, 4095, 1, {}),
        (".png", np.uint16, 80, 4095, 3, {}),
        (".tif", np.uint16, 0, 16383, 3, {"compression": "lzw"}),
        (".tif", np.int16, -1024, 3071, 1, {"byteorder": ">"}),
        (".tif", np.float32, 267, 300, 1, {}),
        (".tif", np.float32, 0, 1.02, 3, {}),
        (".tif", np.float64, -1000, 2000, 6, {}),
    ],
)
def test_a_run_gets_every_level_under_one_saved_range(
    tmp_path, suffix, dtype, low, high, channels, options
):
    whole = (low + (high - low) * RAMP.repeat(channels, axis=2)).astype(dtype)
    darker = np.minimum(whole, whole[3, 0])
    for i, values in enumerate((whole, darker)):
        save(tmp_path / f"data/{i}{suffix}", values, **options)
    kerasgen.train("ddpm", tmp_path / "data", tmp_path / "run", steps=1, widths=(8,), verbose=False)
    model = kerasgen.zoo.load(tmp_path / "run/preset")
    np.testing.assert_allclose(model.value_range, [[low] * channels, [high] * channels], rtol=1e-6)
    x, _ = model.examples_from(data.image_folder(tmp_path / "data"))
    np.testing.assert_allclose(sorted(x, key=np.sum), [darker, whole], rtol=1e-6)
    made = model.sample(2, steps=2, seed=0)
    assert made.dtype == np.float32 and low <= made.min() < made.max() <= high


def test_ordinary_values_in_a_wide_type_stay_ordinary_pictures(tmp_path):
    save(tmp_path / "data/a.tif", grey := np.int32(RAMP * 255))
    options = {"steps": 1, "widths": (8,), "verbose": False}
    model = kerasgen.train("ddpm", tmp_path / "data", tmp_path / "run", **options)
    assert model.value_range == (0, 255)
    np.testing.assert_array_equal(data.image_folder(tmp_path / "data").arrays()[0][0], grey)


@pytest.mark.parametrize("value_range", [(0, 255), (0, 1), (-1, 1), (0, 65535)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_white_is_white_in_every_range(tmp_path, dtype, value_range):
    save(tmp_path / "a.png", (RAMP * np.iinfo(dtype).max).round().astype(dtype))
    model = ddpm(value_range=value_range)
    x, _ = model.examples_from(data.image_folder(tmp_path))
    unit = model.space.to_unit(model.space.checked(x))
    np.testing.assert_allclose(unit[0], 2 * RAMP - 1, atol=1 / np.iinfo(dtype).max + 1e-6)


def test_values_that_a_model_would_flatten_are_refused(tmp_path):
    for name, values in {
        "a.png": np.uint16(RAMP * 4095),
        "b.tif": np.float32(267 + 99 * RAMP),
    }.items():
        save(path := tmp_path / name[0] / name, values)
        with pytest.raises(ValueError, match='"auto"'):
            ddpm().fit(data.image_folder(path.parent))
        with pytest.raises(ValueError, match=f"{name} holds values .* read_values|read_values"):
            images.read(path)
    with pytest.raises(ValueError, match="different types"):
        data.image_folder(tmp_path)
    save(tmp_path / "a/plain.png", np.uint8(RAMP * 255))
    with pytest.raises(ValueError, match=r"a\.png holds values from 0 to 4095"):
        data.image_folder(tmp_path / "a").arrays()


def test_a_nan_and_a_stack_are_errors_that_name_the_file(tmp_path):
    save(tmp_path / "hole/a.tif", np.float32(np.where(RAMP > 0.9, np.nan, RAMP)))
    with pytest.raises(ValueError, match=r"a\.tif .*NaN"):
        data.image_folder(tmp_path / "hole").arrays()
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 8, 8), np.uint16))
    with pytest.raises(ValueError, match=r"stack\.tif .*stack of shape"):
        images.read(tmp_path / "stack.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_tiff_of_any_depth_reads_upright_and_has_that_shape(tmp_path, orientation):
    grey, exif = tiny.IMAGES[0, ..., :1], Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(grey[..., 0]).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        expected = np.array(ImageOps.exif_transpose(image))[..., None]
    for values in (grey, np.float32(grey)):
        save(path := tmp_path / "a.tif", values, extratags=[(0x0112, "H", 1, orientation)])
        np.testing.assert_array_equal(images.read_values(path, 1), expected)
        assert images.shape_of(path) == expected.shape


def test_deep_transparency_lies_on_white_and_resizing_keeps_the_units(tmp_path):
    clear = np.full((16, 16, 4), 1000, np.uint16)
    clear[:8, :, 3], clear[8:, :, 3] = 0, 65535
    save(tmp_path / "a.png", clear)
    small = images.read_values(tmp_path / "a.png", 1, (8, 8))
    assert (small[0] == 65535).all() and (small[-1] == 1000).all() and small.min() == 1000
    np.testing.assert_array_equal(images.read_values(tmp_path / "a.png", 4), clear)


@given(strategies.integers(1, 7), strategies.sampled_from(["uint8", "uint16", "float32"]))
def test_any_channels_survive_a_tiff(tmp_path_factory, channels, dtype):
    values = np.random.default_rng(0).uniform(0, 255, (5, 6, channels)).astype(dtype)
    images.write(path := tmp_path_factory.mktemp("tiff") / "a.tiff", values)
    np.testing.assert_array_equal(images.read_values(path, channels), values)
