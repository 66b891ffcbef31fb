import librosa
import numpy as np
import pytest
import tiny
from hypothesis import given, strategies
from keras import ops

from kerasgen import audio, backend, zoo
from kerasgen.audio.mel_checks import as_mel
from kerasgen.audio.stft import STFT

TACOTRON, LMNT = audio.RECIPES["tacotron2"], audio.RECIPES["lmnt"]
SPEECH = np.load(zoo.folder("diffwave_ljspeech") / "demo_mel.npy").astype(np.float32)


@pytest.mark.parametrize("clip", ["LJ001-0001", "LJ001-0002", "LJ001-0008"])
def test_the_presets_recipe_matches_published_mels(data, clip):
    model = tiny.preset("diffwave_ljspeech")
    mel = model.mel(audio.read(data / f"ljspeech/test/wavs/{clip}.wav", model.sample_rate))
    np.testing.assert_allclose(
        mel.T, np.load(data / f"ljspeech/published/mels/{clip}.npy"), atol=2e-3
    )


@pytest.mark.parametrize("recipe", [LMNT, audio.MelRecipe(24000, 300, 2048, 1200, 100, 80, 7600)])
def test_other_recipes_match_librosa(recipe):
    wave = np.random.normal(0, 0.1, 90_000).astype(np.float32)
    slaney = recipe.scale == "slaney"
    bands = librosa.feature.melspectrogram(
        y=wave,
        sr=recipe.sample_rate,
        n_fft=recipe.fft_size,
        hop_length=recipe.hop,
        win_length=recipe.window_size,
        pad_mode="reflect",
        power=1,
        n_mels=recipe.bands,
        fmin=recipe.min_frequency,
        fmax=recipe.max_frequency,
        htk=not slaney,
        norm="slaney" if slaney else None,
    ).T
    expected = np.log(bands) if slaney else (20 * np.log10(bands / np.sqrt(384)) + 80) / 100
    np.testing.assert_allclose(recipe(wave), expected, atol=2e-4)


@pytest.mark.once
@given(strategies.integers(2, 16), strategies.integers(32, 64))
def test_the_inverse_restores_all_but_the_ends(hop, window):
    stft, wave = STFT(64, hop, window), np.random.normal(size=(2, 200 * hop)).astype(np.float32)
    restored = backend.to_numpy(stft.inverse(stft(wave)))
    np.testing.assert_allclose(restored[:, 64:-64], wave[:, 64:-64], atol=1e-5)


def test_many_large_transforms_at_once_do_not_deadlock():
    waves = [np.random.normal(size=(2, 256 * 200)).astype(np.float32) for _ in range(4)]
    run = backend.jit(lambda xs: [TACOTRON.stft.filter(x, 2.0) for x in xs])
    for _ in range(20):
        doubled = ops.convert_to_numpy(run(waves)[3])
    np.testing.assert_allclose(doubled[:, 1024:-1024], 2 * waves[3][:, 1024:-1024], atol=1e-4)


@pytest.mark.once
@pytest.mark.parametrize(
    ("mel", "message"),
    [
        (SPEECH.T, r"expects \(frames, 80\).*Swap"),
        (SPEECH[:, :64], r", 64\), but this vocoder expects \(frames, 80\)"),
        (np.where(SPEECH > 0, np.nan, SPEECH), "NaN"),
        (np.exp(SPEECH), "natural-log"),
        (SPEECH * 8.686, "natural-log"),
        (np.clip(SPEECH / 11.5 + 1, 0, 1), "natural-log"),
        (np.clip(SPEECH * 0.7 + 3, -4, 4), "natural-log"),
        ((SPEECH - SPEECH.mean()) / SPEECH.std(), "natural-log"),
        (SPEECH + np.log(32768), "natural-log"),
    ],
    ids=[
        "swapped",
        "bands",
        "nan",
        "linear",
        "decibels",
        "unit",
        "symmetric",
        "standardised",
        "integer",
    ],
)
def test_a_wrong_mel_says_what_was_expected(mel, message):
    with pytest.raises(ValueError, match=message):
        as_mel(mel, TACOTRON)


@pytest.mark.once
def test_a_log_mel_is_refused_where_a_unit_one_is_expected():
    with pytest.raises(ValueError, match=r"scaled to \[0, 1\].*htk"):
        as_mel(SPEECH, LMNT)


@pytest.mark.once
@given(strategies.floats(-6, 3), strategies.floats(0, 1), strategies.sampled_from([TACOTRON, LMNT]))
def test_the_mel_of_any_real_audio_is_accepted(log_gain, noisiness, recipe):
    wave = noisiness * np.random.normal(size=9000) + np.sin(np.arange(9000) * 0.07)
    mel = recipe(np.clip(wave * 10**log_gain, -1, 1).astype(np.float32))
    np.testing.assert_array_equal(as_mel(mel, recipe), mel)
