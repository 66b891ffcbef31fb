"""What our side of the benchmark and the peers' share."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
FRAMES_PER_SECOND = 22050 / 256
RANDOM = np.random.default_rng(0)
CODEBOOKS = (512, 8192)
LEVELS = (8, 5, 5, 5)
AUTOENCODER_SIDES = (64, 256)
PIPELINE_COUNTS, PIPELINE_STEPS = (1, 8), 20
VECTORS = RANDOM.standard_normal((64, 64, 64), np.float32)


class Job(NamedTuple):
    size: str
    work: Callable[[], object]
    repeats: int = 1  # How many such calls make up the job.
    warm_already: bool = False  # A long job that an earlier one has warmed up runs once.


def speech(seconds: float) -> np.ndarray:
    mel = np.load(ROOT / "zoo/diffwave_ljspeech/demo_mel.npy")
    return np.resize(mel, (round(seconds * FRAMES_PER_SECOND), 80)).astype(np.float32)


def base_jobs(vocode: Callable[[np.ndarray], object]) -> Iterator[Job]:
    for seconds in (2, 10):
        mel = RANDOM.random(speech(seconds).shape, np.float32)
        yield Job(f"{seconds} s", partial(vocode, mel), warm_already=seconds > 2)


def vocoder_jobs(
    vocode: Callable[[np.ndarray], object], convert: Callable = np.asarray
) -> Iterator[Job]:
    for seconds in (1, 3, 7, 30):
        yield Job(f"{seconds} s", partial(vocode, convert(speech(seconds))))


def stream_jobs(stream: Callable[[np.ndarray], object]) -> Iterator[Job]:
    for seconds in (3, 30):
        yield Job(f"{seconds} s", partial(stream, speech(seconds)))


def quantiser_jobs(finite: object, residual: object) -> Iterator[tuple[str, object, np.ndarray]]:
    for count in (4096, 262144):
        shape = (64, count // 64, len(LEVELS))
        yield f"FSQ, {count:,} vectors", finite, RANDOM.standard_normal(shape, np.float32)
    for x in (VECTORS[:4], VECTORS):
        yield f"residual, {x[..., 0].size:,} vectors", residual, x
