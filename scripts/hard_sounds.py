"""Sounds that have no single, moving pitch, and a score that suits them."""

import librosa
import numpy as np
from scipy import signal

PITCHES = (80, 110, 165, 247, 370, 554, 784, 1000)


def sung_note(pitch: float, rate: int, seconds: float = 2) -> np.ndarray:
    """A steady "ah": glottal pulses and a little breath through four resonances."""
    phases = 2 * np.pi * pitch / rate * np.arange(round(seconds * rate))
    wave = sum(np.cos(k * phases) / k for k in range(1, int(0.45 * rate / pitch)))
    wave = wave + np.random.default_rng(0).normal(0, 0.003, len(wave))
    for centre, width in ((750, 110), (1200, 130), (2700, 180), (3600, 250)):
        pole = np.exp((2j * np.pi * centre - np.pi * width) / rate)
        wave = signal.lfilter([1], np.poly([pole, pole.conjugate()]).real, wave)
    return np.float32(0.08 * wave / wave.std() * signal.windows.tukey(len(wave), 0.1))


def whispered(speech: np.ndarray) -> np.ndarray:
    """Noise under the spectral envelope of `speech`, with a whisper's weak lows."""
    noise = np.random.default_rng(0).normal(size=len(speech))
    envelope = np.abs(librosa.stft(speech, n_fft=512)) ** 2
    envelope = signal.convolve2d(envelope, np.hanning(21)[:, None], "same") ** 0.5
    envelope *= np.minimum(np.arange(len(envelope)) / 25, 1)[:, None] ** 2
    wave = librosa.istft(librosa.stft(noise, n_fft=512) * envelope, length=len(speech))
    return np.float32(0.03 * wave / wave.std())


def together(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    size = min(len(first), len(second))
    return sum(0.05 * wave[:size] / wave.std() for wave in (first, second))


def spectral_error(real: np.ndarray, made: np.ndarray) -> float:
    """The error of the STFT magnitudes, in decibels of the magnitudes, over three window sizes."""
    errors = []
    for size in (512, 1024, 2048):
        ours, theirs = (np.abs(librosa.stft(x[: len(real)], n_fft=size)) for x in (made, real))
        errors.append(20 * np.log10(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)))
    return float(np.mean(errors))
