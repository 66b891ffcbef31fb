"""Upsampling, and the tiles by which it and inpainting take any size."""

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import kerasgen
from kerasgen import images, metrics, zoo
from kerasgen.models.ddpm import resampling, tiling

pytestmark = pytest.mark.once
sides = st.integers(1, 40)


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@given(sides, sides)
def test_resampling_is_pillows_bicubic(old, new):
    row = noise(1, old)
    theirs = Image.fromarray(row).resize((new, 1), Image.BICUBIC)
    np.testing.assert_allclose(row @ resampling.cubic(old, new), theirs, atol=1e-5)


@given(sides, st.integers(2, 8))
def test_shrinking_undoes_faithful_enlarging(side, factor):
    there_and_back = resampling.faithful(side, side * factor) @ resampling.cubic(
        side * factor, side
    )
    np.testing.assert_allclose(there_and_back, np.eye(side), atol=1e-5)


@given(sides, sides, st.integers(1, 9))
def test_tiles_add_up_to_the_whole_picture_and_share_their_noise(height, width, side):
    small, tile = noise(height, width, 2), (side, side + 1, 2)
    made = tiling.enlarged(small, tile, 2, [0], lambda x, _: x.repeat(2, 1).repeat(2, 2))
    np.testing.assert_allclose(made, small.repeat(2, 0).repeat(2, 1), atol=1e-5)
    start = tiling.enlarged(noise(30, 30, 2), tile, 2, [0], lambda _, start: start)
    assert start.std() == pytest.approx(1, abs=0.05)  # Blending other noises would lower it.


@given(sides, sides, st.integers(2, 9), st.floats(0, 1))
def test_tiles_fill_every_hole_and_nothing_else(height, width, side, share):
    values = noise(2, height, width, 2)
    missing = values < share
    made = tiling.filled(values, missing, (side, side), lambda _, x, holes: np.where(holes, -1, x))
    np.testing.assert_array_equal(made, np.where(missing, -1, values))


def test_inpainting_takes_any_size_and_a_mask_per_channel():
    model = tiny.scramble(tiny.CASES["ddpm"](), 0.1)
    picture, mask = np.uint8(noise(1, 4, 15, 3) * 255), np.zeros((4, 15, 3), bool)
    mask[1:3, 2:14, 0] = True
    made = model.inpaint(picture, mask, steps=2, repeats=1, seed=0)
    np.testing.assert_array_equal(made[0][~mask], picture[0][~mask])
    assert np.mean(made[0][mask] != picture[0][mask]) > 0.9


def test_a_run_on_photographs_of_mixed_sizes_gives_an_upsampler_that_keeps_its_input(tmp_path):
    for i, shape in enumerate([(70, 90), (40, 33), (9, 200)]):
        images.write(tmp_path / f"photos/{i}.png", np.uint8(noise(*shape, 3) * 255))
    options = {"upsampling": 2, "steps": 2, "widths": (8,)}
    kerasgen.train("ddpm", tmp_path / "photos", tmp_path / "run", **options)
    model = zoo.load(tmp_path / "run")
    small = np.uint8(100 + 50 * noise(1, 21, 37, 3))
    (large,) = model.upsample(small, seed=0)
    assert large.shape == (42, 74, 3) and large.dtype == np.uint8
    again = np.array(Image.fromarray(large).resize((37, 21), Image.BICUBIC), int)
    assert np.abs(again - small[0]).max() <= 2  # Also at the seams.
    assert metrics.evaluate(model, tmp_path / "photos", 4)["PSNR of bicubic"] < 13
    with pytest.raises(ValueError, match="cannot upsample"):
        tiny.CASES["ddpm"]().upsample(small)
