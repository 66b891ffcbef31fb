"""Other toolkits' mels, `(frames, bands)`, by the steps of their sources and none of our code."""

import librosa
import numpy as np
import torch


def _magnitudes(wave: np.ndarray, shifted: bool = False) -> np.ndarray:
    padded = np.pad(wave, (1024 - 256) // 2, "reflect") if shifted else wave
    window = torch.hann_window(1024)
    spectrum = torch.stft(
        torch.tensor(padded), 1024, 256, window=window, center=not shifted, return_complex=True
    )
    return (spectrum.abs().square() + (1e-9 if shifted else 0)).sqrt().numpy()


def _bands(wave: np.ndarray, rate: int, count: int, shifted: bool = False, **filters) -> np.ndarray:
    weights = librosa.filters.mel(sr=rate, n_fft=1024, n_mels=count, **filters)
    return (weights @ _magnitudes(wave, shifted)).T


def _espnet(wave: np.ndarray, rate: int) -> np.ndarray:
    return np.log10(_bands(wave, rate, 80, fmin=80, fmax=7600).clip(1e-10))


def _coqui(wave: np.ndarray, rate: int) -> np.ndarray:
    decibels = 20 * np.log10(_bands(wave, rate, 80).clip(1e-5)) - 20
    return np.clip(8 * (decibels + 100) / 100 - 4, -4, 4)


def _log(count: int, floor: float = 1e-5, **options):
    return lambda wave, rate: np.log(_bands(wave, rate, count, **options).clip(floor))


# Each recipe's sample rate, and its function of a wave at that rate and of the rate.
TOOLKITS = {
    "tacotron2": (22050, _log(80, fmax=8000)),
    "hifigan": (22050, _log(80, shifted=True, fmax=8000)),
    "espnet": (22050, _espnet),
    "speecht5": (16000, _espnet),
    "vocos": (24000, _log(100, 1e-7, htk=True, norm=None)),
    "f5tts": (24000, _log(100, htk=True, norm=None)),
    "bigvgan": (24000, _log(100, shifted=True)),
    "coqui": (22050, _coqui),
}


def toolkit_mel(name: str, wave: np.ndarray, rate: int) -> np.ndarray:
    own_rate, function = TOOLKITS[name]
    return function(librosa.resample(wave, orig_sr=rate, target_sr=own_rate), own_rate)
