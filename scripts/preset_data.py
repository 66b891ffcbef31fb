"""The data behind each preset. Validation data always comes out of the training set."""

import gzip
from pathlib import Path

import numpy as np
from emoji_data import emoji, large_white_emoji, noto_emoji, small_emoji, varied_emoji, white_emoji
from vocoder_data import ljspeech, varied_24khz

from kerasgen import audio, images

VALIDATION_IMAGES = 1000  # The last of each training set.
FSDD_RATE, FSDD_LENGTH = 8000, 6144


def fsdd_clips(root: Path, split: str) -> tuple[list[np.ndarray], np.ndarray]:
    """Takes 0 to 4 are the test set, and 5 and 6 are for validation. Each clip peaks at 0.7."""
    takes = {"test": range(5), "validation": range(5, 7), "train": range(7, 50)}[split]
    paths = [p for p in sorted(root.glob("fsdd/*.wav")) if int(p.stem.split("_")[2]) in takes]
    clips = [audio.read(path, FSDD_RATE) for path in paths]
    clips = [clip - clip.mean() for clip in clips]
    labels = np.array([int(path.name[0]) for path in paths])
    return [clip[:FSDD_LENGTH] * (0.7 / np.abs(clip).max()) for clip in clips], labels


def fsdd(root: Path, split: str) -> tuple[list[np.ndarray], np.ndarray]:
    """Training clips come at 15 speeds, each after a short pause."""
    clips, labels = fsdd_clips(root, split)
    if split != "train":
        return clips, labels
    random, speeds = np.random.default_rng(0), np.linspace(0.93, 1.07, 15)
    varied = [audio.resample(clip, FSDD_RATE * s, FSDD_RATE) for s in speeds for clip in clips]
    paused = [np.pad(clip, (random.integers(400), 0))[:FSDD_LENGTH] for clip in varied]
    return paused, np.tile(labels, len(speeds))


def _split(arrays: tuple, split: str) -> tuple:
    """`arrays` are the test set, or else the whole training set."""
    parts = {"validation": slice(-VALIDATION_IMAGES, None), "train": slice(-VALIDATION_IMAGES)}
    return tuple(array[parts.get(split, slice(None))] for array in arrays)


def fashion_mnist(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """From the four IDX files, in `root`/fashion-mnist or where Debian's package puts them."""
    folder = root / "fashion-mnist"
    folder = folder if folder.exists() else Path("/usr/share/datasets/fashion-mnist")

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    part = "t10k" if split == "test" else "train"
    x = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    return _split((x, read(f"{part}-labels-idx1-ubyte.gz", 8)), split)


def mnist(root: Path, split: str) -> tuple[np.ndarray, None]:
    with np.load(root / "mnist.npz") as data:
        (grey,) = _split((data["x_test" if split == "test" else "x_train"],), split)
    return grey[..., None], None


def binarised_mnist(root: Path, split: str) -> tuple[np.ndarray, None]:
    """Each pixel is white with its grey value's probability. Training has three such draws."""
    grey, random = mnist(root, split)[0], np.random.default_rng(0)
    draws = [random.integers(255, size=grey.shape, dtype=np.uint8) < grey for _ in range(3)]
    return np.concatenate(draws if split == "train" else draws[:1]) * np.uint8(255), None


def labelled_cifar10(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """From lossless sheets of 100 x 100 images. Training images also come mirrored."""
    part = "test" if split == "test" else "train"
    sheets = np.stack([images.read(path) for path in sorted(root.glob(f"cifar10/{part}*.webp"))])
    x = sheets.reshape(-1, 100, 32, 100, 32, 3).swapaxes(2, 3).reshape(-1, 32, 32, 3)
    with np.load(root / "cifar10/labels.npz") as labels:
        x, y = _split((x, labels[part]), split)
    return (np.concatenate([x, x[:, :, ::-1]]), np.tile(y, 2)) if split == "train" else (x, y)


def shifted_cifar10(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Training images also come moved by a pixel each way."""
    x, y = labelled_cifar10(root, split)
    if split != "train":
        return x, y
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
    moved = [padded[:, i : i + 32, j : j + 32] for i in range(3) for j in range(3)]
    return np.concatenate(moved), np.tile(y, len(moved))


def cifar10(root: Path, split: str) -> tuple[np.ndarray, None]:
    return labelled_cifar10(root, split)[0], None


_LOADERS = (binarised_mnist, cifar10, fashion_mnist, fsdd, ljspeech, mnist, shifted_cifar10)
_LOADERS += (labelled_cifar10, varied_24khz)
_LOADERS += (emoji, large_white_emoji, noto_emoji, small_emoji, varied_emoji, white_emoji)
LOADERS = {loader.__name__: loader for loader in _LOADERS}
