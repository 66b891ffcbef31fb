import keras
import numpy as np
import pytest
import tiny

import kerasgen
from kerasgen import audio
from kerasgen.diffusion import schedules

PERIODS = np.array([16, 8, 5])
SMALL = {"architecture": "base", "channels": 16, "num_blocks": 5, "dilation_cycle": 5}


def tones(count, length):
    labels = np.arange(count) % len(PERIODS)
    phases = np.random.default_rng(0).uniform(0, 1, (count, 1))
    return np.float32(
        0.6 * np.sin(2 * np.pi * (np.arange(length) / PERIODS[labels, None] + phases))
    ), labels


def pitches(waves):
    """The tone of each wave, or -1 where none holds most of its energy."""
    power = np.abs(np.fft.rfft(waves)) ** 2
    near = np.abs(np.fft.rfftfreq(waves.shape[1])[:, None] - 1 / PERIODS) < 0.025
    shares = power @ near / power.sum(axis=1, keepdims=True)
    return np.where(shares.max(axis=1) > 0.6, shares.argmax(axis=1), -1)


def trained(model, *data, steps=1500, batch_size=16):
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, steps)))
    model.fit(*data, batch_size=batch_size, steps_per_epoch=steps, verbose=0)
    return model


@pytest.mark.jax
def test_the_papers_vocoder_learns_the_pitch_that_a_mel_asks_for():
    model = kerasgen.DiffWave(mel_recipe=audio.MelRecipe(8000, 4, 32, bands=6), **SMALL)
    waves, labels = tones(12, 400)
    made = trained(model, waves, batch_size=4).vocode(model.mel(waves[:6, :100]), seed=0)
    np.testing.assert_array_equal(pitches(made), labels[:6])


@pytest.mark.jax
@pytest.mark.slow_to_compile
def test_the_papers_network_learns_the_pitch_that_a_label_asks_for():
    model = trained(kerasgen.DiffWave(8000, num_classes=3, length=48, **SMALL), *tones(96, 48))
    labels = np.arange(30) % 3
    assert np.mean(pitches(model.sample(30, labels=labels, seed=0)) == labels) >= 0.9


@pytest.mark.jax
@pytest.mark.slow_to_compile
def test_unconditional_samples_cover_the_pitches_of_the_data():
    model = trained(
        kerasgen.DiffWave(8000, unconditional=True, length=48, **SMALL),
        tones(96, 48)[0],
        steps=2500,
    )
    counts = np.bincount(pitches(model.sample(64, seed=0)) + 1, minlength=4)
    assert counts[0] <= 16 and counts[1:].min() >= 8, counts


@pytest.mark.parametrize("architecture", ["fast", "base"])
@pytest.mark.parametrize("length", [300, 6144, 16000])
@pytest.mark.once
def test_the_default_size_sees_twice_the_clip_and_the_schedule_ends_in_noise(architecture, length):
    network = kerasgen.DiffWave(16000, architecture, length=length, channels=2).network
    assert 2 * length <= 2 * network.reach + 1 < 7 * length
    assert schedules.alpha_bars(network.process.betas)[-1] < 1e-3


@pytest.mark.once
def test_the_training_variances_as_a_schedule_give_the_full_path():
    model = tiny.scramble(kerasgen.DiffWave(8000, length=32, **{**SMALL, "num_blocks": 1}), 0.05)
    full = model.sample(seed=0, sampler="ddpm", steps=200)
    np.testing.assert_allclose(
        model.sample(seed=0, schedule=model.network.process.betas), full, atol=1e-4
    )


@pytest.fixture
def spoken(data):
    clips = [audio.read(data / f"fsdd/{digit}_jackson_0.wav", 8000) for digit in (1, 4, 9)]
    return [clip * (0.7 / np.abs(clip).max()) for clip in clips]


@pytest.mark.once
def test_the_digits_preset_removes_noise_of_an_unknown_level(spoken):
    for clip in spoken:
        noisy = clip + np.random.default_rng(0).normal(0, 0.05, len(clip))
        cleaned = tiny.preset("diffwave_digits").denoise(noisy)
        assert tiny.decibels(cleaned, clip) > tiny.decibels(noisy, clip) + 4


@pytest.mark.once
def test_interpolation_leads_from_one_clip_to_the_other(spoken):
    path = tiny.preset("diffwave_digits").interpolate(*spoken[:2], 4, seed=0)
    towards = [
        [np.dot(wave[: len(clip)], clip) / np.dot(clip, clip) for wave in path]
        for clip in spoken[:2]
    ]
    assert np.all(np.diff(towards[0]) < 0) and np.all(np.diff(towards[1]) > 0)
    assert min(towards[0][0], towards[1][-1]) > 0.6


@pytest.mark.once
def test_each_mode_refuses_the_others_work():
    vocoder, generator = tiny.CASES["diffwave_fast"](), tiny.CASES["diffwave_labels"]()
    for call, message in (
        (vocoder.sample, "is a vocoder"),
        (lambda: generator.vocode(np.zeros((3, 8))), "is no vocoder"),
        (lambda: generator.denoise(np.zeros(201)), "from 1 to 200"),
        (lambda: generator.fit(tiny.WAVES), "Pass the data's labels"),
        (lambda: vocoder.fit(tiny.WAVES, tiny.LABELS), "num_classes"),
        (lambda: vocoder.fit([tiny.RECIPE(tiny.WAVES[0])], [tiny.WAVES[0, :500]]), "Align them"),
        (lambda: kerasgen.DiffWave(num_classes=2, unconditional=True), "takes no labels"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.once
def test_pairs_train_on_the_given_mel_in_step_with_its_audio():
    model = tiny.scramble(tiny.CASES["diffwave_fast"](), 0.05)
    model.compile()
    mels = model.mel(tiny.WAVES)
    crop, wave = tiny.batches(model, mels, tiny.WAVES, size=2)[0]
    np.testing.assert_allclose(model.mel(wave)[:, 2:-3], crop[:, 2:-2], atol=1e-3)
    true, wrong = (
        model.evaluate(m, tiny.WAVES, verbose=0, return_dict=True)["loss"]
        for m in (mels, mels[::-1])
    )
    assert wrong > 1.5 * true
    theirs = ([mel.T[None] for mel in mels], list(tiny.WAVES[:, None]))  # As in PyTorch.
    assert model.evaluate(*theirs, verbose=0, return_dict=True)["loss"] == true
    for pairs in (list(zip(mels, tiny.WAVES, strict=True)), iter([(mels, tiny.WAVES)] * 2)):
        assert np.isfinite(model.fit(pairs, steps_per_epoch=1, verbose=0).history["loss"]).all()


@pytest.mark.parametrize("architecture", ["fast", "base"])
@pytest.mark.parametrize(
    "fields",
    [(16000, 200, 1024, 800, 64), (24000, 300, 2048, 1200, 100), (44100, 512, 2048, None, 128)],
)
@pytest.mark.once
def test_any_rate_hop_and_band_count_trains_and_streams(architecture, fields):
    recipe = audio.MelRecipe(*fields)
    model = kerasgen.DiffWave(
        architecture=architecture, mel_recipe=recipe, channels=4, num_blocks=2
    )
    model.compile()
    assert np.isfinite(model.fit(list(tiny.WAVES), batch_size=2, verbose=0).history["loss"]).all()
    mel = model.mel(tiny.WAVES.ravel())
    assert sum(map(len, model.stream([mel[:3], mel[3:]], steps=1))) == len(mel) * recipe.hop


def test_the_digits_preset_gives_the_stored_audio_on_this_backend():
    stored = audio.read(kerasgen.zoo.folder("diffwave_digits") / "sample.flac", 8000)
    made = tiny.preset("diffwave_digits").sample(labels="zero", seed=0)[0]
    assert tiny.decibels(made, stored[: len(made)]) > 30
