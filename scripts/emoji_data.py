"""Microsoft's Fluent Emoji without skin tones, by Unicode group, and Noto's as another style."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kerasgen.images import read, white_where_clear

UNICODE_LIST = Path("/usr/share/unicode/emoji/emoji-test.txt")  # Debian's unicode-data
NOTO_FONT = Path("/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf")  # fonts-noto-color-emoji
NOTO_SIZE, NOTO_SIDE, NOTO_TRAINING = 109, 136, 300  # The font has bitmaps of one size alone.
GROUPS = {
    "Smileys & Emotion": "smileys",
    "People & Body": "people",
    "Animals & Nature": "nature",
    "Food & Drink": "food",
    "Travel & Places": "travel",
    "Activities": "activities",
    "Objects": "objects",
    "Symbols": "symbols",
    "Flags": "flags",
}
SPLITS = {"test": slice(300), "validation": slice(300, 400), "train": slice(400, None)}
SIDE, VARIANTS = 128, 48
_SKIN_TONES = {f"1f3f{digit}" for digit in "bcdef"}


def _code_points(text: str) -> tuple[str, ...]:
    """Files and lists differ in whether they have the selector that asks for colour."""
    return tuple(x for x in text.lower().replace("-", " ").split() if x != "fe0f")


def labelled_paths(root: Path) -> list[tuple[Path, int]]:
    """In a fixed random order. A picture that several emoji share comes once."""
    labels = {}
    for section in UNICODE_LIST.read_text(encoding="utf-8").split("# group: ")[1:]:
        group, *lines = section.splitlines()
        if group in GROUPS:
            points = (_code_points(line.split(";")[0]) for line in lines if ";" in line)
            labels |= dict.fromkeys(points, list(GROUPS).index(group))
    found = {}
    for path in sorted(root.glob("emoji/*.webp")):
        if (points := _code_points(path.stem)) in labels and _SKIN_TONES.isdisjoint(points):
            found.setdefault(path.read_bytes(), (path, labels[points]))
    pairs = list(found.values())
    return [pairs[i] for i in np.random.default_rng(0).permutation(len(pairs))]


def emoji(root: Path, split: str, side: int = SIDE) -> tuple[np.ndarray, np.ndarray]:
    paths, labels = zip(*labelled_paths(root)[SPLITS[split]], strict=True)
    pictures = (Image.open(path).convert("RGBA").resize((side, side)) for path in paths)
    return np.stack([white_where_clear(np.asarray(x)) for x in pictures]), np.array(labels)


def small_emoji(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    return emoji(root, split, 64)


def white_emoji(root: Path, split: str, side: int = 64) -> tuple[np.ndarray, None]:
    """On white, without labels."""
    paths = dict(labelled_paths(root)[SPLITS[split]])
    return np.stack([read(path, 3, (side, side)) for path in paths]), None


def large_white_emoji(root: Path, split: str) -> tuple[np.ndarray, None]:
    return white_emoji(root, split, SIDE)


def noto_emoji(root: Path, split: str) -> tuple[np.ndarray, None]:
    """At 64 pixels, without labels. Single characters leave out the flags that Fluent shares."""
    font = ImageFont.truetype(NOTO_FONT, NOTO_SIZE)
    named = (_code_points(path.stem) for path, _ in labelled_paths(root))
    characters = [chr(int(points[0], 16)) for points in named if len(points) == 1][SPLITS[split]]
    pictures = []
    for character in characters[:NOTO_TRAINING]:
        canvas = Image.new("RGBA", (NOTO_SIDE, NOTO_SIDE), (255, 255, 255, 0))
        ImageDraw.Draw(canvas).text((0, 4), character, font=font, embedded_color=True)
        pictures.append(white_where_clear(np.asarray(canvas.resize((64, 64)))))
    return np.stack(pictures), None


def varied_emoji(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Training pictures come in many variants, since so few would be learned by heart."""
    x, y = emoji(root, split)
    if split != "train":
        return x, y
    with ThreadPoolExecutor() as pool:
        variants = pool.map(functools.partial(_variants, x), range(len(x)))
        return np.concatenate(list(variants)), y.repeat(VARIANTS)


def _variants(pictures: np.ndarray, index: int) -> np.ndarray:
    """Mirrored, turned, stretched, moved and recoloured, each by chance."""
    random, made = np.random.default_rng(index), []
    for _ in range(VARIANTS):
        values = pictures[index]
        if random.random() < 0.5:
            values = values[..., [*random.permutation(3), 3]]
        angle = random.normal(0, 0.25) * (random.random() < 0.5)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        scales = np.exp(random.uniform(-0.03, 0.15) + random.normal(0, 0.05, 2))
        matrix = turn * scales * (random.choice([-1, 1]), 1)
        shift = SIDE / 2 * (1 - matrix.sum(axis=1) + random.normal(0, 0.04, 2))
        affine = np.column_stack([matrix, shift]).ravel()
        moved = Image.fromarray(values).transform((SIDE, SIDE), Image.AFFINE, affine, Image.BICUBIC)
        made.append(white_where_clear(np.asarray(moved)))
    return np.stack(made)
