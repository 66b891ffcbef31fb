"""Reading, resampling and writing audio. The libraries load late: arrays need none of them."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import torch_file
from kerasgen.audio.mel_checks import oriented, recipe_advice
from kerasgen.audio.waves import as_waves
from kerasgen.files import PathLike, atomic, require_audio_name

_REVERSED = -0.5  # A channel's correlation with the loudest.
_BLOCK = 2**16  # In samples. One large write overflows the stack in libsndfile's Vorbis encoder.
# libsndfile reads a cut file without an error, but logs each size that the header got wrong.
_SIZE_COMPLAINT = re.compile(r"(?i)(?:data|riff|ssnd)[a-z ]*: (\d+) \(should be (\d+)\)")
_SPARE_BYTES = 64  # Some programs count the header in a size.
_SIZE_IN_A_PIPE, _UNKNOWN_LENGTH = 0x7F000000, 2**62  # Such large numbers mean "not known".
_XING_HEADER = re.compile(rb"(Xing|Info)\0\0\0")


def read(path: PathLike, sample_rate: int) -> np.ndarray:
    """Read a WAV, FLAC, OGG or MP3 file as mono float32, `(samples,)`, at `sample_rate`."""
    with _opened(path) as file:
        channels = np.concatenate([np.zeros((0, file.channels), np.float32), *_blocks(file)])
        return resample(_mono(channels), file.samplerate, sample_rate)


def _blocks(file: Any) -> Iterator[np.ndarray]:
    """All samples, without trusting the length in the header. A file that is cut short raises."""
    count = 0
    while len(block := file.read(_BLOCK, "float32", always_2d=True)):
        count += len(block)
        yield block
    sizes = (map(int, pair) for pair in _SIZE_COMPLAINT.findall(file.extra_info))
    is_cut = any(real + _SPARE_BYTES < stated < _SIZE_IN_A_PIPE for stated, real in sizes)
    is_cut |= "lacks an end-of-stream" in file.extra_info
    has_length = file.frames < _UNKNOWN_LENGTH and (file.format != "MP3" or _states_length(file))
    if is_cut or (has_length and count < 0.99 * file.frames):
        raise ValueError("it is cut short. Copy or download it again")


def _states_length(mp3: Any) -> bool:
    """Without a Xing header, libsndfile guesses an MP3's length, and reads no further than that."""
    raw = mp3.name
    if raw.tell() < 0.95 * os.fstat(raw.fileno()).st_size - 128:
        raise ValueError("its header gives no length, so only a part decodes. Convert it to FLAC")
    raw.seek(0)
    return bool(_XING_HEADER.search(raw.read(2**20)))


def _mono(channels: np.ndarray) -> np.ndarray:
    """The mean of the columns. One that is wired in reverse is turned, or it would cancel."""
    products = channels.T @ channels
    loudest = products.diagonal().argmax()
    alike = np.sqrt(products.diagonal()) * np.sqrt(products[loudest, loudest])
    signs = np.where(products[loudest] < _REVERSED * alike, -1, 1)
    return channels @ (signs / len(signs)).astype(np.float32)


def rate_and_length(path: PathLike) -> tuple[int, int]:
    """A file's sample rate and its length in samples, from its header if that has both."""
    with _opened(path) as file:
        is_known = file.frames < _UNKNOWN_LENGTH
        return file.samplerate, file.frames if is_known else sum(map(len, _blocks(file)))


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    import soundfile

    with Path(path).open("rb") as raw:
        try:
            with soundfile.SoundFile(raw) as file:
                file.seekable = lambda: False  # Or each read seeks, which some formats cannot.
                yield file
        except soundfile.LibsndfileError as error:
            raise ValueError(
                f"Cannot read {path} as audio: {error.error_string} Use a whole WAV, FLAC, OGG "
                "or MP3 file."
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

    require_audio_name(path)
    with (
        atomic(path) as scratch,
        _WatchedFile(scratch, "w+") as raw,
        soundfile.SoundFile(raw, "w", sample_rate, 1, format=scratch.suffix[1:]) as file,
    ):
        for wave in map(as_waves, audio if isinstance(audio, Iterator) else [audio]):
            if wave.ndim != 1:
                raise ValueError(f"Audio has shape {wave.shape}. Write one (samples,) per file.")
            for start in range(0, len(wave), _BLOCK):
                file.write(np.clip(wave[start : start + _BLOCK], -1, 1))


class _WatchedFile(io.FileIO):
    """Raises on closing if a write failed. libsndfile ignores a full disk in its last block."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)

    def __exit__(self, *details: Any) -> None:
        self.close()
        if self.error:
            raise self.error


def read_mel(path: PathLike, bands: int) -> np.ndarray:
    """Read a `.npy` or `.pt` mel, in either axis order and maybe a batch of one.

    The result is `(frames, bands)`.
    """
    if Path(path).suffix.lower() in torch_file.SUFFIXES:
        mel = torch_file.read(Path(path))
        if not isinstance(mel, np.ndarray):
            raise ValueError(f"{path} holds no single tensor. Use `torch.save(mel, path)`.")
    else:
        try:
            mel = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise ValueError(f"Cannot read {path} as a mel ({error}). Use `np.save`.") from None
    mel = oriented(mel, bands)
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
    return mel
