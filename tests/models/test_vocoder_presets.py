"""What the trained vocoders achieve. Their cards have the figures on whole test sets."""

import hard_sounds
import numpy as np
import pytest
import tiny
from scipy.ndimage import gaussian_filter

from kerasgen import audio, metrics
from kerasgen.backend import to_numpy

pytestmark = pytest.mark.once


@pytest.fixture(params=["diffwave_ljspeech", "diffwave_24khz"])
def vocoder(request):
    return tiny.preset(request.param)


def pesq(model, clips, **settings):
    made = model.vocode([model.mel(clip) for clip in clips], seed=0, **settings)
    return np.mean([metrics.pesq(*x, model.sample_rate) for x in zip(clips, made, strict=True)])


def test_each_quality_reaches_its_score(data):
    model = tiny.preset("diffwave_ljspeech")
    clips = [audio.read(data / f"ljspeech/test/wavs/LJ001-000{i}.wav", 22050) for i in (2, 4, 8)]
    fast, balanced, best = (pesq(model, clips, quality=q) for q in ("fast", "balanced", "best"))
    assert 3.7 < fast < balanced < best and balanced > 4.05 and best > 4.25
    assert pesq(model, clips, warm_start=False) > 3.7


def test_other_voices_reach_their_score(vocoder, data):
    paths = sorted(data.glob("voices/validation/*.wav"))[::3]
    assert pesq(vocoder, [audio.read(path, vocoder.sample_rate) for path in paths]) > 3.7


def test_a_smooth_mel_is_restored_and_a_sharp_one_left_alone(vocoder, data):
    sharp = vocoder.mel(audio.read(data / "ljspeech/test/wavs/LJ001-0002.wav", vocoder.sample_rate))
    smooth = gaussian_filter(sharp, 0.9)  # Not a kind of smoothing that it was trained on.
    same, restored = to_numpy(vocoder.network.restorer(np.stack([sharp, smooth])))
    assert np.abs(same - sharp).mean() < 0.01
    assert np.abs(restored - sharp)[:, :40].mean() < 0.9 * np.abs(smooth - sharp)[:, :40].mean()


def test_text_to_speech_mels_come_out_clean(data):
    mels = [np.load(p) for p in sorted(data.glob("tts_mels/validation/*_0033.npy"))]
    made = tiny.preset("diffwave_ljspeech").vocode(mels, seed=0)
    assert np.mean([metrics.dnsmos(0.05 * x / x.std(), 22050)[0] for x in made]) > 3


@pytest.mark.parametrize("pitches", [(110,), (247,), (1000,), (196, 311)])
def test_steady_notes_and_chords_keep_their_spectrum(vocoder, pitches):
    sound = sum(hard_sounds.sung_note(pitch, vocoder.sample_rate, 1) for pitch in pitches)
    assert hard_sounds.spectral_error(sound, vocoder.vocode(vocoder.mel(sound), seed=0)) < -12


def test_a_rounding_error_does_not_grow_into_other_phases(vocoder, data):
    mel = vocoder.mel(audio.read(data / "ljspeech/test/wavs/LJ001-0001.wav", vocoder.sample_rate))
    nudged = mel + np.random.default_rng(0).normal(0, 1e-6, mel.shape)
    assert tiny.decibels(vocoder.vocode(nudged, seed=0), vocoder.vocode(mel, seed=0)) > 40
