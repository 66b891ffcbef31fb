"""The built manual, and its page that runs the models, in headless Chromium."""

import io
import re
import shutil

import numpy as np
import pytest
import soundfile
import tiny
from browser_page import build_site, given, opened

from kerasgen import audio, zoo

pytestmark = pytest.mark.jax
MEL = np.load(zoo.folder("diffwave_ljspeech") / "demo_mel.npy").astype(np.float32)[:100]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("Building the site needs npm")
    return build_site(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def page(site):
    if not shutil.which("chromium"):
        pytest.skip("The page is tested in Chromium, which is not installed")
    with opened(site) as page:
        yield page


def saved_audio(page):
    with page.expect_download() as download:
        page.click("#vocoder a")
    wave, rate = soundfile.read(download.value.path())
    assert rate == 22050
    return wave


def streamed(mel):
    return np.concatenate(list(tiny.preset("diffwave_ljspeech").stream([mel], seed=0)))


def test_the_site_builds_with_every_link_and_sound(site):
    pages = "".join((site / name).read_text() for name in ("index.html", "gallery.html"))
    sounds = re.findall(r'<audio[^>]* src="([^"]+)"', pages)
    assert sounds and all((site / sound).is_file() for sound in sounds)
    assert "Passes of the denoiser" in (site / "reference.html").read_text()


def test_a_mel_in_any_layout_plays_as_the_live_stream(page):
    layouts = (MEL, MEL.T, np.ascontiguousarray(MEL.T)[None], np.asfortranarray(MEL, np.float64))
    for i, mel in enumerate(layouts):
        assert "times real time" in given(page, f"{i}.npy", mel)
        assert tiny.decibels(saved_audio(page), streamed(MEL)) > 30


def test_a_stereo_recording_at_another_rate_is_vocoded(page):
    model, wave = tiny.preset("diffwave_ljspeech"), streamed(MEL)
    stereo = audio.resample(wave, 22050, 44100)[:, None] * [1.2, 0.8]
    soundfile.write(stored := io.BytesIO(), stereo, 44100, format="flac")
    assert "1.2 s" in given(page, "<b>clip.flac", stored.getvalue())
    assert np.median(np.abs(model.mel(saved_audio(page))[:100] - model.mel(wave)[:100])) < 0.15


def test_other_files_are_refused_with_the_cause(page):
    assert "(100, 7)" in given(page, "narrow.npy", MEL[:, :7])
    assert "convert_mel" in given(page, "decibels.npy", 8.7 * MEL)
    assert "five minutes" in given(page, "long.npy", np.tile(MEL, (300, 1)))
    assert "nor audio" in given(page, "notes.txt", b"Hello")
    assert page.is_hidden("#vocoder a")


def test_an_emoji_is_the_live_models(page):
    page.evaluate("() => { crypto.getRandomValues = (seeds) => seeds.fill(-7); }")
    page.select_option("#emoji select", "food")
    page.click("#emoji button")
    canvas = page.locator("#emoji canvas").first
    assert canvas.get_attribute("title") == "food, seed -7"
    pixels = canvas.evaluate("c => [...c.getContext('2d').getImageData(0, 0, 64, 64).data]")
    (expected,) = zoo.load("ddpm_emoji").sample(1, labels="food", seed=-7)
    # A canvas rounds the colour of what is nearly clear.
    error = np.abs(np.reshape(pixels, expected.shape) - expected) * (expected[..., 3:] / 255)
    assert error.max() <= 2
