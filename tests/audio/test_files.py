import resource

import numpy as np
import pytest
import soundfile
import tiny

from kerasgen import audio
from kerasgen.audio.waves import as_waves

pytestmark = pytest.mark.once


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate) * np.hanning(rate)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels", "decibels"),
    [
        ("a.wav", "PCM_16", 22050, 1, 70),
        ("a.wav", "FLOAT", 22050, 1, 100),
        ("é b.WAV", "PCM_24", 48000, 2, 60),
        ("a.wav", "PCM_U8", 8000, 1, 30),
        ("a.flac", "PCM_16", 44100, 2, 60),
        ("a.ogg", "VORBIS", 22050, 1, 20),
        ("a.mp3", "MPEG_LAYER_III", 22050, 1, 20),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, name, subtype, rate, channels, decibels):
    soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    assert tiny.decibels(audio.read(tmp_path / name, 22050), tone(22050)) > decibels


def test_int16_is_scaled_and_other_integer_ranges_are_refused():
    integers = np.round(tone(8000) * 32768)
    np.testing.assert_allclose(as_waves(integers.astype(np.int16)), tone(8000), atol=2e-5)
    with pytest.raises(ValueError, match="32768"):
        as_waves(integers)
    with pytest.raises(ValueError, match="mono"):
        as_waves(np.zeros((8000, 2)))


def test_a_corrupt_file_is_named(tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    with pytest.raises(ValueError, match=r"bad\.wav"):
        audio.read(tmp_path / "bad.wav", 8000)


def test_writing_clips_and_never_leaves_a_bad_file(tmp_path):
    audio.write(tmp_path / "a.wav", [2.0, -2.0, 0.5], 8000)
    with pytest.raises(ValueError, match="NaN"):
        audio.write(tmp_path / "a.wav", [np.nan], 8000)
    np.testing.assert_allclose(audio.read(tmp_path / "a.wav", 8000), [1, -1, 0.5], atol=1e-4)


def test_mel_files_open_in_either_order_unless_ambiguous_or_pickled(tmp_path):
    mel, path = np.random.normal(size=(5, 80)), tmp_path / "mel.npy"
    for stored in (mel, mel.T, mel.T[None]):
        np.save(path, stored)
        np.testing.assert_array_equal(audio.read_mel(path, 80), mel)
    for stored, message in ((np.zeros((80, 80)), "told apart"), (np.array([{}]), "Cannot read")):
        np.save(path, stored)
        with pytest.raises(ValueError, match=message):
            audio.read_mel(path, 80)


@pytest.mark.parametrize(
    ("gains", "mean"), [((1, -1), 1), ((-0.5, 1), 0.75), ((1, 0), 0.5), ((1, 1, -1), 1)]
)
def test_a_channel_wired_in_reverse_does_not_cancel(tmp_path, gains, mean):
    soundfile.write(tmp_path / "a.wav", np.outer(tone(8000), gains), 8000, "FLOAT")
    assert tiny.decibels(audio.read(tmp_path / "a.wav", 8000), mean * tone(8000)) > 60


@pytest.mark.parametrize("suffix", ["wav", "ogg", "flac", "mp3", "aiff", "w64"])
def test_a_cut_file_is_an_error_that_names_it(tmp_path, suffix):
    audio.write(path := tmp_path / f"a.{suffix}", np.random.normal(0, 0.1, 80_000), 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match=f"a.{suffix}"):
        audio.read(path, 16000)


def test_files_without_a_length_and_gsm_read_whole(tmp_path):
    wave = np.tile(tone(8000), 10)
    for name in ("piped.wav", "piped.flac"):
        audio.write(tmp_path / name, wave, 8000)
    content = bytearray((tmp_path / "piped.wav").read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    (tmp_path / "piped.wav").write_bytes(content)
    content = bytearray((tmp_path / "piped.flac").read_bytes())
    content[22:42] = bytes(20)  # The count of samples, and the checksum.
    (tmp_path / "piped.flac").write_bytes(content)
    soundfile.write(tmp_path / "gsm.wav", wave, 8000, "GSM610")
    for name, decibels in {"piped.wav": 70, "piped.flac": 70, "gsm.wav": 12}.items():
        assert audio.files.rate_and_length(tmp_path / name) == (8000, len(wave))
        assert tiny.decibels(audio.read(tmp_path / name, 8000), wave) > decibels


@pytest.mark.parametrize("suffix", ["flac", "ogg", "mp3", "wav"])
def test_a_disk_that_fills_in_the_last_block_leaves_the_old_file(tmp_path, suffix):
    audio.write(path := tmp_path / f"a.{suffix}", tone(16000), 16000)
    good, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) - 50, limits[1]))
    try:
        with pytest.raises(OSError):
            audio.write(path, tone(16000), 16000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == good


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_mel_that_pytorch_saved_opens(tmp_path, dtype):
    import torch

    mel = torch.randn(1, 80, 5, dtype=getattr(torch, dtype), requires_grad=True)
    torch.save(mel, tmp_path / "mel.pt")
    expected = mel[0].T.detach().float()
    np.testing.assert_array_equal(np.float32(audio.read_mel(tmp_path / "mel.pt", 80)), expected)
