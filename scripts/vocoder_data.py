"""The audio behind the vocoder presets. It needs `pip install G722` and these Debian packages."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import signal

from kerasgen import audio

# Three clips from the chapter that most of the training clips share, and five from others.
LJSPEECH_VALIDATION = (
    *("LJ001-0030", "LJ001-0060", "LJ001-0090"),
    *("LJ002-0160", "LJ003-0180", "LJ010-0062", "LJ021-0165", "LJ042-0176"),
)
ASTERISK = Path("/usr/share/asterisk/sounds")  # asterisk-core-sounds-{en,es,fr,it,ru}-g722
SONIC_PI = Path("/usr/share/sonic-pi/samples")  # sonic-pi-samples
PROMPTS_PER_VOICE = 60

Clips = list[np.ndarray]


def ljspeech_clips(root: Path, split: str, rate: int) -> Clips:
    """The clips of "train", "validation" or "test"."""
    if split == "test":
        paths = sorted(root.glob("ljspeech/test/wavs/*.wav"))
    else:
        paths = sorted(root.glob("ljspeech/train/wavs/*.wav"))
        paths = [p for p in paths if (p.stem in LJSPEECH_VALIDATION) == (split == "validation")]
    return [audio.read(path, rate) for path in paths]


def instruments(split: str, rate: int) -> Clips:
    """Sonic Pi's samples. Every fourth ambience, guitar and loop is held out of training."""
    paths = sorted(SONIC_PI.glob("*.flac"))
    held_out = [p for p in paths if p.name.startswith(("ambi", "guit", "loop"))][::4]
    return [audio.read(p, rate) for p in paths if (p in held_out) == (split != "train")]


def prompt_paths() -> list[Path]:
    """Asterisk's prompts of 3 to 10 seconds, in five languages."""
    paths = []
    for voice in sorted(path for path in ASTERISK.glob("*_*_*") if not path.is_symlink()):
        fitting = [p for p in sorted(voice.glob("*.g722")) if 24_000 < p.stat().st_size < 80_000]
        paths += fitting[:PROMPTS_PER_VOICE]
    return paths


def _prompt(path: Path, rate: int) -> np.ndarray:
    from G722 import G722

    return audio.resample(np.int16(G722(16000, 64000).decode(path.read_bytes())), 16000, rate)


def counts(root: Path) -> list[list[Path]]:
    """Training takes of the Free Spoken Digit Dataset, each from zero to nine."""
    speakers = [path.stem.split("_")[1] for path in sorted(root.glob("fsdd/0_*_7.wav"))]
    return [
        [root / f"fsdd/{digit}_{name}_{take}.wav" for digit in range(10)]
        for name in speakers
        for take in range(7, 27)
    ]


def ljspeech(root: Path, split: str) -> tuple[Clips, None]:
    """Mostly LJ Speech, near the speaker's own voice or far from it."""
    rate = 22050
    speech = ljspeech_clips(root, split, rate)
    if split != "train":
        return speech, None
    speakers = [(speech, 70, (1, 1)), (speech, 90, (0.88, 1.12)), (speech, 130, (0.42, 1.5))]
    return _mixture(speakers, speech, rate), None


def varied_24khz(root: Path, split: str) -> tuple[Clips, None]:
    """Eleven voices, at many speeds."""
    rate = 24000
    speech = ljspeech_clips(root, split, rate)
    if split != "train":
        return speech, None
    prompts = [_prompt(path, rate) for path in prompt_paths()]
    men = [np.hstack([audio.read(path, rate) for path in take]) for take in counts(root)]
    speakers = [(speech, 110, (0.5, 1.6)), (prompts, 160, (0.6, 1.6)), (men, 30, (0.9, 1.6))]
    return _mixture(speakers, speech + prompts, rate), None


def _mixture(
    speakers: list[tuple[Clips, int, tuple[float, float]]], all_speech: Clips, rate: int
) -> Clips:
    """So many minutes of each speaker over a range of speeds, and some sounds of other kinds."""
    random, music = np.random.default_rng(0), instruments("train", rate)

    def any_of(clips: Clips, speeds: tuple[float, float]) -> Callable[[], np.ndarray]:
        return lambda: _varied(clips[random.integers(len(clips))], speeds, rate, random)

    def two(first: Callable[[], np.ndarray], second: Callable[[], np.ndarray]) -> np.ndarray:
        wave = first()
        return 0.7 * wave + np.resize(second(), len(wave)) * random.uniform(0.1, 0.7)

    voice, sound = any_of(all_speech, (0.5, 1.4)), any_of(music, (0.7, 1.4))
    kinds = [
        *((any_of(clips, speeds), minutes) for clips, minutes, speeds in speakers),
        (sound, 18),
        (lambda: _note(rate, random), 12),
        (lambda: _chord(rate, random), 10),
        (lambda: two(voice, voice), 10),
        (lambda: two(sound, lambda: _note(rate, random)), 5),
    ]
    clips = []
    for make, minutes in kinds:
        wanted = minutes * 60 * rate
        while wanted > 0:
            clips.append(make().astype(np.float32))
            wanted -= len(clips[-1])
    return clips


def _varied(
    clip: np.ndarray, speeds: tuple[float, float], rate: int, random: np.random.Generator
) -> np.ndarray:
    """The clip at another speed, maybe on another channel and in another room."""
    if speeds == (1, 1):
        return clip
    speed = np.exp(random.uniform(*np.log(speeds)))
    bandwidth = random.choice([8000, 16000, rate], p=[0.05, 0.1, 0.85])
    wave = audio.resample(audio.resample(clip, round(rate * speed), bandwidth), bandwidth, rate)
    wave = np.convolve(wave, np.float32([1, *random.uniform(-0.3, 0.3, 2)]))
    if random.random() < 0.35:  # From a hiss to a rumble.
        hum = signal.lfilter(
            [1], [1, -1 + 10 ** random.uniform(-2.3, 0)], random.normal(size=len(wave))
        )
        wave = wave + hum / hum.std() * wave.std() * 10 ** random.uniform(-2.5, -1.2)
    return wave * 10 ** random.uniform(-1, 0) / max(np.abs(wave).max(), 0.3)


def _note(rate: int, random: np.random.Generator) -> np.ndarray:
    """A held, synthetic note. Its mel is smooth in time, and the restorer must leave it so."""
    time = np.arange(round(1.5 * rate)) / rate
    vibrato = (
        random.choice([0, 0.003, 0.03]) * random.random() * np.sin(random.uniform(25, 45) * time)
    )
    pitch = np.exp(random.uniform(np.log(60), np.log(1200)) + vibrato)
    numbers = np.arange(1, int(0.45 * rate / pitch.max()) + 1)[:70]
    decibels = np.interp(numbers * pitch[0], np.linspace(0, rate / 2, 24), random.normal(0, 8, 24))
    sizes = 10 ** (decibels / 20) * numbers ** -random.uniform(0.5, 2.2)
    turns = np.cumsum(pitch) / rate % 1
    starts = random.random(len(numbers)) * random.random()
    wave = sizes @ np.sin(np.float32(2 * np.pi * (np.outer(numbers, turns) + starts[:, None])))
    wave = wave / wave.std() + random.normal(0, 10 ** random.uniform(-3.5, -1.5), len(time))
    return wave * signal.windows.tukey(len(time), 0.08) * 10 ** random.uniform(-1.8, -0.8)


def _chord(rate: int, random: np.random.Generator) -> np.ndarray:
    """A few nearly pure tones that flutter and beat. Their mel looks blurred, but is not."""
    time = np.arange(round(1.5 * rate)) / rate
    count = random.integers(1, 7)
    pitches = np.exp(random.uniform(np.log(60), np.log(1500)) + random.uniform(0, 1.2, (count, 1)))
    detuned = pitches * (1 + random.normal(0, 10 ** random.uniform(-3, -1.5), (count, 4)))
    sizes = random.random((count, 1)) * random.random((count, 4)) ** 2
    turns = np.outer(detuned, time) % 1 + random.random((detuned.size, 1))
    wave = sizes.ravel() @ np.sin(np.float32(2 * np.pi * turns))
    wave = wave * (1 + random.random() * np.sin(random.uniform(5, 90) * time))
    wave = wave / wave.std() + random.normal(0, 10 ** random.uniform(-4, -1.5), len(time))
    return wave * signal.windows.tukey(len(time), 0.3) * 10 ** random.uniform(-1.8, -0.8)
