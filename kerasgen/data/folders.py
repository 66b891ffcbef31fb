"""Folders of pictures or recordings, as people keep them."""

import dataclasses
import hashlib
import os
import statistics
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import audio, images
from kerasgen.checks import require_image_shape
from kerasgen.data import cache, decoding
from kerasgen.data.source import Classes, Source, classes_of
from kerasgen.data.splits import part_of
from kerasgen.files import PathLike, sha256

LONGEST_RECORDING = 3600  # Seconds.
# Some of these cannot be decoded. They are listed so that they give an error, not a smaller set.
_IMAGES = {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
_IMAGES |= {".avif", ".heic"}
_AUDIO = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".wma"}
_ALPHAS_TRIED = 64
_CLUTTER = (".", "__MACOSX", "@eaDir")


def image_folder(
    path: PathLike,
    size: Sequence[int] | None = None,
    channels: int | None = None,
    labels: bool = True,
    split: str = "train",
    given: PathLike | None = None,
) -> Source:
    """The pictures under `path`. Sub-folders are classes, unless they are splits.

    Each is turned upright, scaled to cover the size, cropped to its centre, and with fewer than
    four channels laid on white. Pictures beyond 8 bits keep their own units.

    Args:
        path: The folder.
        size: `(height, width)`. By default the model's.
        channels: 1, 3 or 4, or the files' own number. By default the model's.
        labels: `False` ignores the sub-folders.
        split: "train", "validation" or "test", where the sub-folders have such names.
        given: A folder with the condition of each picture, under the same name but for its suffix.
    """
    part, files = part_of(Path(path), _find(path, _IMAGES, "pictures"), split)
    source = _pictures(Path(path), part, files, size, channels, labels)
    if given is None:
        return source
    theirs = _partners(files, Path(path), part, Path(given))
    condition = _pictures(Path(given), part, theirs, None, None, labels=False)
    (height, width, _), (small, narrow, _) = map(images.shape_of, (files[0], theirs[0]))
    if abs(small / narrow - height / width) > 1 / narrow + 0.02:
        raise ValueError(f"{theirs[0]} and {files[0]} differ in shape, so they cannot be aligned.")
    share = min(small / height, 1)
    condition.form = (*(max(round(side * share), 1) for side in source.form[:2]), condition.form[2])
    digest = source.digest
    return dataclasses.replace(
        source, condition=condition, digest=lambda: digest() + condition.digest()
    )


def _partners(files: list[Path], root: Path, part: str | None, other: Path) -> list[Path]:
    """The file under `other` that has the name of each of `files`."""

    def by_name(found: list[Path], root: Path) -> dict[tuple[str, ...], Path]:
        named: dict[tuple[str, ...], Path] = {}
        for file in found:
            if (twin := named.setdefault(tuple(_parts(file.with_suffix(""), root)), file)) != file:
                raise ValueError(
                    f"{twin} and {file} have one name, so cannot be paired. Rename one."
                )
        return named

    ours = by_name(files, root)
    theirs = by_name(_find(other / (part or ""), _IMAGES, "pictures"), other)
    for name in sorted(ours.keys() ^ theirs.keys())[:1]:
        file, folder = (ours[name], other) if name in ours else (theirs[name], root)
        raise ValueError(f"{file} has no partner of that name in {folder}. Add one, or remove it.")
    return [theirs[name] for name in ours]


def _pictures(
    root: Path, part: str | None, files: list[Path], size: Any, channels: int | None, labels: bool
) -> Source:
    headers = list(decoding.in_threads(images.header_of, files, "Checking pictures"))
    read = _common_reader({header.dtype: file for header, file in zip(headers, files, strict=True)})

    def resolve(form: Sequence[int]) -> tuple[int, ...]:
        return (*(size or form[:2]), channels or form[2])

    def examples(form: Sequence[int]) -> Iterator[np.ndarray]:
        *wanted, depth = resolve(form)
        wanted = [] if None in wanted else list(require_image_shape((*wanted, depth))[:2])

        def example(file: Path) -> np.ndarray:
            picture = read(file, depth, wanted)
            is_rgba = depth == 4 and picture.dtype == np.uint8 and file in with_alpha
            return images.white_where_clear(picture) if is_rgba else picture

        return cache.results(example, (read.__name__, *wanted, depth), files, "Decoding")

    def suggest(side: int) -> tuple[int, ...]:
        # Many programs write an alpha channel that hides nothing.
        is_transparent = any(map(images.is_transparent, list(with_alpha)[:_ALPHAS_TRIED]))
        return resolve((*decoding.default_size(sizes, side), 4 if is_transparent else colours))

    with_alpha = dict.fromkeys(f for f, h in zip(files, headers, strict=True) if h.has_alpha)
    sizes, colours = [x.shape[:2] for x in headers], max(x.shape[2] for x in headers)
    own = resolve((*decoding.default_size(sizes), colours))
    source = _source("images", own, examples, root, part, files, labels)
    return dataclasses.replace(source, suggest=suggest)


def _common_reader(file_of: dict[str, Path]) -> Callable[..., np.ndarray]:
    """What gives all files in the same units, from one file of each dtype."""
    if len(file_of) == 1:
        return images.read_values
    if "float32" not in file_of:
        return images.read
    raise ValueError(
        f"{' and '.join(map(str, file_of.values()))} hold different types of number, so their "
        "units cannot be matched. Save all pictures in one type."
    )


def audio_folder(
    path: PathLike, sample_rate: int | None = None, labels: bool = True, split: str = "train"
) -> Source:
    """The recordings under `path`, as mono. Sub-folders are classes, except in LJ Speech's layout.

    Args:
        path: The folder.
        sample_rate: By default the model's.
        labels: `False` ignores the sub-folders.
        split: "train", "validation" or "test", where the sub-folders have such names.
    """
    root = Path(path)
    if (root / "metadata.csv").exists() and (root / "wavs").is_dir():
        root = root / "wavs"
    part, files = part_of(root, _find(root, _AUDIO, "recordings"), split)
    headers = list(decoding.in_threads(audio.files.rate_and_length, files, "Checking recordings"))
    for file, (rate, length) in zip(files, headers, strict=True):
        if not 0 < length <= LONGEST_RECORDING * rate:
            problem = "is over an hour long. Cut it up." if length else "is empty. Remove it."
            raise ValueError(f"{file} {problem}")

    def examples(rate: int) -> Iterator[np.ndarray]:
        if sample_rate not in (None, rate):
            raise ValueError(f"The model is for {rate} Hz, not {sample_rate}. Drop `sample_rate`.")
        return cache.results(lambda file: audio.read(file, rate), rate, files, "Decoding")

    own = statistics.mode(rate for rate, _ in headers)
    return _source("audio", sample_rate or own, examples, root, part, files, labels)


def _find(path: PathLike, suffixes: Collection[str], what: str) -> list[Path]:
    if not Path(path).is_dir():
        raise ValueError(f"{path} is not a folder. Pass one of {what}, or a .npy or .npz file.")
    files, seen = [], set()
    for folder, children, names in os.walk(path, onerror=_raise, followlinks=True):
        if Path(folder).resolve() in seen:  # A link may lead back up.
            children.clear()
            continue
        seen.add(Path(folder).resolve())
        children[:] = sorted(name for name in children if not name.startswith(_CLUTTER))
        wanted = (Path(folder, name) for name in names if not name.startswith(_CLUTTER))
        files += [file for file in wanted if file.suffix.lower() in suffixes]
    if not files:
        raise ValueError(f"{path} holds no {what}. Expected any of {', '.join(sorted(suffixes))}.")
    files.sort(key=lambda file: _parts(file, Path(path)))
    return [files[i] for i in decoding.shuffled(len(files))]


def _raise(error: OSError) -> None:
    raise error


def _parts(file: Path, root: Path) -> list[str]:
    # macOS spells accents in another way than everyone else.
    return [unicodedata.normalize("NFC", part) for part in file.relative_to(root).parts]


def _source(
    kind: str,
    form: Any,
    examples: Callable[[Any], Iterator[np.ndarray]],
    root: Path,
    split: str | None,
    files: list[Path],
    labels: bool,
) -> Source:
    root = root / (split or "")
    places = [_parts(file, root) for file in files]

    def classes() -> Classes | None:
        folders = {parts[0] for parts in places if len(parts) > 1}
        loose = [parts[0] for parts in places if len(parts) == 1]
        if labels and folders and loose:
            raise ValueError(
                f"{root} has sub-folders, which are classes, but {loose[0]} is in none. Move it "
                "into one, or ignore the classes with `labels=False` (--no-labels)."
            )
        return classes_of([parts[0] for parts in places]) if labels and len(folders) > 1 else None

    listing = ascii(
        [(parts, file.stat().st_size) for parts, file in zip(places, files, strict=True)]
    )
    fingerprint = hashlib.sha256(listing.encode()).hexdigest()

    def digest() -> str:
        digests = cache.results(_file_digest, "digest", files, "Comparing")
        return hashlib.sha256(b"".join(each.tobytes() for each in digests)).hexdigest()

    return Source(kind, form, decoding.decoder(kind, examples), classes, fingerprint, digest, split)


def _file_digest(file: Path) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(sha256(file)), np.uint8)
