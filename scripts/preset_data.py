"""The data behind each preset. Validation data always comes out of the training set."""

import gzip
from pathlib import Path

import numpy as np

from kerasgen import audio, images

VALIDATION_IMAGES = 1000  # The last of each training set.
LJSPEECH_RATE = 22050
FSDD_RATE, FSDD_LENGTH = 8000, 6144
# Three clips from the chapter that most of the training clips share, and five from others.
LJSPEECH_VALIDATION = (
    *("LJ001-0030", "LJ001-0060", "LJ001-0090"),
    *("LJ002-0160", "LJ003-0180", "LJ010-0062", "LJ021-0165", "LJ042-0176"),
)
# Mostly the speaker's own pitch, and some from a man's to a child's.
SPEEDS = (1, 1, 0.9, 0.925, 0.95, 0.975, 1.025, 1.05, 1.075, 1.1, 0.55, 0.65, 0.78, 1.25)


def ljspeech_paths(root: Path, split: str) -> list[Path]:
    """The clips of "train", "validation" or "test"."""
    if split == "test":
        return sorted(root.glob("ljspeech/test/wavs/*.wav"))
    paths = sorted(root.glob("ljspeech/train/wavs/*.wav"))
    return [p for p in paths if (p.stem in LJSPEECH_VALIDATION) == (split == "validation")]


def ljspeech(root: Path, split: str) -> tuple[list[np.ndarray], None]:
    """Clips without labels. Training clips come at each of `SPEEDS`, with a random tilt."""
    clips = [audio.read(path, LJSPEECH_RATE) for path in ljspeech_paths(root, split)]
    if split != "train":
        return clips, None
    random = np.random.default_rng(0)
    varied = []
    for clip in clips:
        for speed in SPEEDS:
            wave = audio.resample(clip, LJSPEECH_RATE * speed, LJSPEECH_RATE)
            tilt = 0.0 if speed == 1 else float(random.uniform(-0.5, 0.5))
            varied.append(wave[1:] + tilt * wave[:-1])
    return varied, None


def fsdd_clips(root: Path, split: str) -> tuple[list[np.ndarray], np.ndarray]:
    """Takes 0 to 4 are the test set, and 5 and 6 are for validation. Each clip peaks at 0.7."""
    takes = {"test": range(5), "validation": range(5, 7), "train": range(7, 50)}[split]
    paths = [p for p in sorted(root.glob("fsdd/*.wav")) if int(p.stem.split("_")[2]) in takes]
    clips = [audio.read(path, FSDD_RATE) for path in paths]
    clips = [clip - clip.mean() for clip in clips]
    labels = np.array([int(path.name[0]) for path in paths])
    return [clip[:FSDD_LENGTH] * (0.7 / np.abs(clip).max()) for clip in clips], labels


def fsdd(root: Path, split: str) -> tuple[list[np.ndarray], np.ndarray]:
    """Training clips come at five speeds, each after a short pause."""
    clips, labels = fsdd_clips(root, split)
    if split != "train":
        return clips, labels
    random, speeds = np.random.default_rng(0), (0.94, 0.97, 1, 1.03, 1.06)
    varied = [audio.resample(clip, FSDD_RATE * s, FSDD_RATE) for s in speeds for clip in clips]
    paused = [np.pad(clip, (random.integers(400), 0))[:FSDD_LENGTH] for clip in varied]
    return paused, np.tile(labels, len(speeds))


def _split(train: tuple, test: tuple, split: str) -> tuple:
    if split == "test":
        return test
    part = slice(-VALIDATION_IMAGES, None) if split == "validation" else slice(-VALIDATION_IMAGES)
    return tuple(array[part] for array in train)


def fashion_mnist(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """From the four IDX files, in `root`/fashion-mnist or where Debian's package puts them."""
    folder = root / "fashion-mnist"
    folder = folder if folder.exists() else Path("/usr/share/datasets/fashion-mnist")

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    train, test = (
        (
            read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1),
            read(f"{part}-labels-idx1-ubyte.gz", 8),
        )
        for part in ("train", "t10k")
    )
    return _split(train, test, split)


def mnist(root: Path, split: str) -> tuple[np.ndarray, None]:
    with np.load(root / "mnist.npz") as data:
        (grey,) = _split((data["x_train"],), (data["x_test"],), split)
    return grey[..., None], None


def binarised_mnist(root: Path, split: str) -> tuple[np.ndarray, None]:
    """Each pixel is white with its grey value's probability. Training has three such draws."""
    grey, random = mnist(root, split)[0], np.random.default_rng(0)
    draws = [random.integers(255, size=grey.shape, dtype=np.uint8) < grey for _ in range(3)]
    return np.concatenate(draws if split == "train" else draws[:1]) * np.uint8(255), None


def labelled_cifar10(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """From lossless sheets of 100 x 100 images. Training images also come mirrored."""

    def read(pattern: str) -> np.ndarray:
        sheets = np.stack([images.read(path) for path in sorted(root.glob(f"cifar10/{pattern}"))])
        return sheets.reshape(-1, 100, 32, 100, 32, 3).swapaxes(2, 3).reshape(-1, 32, 32, 3)

    with np.load(root / "cifar10/labels.npz") as labels:
        train, test = (read("train_*.webp"), labels["train"]), (read("test.webp"), labels["test"])
    x, y = _split(train, test, split)
    return (
        (np.concatenate([x, x[:, :, ::-1]]), np.concatenate([y, y])) if split == "train" else (x, y)
    )


def cifar10(root: Path, split: str) -> tuple[np.ndarray, None]:
    return labelled_cifar10(root, split)[0], None


LOADERS = {
    loader.__name__: loader
    for loader in (binarised_mnist, cifar10, fashion_mnist, fsdd, labelled_cifar10, ljspeech, mnist)
}
