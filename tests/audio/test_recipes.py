"""Other toolkits' recipes, from their mels to our audio."""

import dataclasses
import json
import shutil
from pathlib import Path

import hard_sounds
import keras
import numpy as np
import pytest
import tiny
from hypothesis import given, strategies
from toolkit_mels import TOOLKITS, toolkit_mel

import kerasgen
from kerasgen import audio, metrics, zoo
from kerasgen.audio.mel_checks import as_mel
from kerasgen.audio.translation import Translation

pytestmark = pytest.mark.once
FIXTURES = Path(__file__).parent.parent / "fixtures"
CLIP = audio.read(zoo.folder("diffwave_ljspeech") / "sample.flac", 22050)
TACOTRON = audio.RECIPES["tacotron2"]


@pytest.fixture
def vocoder():
    return tiny.preset("diffwave_ljspeech")


@pytest.mark.parametrize("name", TOOLKITS)
def test_a_named_recipe_gives_its_toolkits_mel(name):
    recipe, wave = audio.RECIPES[name], np.float32(np.random.normal(0, 0.05, 9000))
    wave[3000:6000] = 0
    expected = toolkit_mel(name, wave, recipe.sample_rate)
    assert recipe.sample_rate == TOOLKITS[name][0]
    # HiFi-GAN adds 1e-9 to each bin's power, which shows only just above the floor.
    np.testing.assert_allclose(recipe(wave), expected, atol=0.02)
    np.testing.assert_allclose(recipe(wave)[:9], expected[:9], atol=1e-4)


@pytest.mark.parametrize("name", TOOLKITS)
def test_each_recipe_gives_audio_of_the_right_length_level_and_timing(name):
    model = tiny.preset("diffwave_ljspeech" if TOOLKITS[name][0] == 22050 else "diffwave_24khz")
    rate, mel = model.sample_rate, toolkit_mel(name, CLIP, 22050)
    made, real = model.vocode(mel, recipe=name, seed=0), audio.resample(CLIP, 22050, rate)
    heard = [audio.resample(wave, rate, 14000) for wave in (made, real)]  # All recipes cover this.
    assert len(made) == round(len(mel) * 256 * rate / TOOLKITS[name][0])
    assert heard[0].std() / heard[1].std() == pytest.approx(1, abs=0.1)
    distances = [
        metrics.mel_distance(real[256:-512], made[256 + shift :], model.mel_recipe)
        for shift in (0, -64, 64)
    ]
    assert distances[0] == min(distances)
    pieces = model.stream(np.array_split(mel, 7), recipe=name, seed=0, live=False)
    assert tiny.decibels(np.concatenate(list(pieces)), made) > 30


@given(
    strategies.lists(strategies.integers(0, 9), max_size=5),
    strategies.sampled_from(sorted(TOOLKITS)),
    strategies.sampled_from(["tacotron2", "hifigan", "vocos"]),
)
def test_any_chunks_give_exactly_the_promised_samples(sizes, source, target):
    translation = Translation(audio.RECIPES[source], audio.RECIPES[target])
    chunks = [np.full((n, translation.source.bands), -3, np.float32) for n in sizes]
    pieces = translation.audio(chunks, lambda mels: (np.zeros(256 * len(m), "f") for m in mels))
    assert sum(map(len, pieces)) == translation.samples(sum(sizes))


@pytest.mark.parametrize("name", ["hifigan", "espnet", "speecht5", "bigvgan"])
def test_a_training_pair_is_translated_in_step(name):
    mel, clip = Translation(audio.RECIPES[name], TACOTRON).pair(
        toolkit_mel(name, CLIP, 22050), CLIP
    )
    errors = [
        np.abs(TACOTRON(np.roll(clip, shift))[2:-4] - mel[2 : len(clip) // 256 - 3])[:, 8:].mean()
        for shift in (0, -64, 64)
    ]
    assert errors[0] == min(errors) < 0.2


def test_fit_takes_pairs_of_another_recipe():
    model = kerasgen.DiffWave(channels=4, num_blocks=1)
    model.compile()
    pairs = ([toolkit_mel("speecht5", CLIP, 22050)], [CLIP])
    logs = model.fit(*pairs, 2, recipe="speecht5", validation_data=pairs, verbose=0).history
    assert 0 < logs["restorer_loss"][0] < 0.5 and 0 < logs["val_restorer_loss"][0] < 0.5
    with pytest.raises(ValueError, match="espnet"):
        model.fit(*pairs)
    with pytest.raises(ValueError, match="that `mel_recipe`"):
        model.fit([CLIP], recipe="espnet")


@pytest.mark.parametrize("name", ["espnet", "speecht5", "coqui", "vocos", "bigvgan", "lmnt"])
@pytest.mark.parametrize("gain", [1, 0.2])
def test_another_toolkits_mel_is_refused_with_its_name(vocoder, name, gain):
    recipe = audio.RECIPES[name]
    mel = recipe(audio.resample(gain * CLIP, 22050, recipe.sample_rate))
    with pytest.raises(ValueError, match=f'recipe="{name}"'):
        vocoder.vocode(mel)
    with pytest.raises(ValueError, match=f'recipe="{name}"'):
        list(vocoder.stream(np.array_split(mel, 20)))


def test_real_log10_mels_are_refused_and_no_natural_log_one_is(data):
    clips = [audio.read(p, 22050) for p in sorted(data.glob("voices/*/*.wav"))]
    mels = [np.load(path) for path in data.glob("tts_mels/*/*.npy")]
    for mel in [*map(audio.RECIPES["espnet"], clips), *(mel / np.log(10) for mel in mels)]:
        with pytest.raises(ValueError, match="espnet"):
            as_mel(mel, TACOTRON, is_named=False)
    clips += [hard_sounds.sung_note(pitch, 22050) for pitch in hard_sounds.PITCHES]
    mels += [TACOTRON(np.clip(gain * clip, -1, 1)) for clip in clips for gain in (1, 5, 100)]
    for mel in mels:
        for start in range(0, len(mel), 40):
            as_mel(mel[start : start + 40], TACOTRON, is_named=False)
        as_mel(mel, TACOTRON, is_named=False)


def test_a_frame_rate_far_from_the_vocoders_is_refused(vocoder):
    with pytest.raises(ValueError, match=r"43 frames a second.*convert_mel"):
        vocoder.vocode(TACOTRON(CLIP), recipe=audio.MelRecipe(hop=512))


def test_no_upper_frequency_means_half_the_sample_rate_but_the_default_stays(tmp_path):
    assert audio.MelRecipe(max_frequency=None).frequency_range == (0, 11025)
    assert audio.MelRecipe(24000).frequency_range == (0, 8000)
    assert dataclasses.replace(TACOTRON, sample_rate=8000).frequency_range == (0, 4000)
    model = kerasgen.DiffWave(mel_recipe={"max_frequency": None}, channels=4, num_blocks=1)
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").mel_recipe.edges[-1] > 11000


def test_a_stored_null_still_means_8_khz_but_an_override_does_not(tmp_path):
    manifest = Path(shutil.copytree(FIXTURES / "diffwave_fast", tmp_path / "old"), "preset.json")
    config = json.loads(manifest.read_text())["config"]
    assert config["mel_recipe"]["max_frequency"] is None
    wide = {**config, "mel_recipe": {**config["mel_recipe"], "sample_rate": 22050}}
    assert kerasgen.DiffWave.from_config(wide).mel_recipe.frequency_range == (0, 8000)
    changed = zoo.load(manifest.parent, mel_recipe=config["mel_recipe"])
    assert changed.mel_recipe.max_frequency == 4000 and changed.hints
    with pytest.raises(ValueError, match="Upgrade"):
        kerasgen.DiffWave.from_config({**config, "version": 3})


def test_a_vocoder_for_shifted_frames_trains_and_vocodes_in_them():
    recipe = dataclasses.replace(tiny.RECIPE, frames="shifted")
    model = tiny.CASES["diffwave_fast"](mel_recipe=recipe)
    trained_on = recipe.from_magnitude(recipe.stft(tiny.WAVES[:1]).magnitude())[0]
    mel = model.mel(tiny.WAVES[0])
    np.testing.assert_allclose(trained_on[3:-3], mel[3:-3], atol=1e-4)
    assert model.vocode(mel).shape == tiny.WAVES[0].shape
