"""Lets a vocoder take the mels of another recipe without interpolating between their frames.

Interpolation would blur them. So each frame is vocoded as if it came at the vocoder's own frame
rate, which plays the audio at another speed, and the audio is then resampled and moved into place.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasgen.audio.convert import convert_frames
from kerasgen.audio.files import resample, resample_pieces
from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.mel_checks import as_mel, checked_chunks

_SLOWEST, _FASTEST = 0.6, 1.6  # Beyond these speeds, voices are unlike any in training.

Pieces = Iterator[np.ndarray]


@dataclass(frozen=True)
class Translation:
    """From the recipe of the user's mels to the vocoder's.

    Attributes:
        named: The recipe that the user named. `None` means the vocoder's, if the mels look so.
        target: The vocoder's recipe.
    """

    named: MelRecipe | None
    target: MelRecipe

    def __post_init__(self) -> None:
        if not _SLOWEST <= self.speed <= _FASTEST:
            raise ValueError(
                f"The recipe has {self.source.frame_rate:.0f} frames a second, too far from this "
                f"vocoder's {self.target.frame_rate:.0f}. Convert the mel with "
                "`audio.convert_mel`, or train a vocoder with that `mel_recipe`."
            )

    @property
    def source(self) -> MelRecipe:
        return self.named or self.target

    @property
    def speed(self) -> float:
        """How much faster than life the vocoder's audio is."""
        return self.target.frame_rate / self.source.frame_rate

    @property
    def delay(self) -> int:
        """How many of the vocoder's samples later the source's frames lie than its own."""
        source, target = self.source, self.target
        return round(source.stft.offset / source.hop * target.hop) - target.stft.offset

    def samples(self, frames: int) -> int:
        """The length of the audio of so many frames, at the vocoder's sample rate."""
        return round(frames * self.target.hop * self.speed)

    def checked(self, mel: Any) -> np.ndarray:
        return as_mel(mel, self.source, is_named=self.named is not None)

    def checked_chunks(self, chunks: Iterable[Any]) -> Pieces:
        return checked_chunks(chunks, self.source, is_named=self.named is not None)

    def audio(self, chunks: Iterable[np.ndarray], vocode: Callable[[Pieces], Pieces]) -> Pieces:
        """The audio of checked `chunks`, given a function that takes the vocoder's own mels."""
        frames = 0

        def converted() -> Pieces:
            nonlocal frames
            for chunk in filter(len, chunks):
                frames += len(chunk)
                yield convert_frames(chunk, self.source, self.target, self.speed)

        if (self.speed, self.delay) == (1, 0):
            yield from vocode(converted())
            return
        rate, made = self.target.sample_rate, 0
        pieces = _without_first(self.target.hop - self.delay, vocode(_with_ends_twice(converted())))
        for piece in resample_pieces(pieces, rate / self.speed, rate):
            piece = np.clip(piece[: self.samples(frames) - made], -1, 1)
            made += len(piece)
            if len(piece):
                yield piece

    def pair(self, mel: np.ndarray, clip: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A checked mel and its clip at the vocoder's sample rate, as training is to see them."""
        clip = resample(clip, self.target.sample_rate * self.speed, self.target.sample_rate)
        clip = np.pad(clip[max(self.delay, 0) :], (max(-self.delay, 0), 0))
        return convert_frames(mel, self.source, self.target, self.speed), clip


def _with_ends_twice(chunks: Pieces) -> Pieces:
    """A spare frame at each end leaves room to move the audio by up to a hop."""
    if (chunk := next(chunks, None)) is not None:
        yield np.concatenate([chunk[:1], chunk])
        for chunk in chunks:
            yield chunk
        yield chunk[-1:]


def _without_first(samples: int, pieces: Pieces) -> Pieces:
    for piece in pieces:
        yield piece[samples:]
        samples = max(samples - len(piece), 0)
