import numpy as np
import pytest
import tiny
from hypothesis import given, strategies
from keras import ops

from kerasgen import audio, noise, zoo
from kerasgen.audio import phase, smoothing
from kerasgen.audio.stft import Spectrum
from kerasgen.backend import to_numpy

SPEECH = np.load(zoo.folder("diffwave_ljspeech") / "demo_mel.npy").astype(np.float32)


def integrated(first, in_time, across, push):
    def spectrum(z):
        return Spectrum(*(ops.convert_to_tensor(np.float32(x[None])) for x in (z.real, z.imag)))

    votes = phase.phase_votes(*map(spectrum, (in_time, across, push)), spectrum(0 * push).real)
    real, imag = map(to_numpy, phase.integrate(spectrum(first), votes))
    return (real + 1j * imag)[0]


@pytest.mark.once
@given(strategies.integers(0, 1000), strategies.integers(1, 20))
def test_true_turns_give_back_the_true_phases_whatever_their_weights(seed, bins):
    random = np.random.default_rng(seed)
    true = np.exp(2j * np.pi * random.random((30, bins)))
    in_time, across = (
        (true / np.roll(true, 1, axis) * random.uniform(0.1, 1, true.shape))[1:] for axis in (0, 1)
    )
    np.testing.assert_allclose(
        integrated(true[0], in_time, across, 0 * across), true[1:], atol=1e-4
    )


def test_votes_are_counted_as_by_brute_force():
    in_time, across, push = np.random.default_rng(0).normal(0, 0.5, (3, 4, 12, 2)) @ [1, 1j]
    made, phases = integrated(np.ones(12), in_time, across, push), np.ones(12)
    for t in range(4):
        votes = push[t].copy()
        for k in range(12):
            for j in range(max(k - 4, 0), min(k + 5, 12)):
                path = across[t, j + 1 : k + 1].prod() * across[t, k + 1 : j + 1].conj().prod()
                votes[k] += phases[j] * in_time[t, j] * path
        phases = votes / np.abs(votes)
        np.testing.assert_allclose(made[t], phases, atol=1e-4)


@pytest.mark.once
def test_smoothing_spares_about_half_and_flattens_the_rest_at_the_same_level():
    mels = ops.convert_to_tensor(np.stack([SPEECH[20:68]] * 64))
    key = noise.Key(np.int32(0), ops.arange(64, dtype="int32"))
    made = to_numpy(smoothing.smoothed(mels, audio.MelRecipe(), key, 0))
    changed = made[(made != SPEECH[20:68]).any(axis=(1, 2))]
    assert 24 <= len(changed) <= 46
    detail = [np.abs(np.diff(x, 2, axis=-1)).mean() for x in (changed, SPEECH[20:68])]
    assert detail[0] < 0.8 * detail[1]
    assert abs(changed.mean() - SPEECH[20:68].mean()) < 0.2


@pytest.mark.jax
def test_one_fit_on_plain_recordings_trains_every_part():
    model = tiny.CASES["diffwave_fast"](channels=8)
    model.compile()
    before = model.evaluate(tiny.WAVES, verbose=0, return_dict=True)
    model.fit(tiny.WAVES, batch_size=8, steps_per_epoch=300, verbose=0)
    after = model.evaluate(tiny.WAVES, verbose=0, return_dict=True)
    for part in ("restorer_loss", "prior_loss", "phase_loss"):
        assert after[part] < 0.85 * before[part], part
    assert model.network.wave_stack.head.kernel.numpy().any()
