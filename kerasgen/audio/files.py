"""Reading, resampling and writing audio. The libraries load late: arrays need none of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen.audio.mel_checks import recipe_advice
from kerasgen.audio.waves import as_waves
from kerasgen.files import PathLike, atomic

_REVERSED = -0.5  # A channel's correlation with the loudest.


def read(path: PathLike, sample_rate: int) -> np.ndarray:
    """Read a WAV, FLAC, OGG or MP3 file as mono float32, `(samples,)`, at `sample_rate`."""
    with _opened(path) as file:
        channels = file.read(dtype="float32", always_2d=True)
        return resample(_mono(channels), file.samplerate, sample_rate)


def _mono(channels: np.ndarray) -> np.ndarray:
    """The mean of the columns. One that is wired in reverse is turned, or it would cancel."""
    products = channels.T @ channels
    loudest = products.diagonal().argmax()
    alike = np.sqrt(products.diagonal()) * np.sqrt(products[loudest, loudest])
    signs = np.where(products[loudest] < _REVERSED * alike, -1, 1)
    return channels @ (signs / len(signs)).astype(np.float32)


def rate_and_length(path: PathLike) -> tuple[int, int]:
    """A file's sample rate and its length in samples, from its header alone."""
    with _opened(path) as file:
        return file.samplerate, file.frames


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    import soundfile

    with Path(path).open("rb") as raw:
        try:
            with soundfile.SoundFile(raw) as file:
                yield file
        except soundfile.LibsndfileError as error:
            raise ValueError(
                f"Cannot read {path} as audio: {error.error_string} Use WAV, FLAC, OGG or MP3."
            ) from None
        except ValueError as error:
            raise ValueError(f"Cannot read {path}: {error}") from None


def resample(audio: Any, source_rate: float, target_rate: float) -> np.ndarray:
    """Change the sample rate of `(samples,)` or `(batch, samples)`."""
    waves = as_waves(audio)
    if source_rate == target_rate:
        return waves
    import soxr

    return soxr.resample(waves.T, source_rate, target_rate).T


def resample_pieces(
    pieces: Iterator[np.ndarray], source_rate: float, target_rate: float
) -> Iterator[np.ndarray]:
    """`resample` for the float32 pieces of one wave, without seams."""
    if source_rate == target_rate:
        yield from pieces
        return
    import soxr

    resampler = soxr.ResampleStream(source_rate, target_rate, 1)
    yield from map(resampler.resample_chunk, pieces)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def write(path: PathLike, audio: Any, sample_rate: int) -> None:
    """Write mono audio, or an iterator of its pieces, in the format that the suffix names.

    WAV and FLAC get 16 bits.
    """
    import soundfile

    require_format(path)
    with atomic(path) as scratch, soundfile.SoundFile(scratch, "w", sample_rate, 1) as file:
        for wave in map(as_waves, audio if isinstance(audio, Iterator) else [audio]):
            if wave.ndim != 1:
                raise ValueError(
                    f"Audio has shape {wave.shape}. Write one clip, (samples,), per file."
                )
            # One large write overflows the stack in libsndfile's Vorbis encoder.
            for start in range(0, len(wave), 2**16):
                file.write(np.clip(wave[start : start + 2**16], -1, 1))


def require_format(path: PathLike) -> None:
    import soundfile

    if Path(path).suffix[1:].upper() not in soundfile.available_formats().keys() - {"RAW"}:
        raise ValueError(f"{path} names no audio format. End it in .wav, .flac, .ogg or .mp3.")


def read_mel(path: PathLike, bands: int) -> np.ndarray:
    """Read a `.npy` mel, in either axis order and maybe a batch of one, as `(frames, bands)`."""
    try:
        mel = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(
            f"Cannot read {path} as a mel ({error}). Save it with `np.save`."
        ) from None
    mel = mel[0] if mel.ndim == 3 and len(mel) == 1 else mel
    if mel.ndim != 2 or bands not in mel.shape:
        raise ValueError(
            f"{path} has shape {mel.shape}. Expected one mel with {bands} bands. "
            + recipe_advice(mel, mel.T)
        )
    if mel.shape == (bands, bands):
        raise ValueError(
            f"{path} has {bands} frames as well as {bands} bands, so its axes cannot be told "
            "apart. Add or drop a frame, or pass it to `model.vocode` as (frames, bands)."
        )
    return mel if mel.shape[1] == bands else mel.T
