import numpy as np
import pytest
import tiny

from kerasgen import audio, metrics

pytestmark = pytest.mark.once
WIDE = audio.MelRecipe(24000, 300, 2048, 1200, bands=100)


@pytest.mark.parametrize(
    ("source", "target", "nepers"),
    [("lmnt", "tacotron2", 0.15), ("fastspeech2", "lmnt", 0.25), (WIDE, "tacotron2", 0.25)],
)
def test_a_converted_mel_is_close_to_the_one_computed_from_the_audio(data, source, target, nepers):
    recipes = [audio.RECIPES.get(name, name) for name in (source, target)]
    mel, real = (
        r(audio.read(data / "ljspeech/test/wavs/LJ001-0002.wav", r.sample_rate)) for r in recipes
    )
    made = audio.convert_mel(mel, source=source, target=target)
    assert abs(len(made) - len(real)) <= 1 and made.dtype == np.float32
    made, real = (recipes[1].to_log(x[: len(real) - 1]) for x in (made, real))
    assert np.abs(made - real).mean() < nepers


def test_a_converted_mel_feeds_the_preset_whole_or_streamed(data):
    model, clip = (
        tiny.preset("diffwave_ljspeech"),
        audio.read(data / "ljspeech/test/wavs/LJ001-0002.wav", 22050),
    )
    mel = audio.convert_mel(audio.RECIPES["lmnt"](clip), "lmnt", model.mel_recipe)
    whole = model.vocode(mel, seed=0)
    assert metrics.pesq(clip, whole, 22050) > 3
    pieces = model.stream(np.array_split(mel, 5), seed=0, live=False)
    np.testing.assert_array_equal(np.concatenate(list(pieces)), whole)


def test_silence_batches_and_wrong_sources():
    silent = audio.convert_mel(np.zeros((2, 3, 80)), "lmnt", "tacotron2")
    np.testing.assert_allclose(silent, np.full((2, 3, 80), np.log(1e-5)), rtol=1e-6)
    with pytest.raises(ValueError, match="decibels scaled to"):
        audio.convert_mel(silent, "lmnt", "tacotron2")
