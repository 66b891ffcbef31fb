import operator

import keras
import numpy as np
import peers
import pytest
import tiny
import torch

import kerasgen
from kerasgen import audio, noise, zoo
from kerasgen.backend import to_numpy
from kerasgen.layers.mel_upsampler import MelUpsampler

SPEECH = np.load(zoo.folder("diffwave_ljspeech") / "demo_mel.npy").astype(np.float32)


@pytest.fixture
def vocoder():
    return tiny.preset("diffwave_ljspeech")


def level(wave):
    return 10 * np.log10(np.mean(np.square(wave, dtype=np.float64)))


def feed_our_noise(monkeypatch, frames):
    """Make the package draw the noise of our seed 0."""
    key = noise.Key(np.int32(0), keras.ops.zeros((1,), "int32"))
    streams = iter([0, *range(2, 300)])

    def draw(*_, **__):
        return torch.tensor(
            to_numpy(noise.normal(key, next(streams), (frames, 256))).reshape(1, -1)
        )

    monkeypatch.setattr(torch, "randn", draw)
    monkeypatch.setattr(torch, "randn_like", draw)


@pytest.mark.parametrize("architecture", ["base", "large"])
def test_the_papers_network_matches_the_diffwave_package(architecture):
    theirs, _, ours = peers.diffwave_pair(architecture)
    assert ours.network.count_params() == sum(p.numel() for p in theirs.parameters())
    x, mel = np.float32(np.random.normal(size=(1, 1024))), np.float32(np.random.rand(1, 4, 80))
    for t in np.float32([[49], [10.4518]]):
        expected = theirs(torch.tensor(x), torch.tensor(mel).mT, torch.tensor(t))[:, 0].detach()
        assert expected.std() > 0.01
        np.testing.assert_allclose(to_numpy(ours((x, t, mel))), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "sizes", "frames", "steps"),
    [
        pytest.param("base", {}, 20, None, marks=pytest.mark.once),
        ("large", {"channels": 8}, 150, None),
        pytest.param("base", {"channels": 4, "num_blocks": 10}, 70, 50, marks=pytest.mark.once),
    ],
)
def test_tiled_sampling_matches_the_packages_untiled_sampler(
    monkeypatch, architecture, sizes, frames, steps
):
    _, predict, ours = peers.diffwave_pair(architecture, **sizes)
    mel = np.float32(np.random.rand(frames, 80))
    made = ours.vocode(mel, steps, seed=0)
    feed_our_noise(monkeypatch, frames)
    np.testing.assert_allclose(made, predict(mel, fast=steps is None), atol=1e-4)
    if steps:
        np.testing.assert_allclose(
            ours.vocode(mel, schedule=ours.network.process.betas, seed=0), made, atol=1e-5
        )


@pytest.mark.parametrize("stride", [16, 11, 25])
def test_the_upsampler_is_a_transposed_convolution(stride):
    layer, mel = MelUpsampler(stride, "upsampler"), np.float32(np.random.normal(size=(2, 4, 5)))
    taps, image = torch.tensor(layer.taps.numpy())[None, None], torch.tensor(mel).mT[:, None]
    full = torch.conv_transpose2d(image, taps, stride=(1, stride), padding=(1, stride // 2))
    expected = torch.nn.functional.leaky_relu(full[:, 0, :, : 4 * stride], 0.4).mT
    np.testing.assert_allclose(to_numpy(layer(mel)), expected, atol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize("architecture", ["fast", "base"])
def test_an_odd_hop_trains_and_vocodes(architecture):
    recipe = audio.MelRecipe(16000, hop := 275)
    model = kerasgen.DiffWave(
        architecture=architecture, mel_recipe=recipe, channels=4, num_blocks=2
    )
    model.compile()
    assert np.isfinite(model.fit(list(tiny.WAVES), batch_size=2, verbose=0).history["loss"]).all()
    assert model.vocode(SPEECH[:7], seed=0).shape == (7 * hop,)


@pytest.mark.slow_to_compile
def test_the_denoisers_loss_does_not_reach_the_prior():
    model = tiny.scramble(tiny.CASES["diffwave_fast"](), 0.05)
    heads = [model.network.prior.stack.head.kernel, model.network.wave_stack.head.kernel]

    def loss(part, *weights):
        with keras.StatelessScope(list(zip(heads, weights, strict=True))):
            return keras.ops.sum(
                model(kerasgen.models.base.Batch((tiny.WAVES[:1], None), None))[part]
            )

    for part, expected in (("denoiser_loss", [False, True]), ("prior_loss", [True, False])):
        found = tiny.gradients(lambda *w, part=part: loss(part, *w), [w.numpy() for w in heads])
        assert [bool(gradient.any()) for gradient in found] == expected


@pytest.mark.slow_to_compile
def test_datasets_of_varying_length_and_silence_train():
    model = tiny.CASES["diffwave_fast"]()
    model.compile()
    batches = [(tiny.WAVES[:2, :700],), (np.zeros((3, 500), np.float32),), (tiny.WAVES,)]
    logs = model.fit(iter(batches), steps_per_epoch=3, verbose=0).history
    assert np.isfinite(logs["loss"]).all() and np.isfinite(tiny.generate(model)).all()


def test_the_preset_gives_the_stored_audio_on_this_backend(vocoder):
    stored = audio.read(zoo.folder("diffwave_ljspeech") / "sample.flac", 22050)
    assert tiny.decibels(vocoder.vocode(SPEECH, seed=0), stored) > 30


def test_tile_boundaries_are_no_worse_than_elsewhere(vocoder):
    mel = vocoder.mel(sum(np.sin(np.arange(256 * 1200) * 0.05 * k) / k for k in range(1, 30)) / 5)
    sampler, _ = vocoder.task.tiled_sampler()
    error = np.abs(np.exp(vocoder.mel(vocoder.vocode(mel, seed=0))[:-1]) - np.exp(mel)).sum(axis=1)
    by_place = error[sampler.tile_frames : 8 * sampler.tile_frames].reshape(7, -1).mean(axis=0)
    assert by_place.max() < 3 * np.median(by_place)


@pytest.mark.parametrize("gain", [1e-3, 0.03, 1, 10, 100])
def test_the_output_has_the_inputs_level(vocoder, gain):
    wave = np.clip(gain * vocoder.vocode(SPEECH, seed=1), -1, 1)
    for settings in ({}, {"warm_start": False}):
        made = vocoder.vocode(vocoder.mel(wave), seed=0, **settings)
        assert abs(level(made) - level(wave)) < 2 and np.abs(made).max() <= 1


@pytest.mark.once
def test_streaming_starts_within_half_a_second_and_ignores_chunk_sizes(vocoder):
    frames = iter(list(SPEECH[:90, None]))
    pieces = vocoder.stream(frames, seed=0)
    first = next(pieces)
    assert 90 - operator.length_hint(frames) <= 35
    streamed = np.concatenate([first, *pieces])
    whole = np.concatenate(list(vocoder.stream([SPEECH[:0], SPEECH[:90]], seed=0)))
    np.testing.assert_array_equal(streamed, whole)
    assert np.abs(vocoder.mel(streamed)[:90] - SPEECH[:90]).mean() < 0.15


def test_empty_short_and_silent_mels(vocoder):
    assert vocoder.mel(np.zeros(0)).shape == (0, 80) and vocoder.mel([0.1]).shape == (1, 80)
    assert vocoder.vocode(SPEECH[:0]).shape == (0,)
    one = vocoder.vocode(SPEECH[30:31])
    assert one.shape == (256,) and one.any()
    assert not vocoder.vocode(vocoder.mel(np.zeros(9000))).any()


def test_batches_and_lists_agree_and_new_lengths_compile_nothing(vocoder, monkeypatch):
    batch = vocoder.vocode(np.stack([SPEECH[:40]] * 2), seed=0)
    monkeypatch.setattr(kerasgen.backend, "jit", pytest.fail)
    if keras.backend.backend() != "torch":
        monkeypatch.setattr(type(vocoder.network), "condition", None)
    listed = vocoder.vocode([SPEECH, SPEECH[:40]], seed=0)
    assert len(listed[0]) == len(SPEECH) * 256
    np.testing.assert_array_equal(listed[1], batch[1])


@pytest.mark.once
@pytest.mark.parametrize(
    ("case", "parts", "steps"),
    [
        ("diffwave_fast", {}, [0, 1, 2]),
        ("diffwave_fast", {"start": "griffin-lim", "restorer": False}, [1, 3, 3]),
        ("diffwave_fast", {"hints": True}, [0, 1, 2]),
        ("diffwave_base", {}, [6, 6, 50]),
    ],
)
def test_every_choice_of_parts_trains_and_has_three_qualities(case, parts, steps):
    model, mel = tiny.scramble(tiny.CASES[case](**parts), 0.05), tiny.RECIPE(tiny.WAVES[0, :160])
    model.compile()
    assert np.isfinite(tiny.train(model, steps_per_epoch=1)["loss"]).all()
    for quality, count in zip(("fast", "balanced", "best"), steps, strict=True):
        assert model.task.tiled_sampler(quality=quality)[0].steps == count
        streamed = np.concatenate(list(model.stream([mel], quality=quality, seed=0, live=False)))
        np.testing.assert_array_equal(streamed, model.vocode(mel, quality=quality, seed=0))


def test_a_live_stream_of_one_note_has_no_seams(vocoder):
    wave = np.float32(sum(np.sin(np.arange(256 * 200) * 0.05 * k) / k**2 for k in range(1, 30)) / 5)
    mel = vocoder.mel(wave)
    made = np.concatenate(list(vocoder.stream([mel], seed=0)))
    error = np.abs(np.exp(vocoder.mel(made)[:-1]) - np.exp(mel)).sum(axis=1)
    by_place = error[16:192].reshape(11, 16).mean(axis=0)
    assert by_place.max() < 3 * np.median(by_place)


@pytest.mark.once
def test_conflicting_settings_are_refused(vocoder):
    with pytest.raises(ValueError, match="16000, but the mel recipe is for 22050"):
        kerasgen.DiffWave(16000, mel_recipe="tacotron2")
    with pytest.raises(ValueError, match="'balanced'"):
        vocoder.vocode(SPEECH, quality="high")
    with pytest.raises(ValueError, match="not both"):
        vocoder.vocode(SPEECH, steps=2, schedule=[0.1])
    with pytest.raises(ValueError, match="from 1 to"):
        vocoder.vocode(SPEECH, steps=0, warm_start=False)
    with pytest.raises(ValueError, match="has a warm start"):
        tiny.CASES["diffwave_base"]().vocode(SPEECH, warm_start=True)


@pytest.mark.once
@pytest.mark.parametrize("recipe", ["tacotron2", "espnet", "coqui"])
def test_padding_of_zeros_is_silence(vocoder, recipe):
    mel = audio.convert_mel(SPEECH[:100], "tacotron2", recipe)
    padded, plain = (
        vocoder.vocode(x, recipe=recipe, seed=0) for x in (np.pad(mel, ((0, 60), (0, 0))), mel)
    )
    assert not padded[103 * 256 :].any()
    assert tiny.decibels(padded[: 85 * 256], plain[: 85 * 256]) > 30


def test_a_pytorch_mel_with_gradients_or_in_bfloat16_is_taken_on_every_backend(vocoder):
    mel = torch.tensor(SPEECH[:30]).bfloat16().requires_grad_()
    expected = vocoder.vocode(mel.detach().float().numpy(), seed=0)
    for given in (mel, mel.float()):
        np.testing.assert_array_equal(vocoder.vocode(given, seed=0), expected)
