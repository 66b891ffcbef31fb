"""Finds the training or the held-out part of data that has both."""

from collections.abc import Iterable
from pathlib import Path

from kerasgen.checks import require_choice

_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "dev"),
    "test": ("test", "testing"),
}


def split_named(name: str) -> str | None:
    """The split that a folder or an array of this name holds, if any."""
    return next((split for split, names in _NAMES.items() if name.lower() in names), None)


def choose(parts: Iterable[str], split: str, owner: object) -> str:
    """The one of `parts` that holds `split`.

    Validation data stands in for missing test data. Training data never does.
    """
    require_choice("split", split, _NAMES)
    parts = sorted(parts)
    found = {each: [part for part in parts if split_named(part) == each] for each in _NAMES}
    chosen = found[split] or (found["validation"] if split == "test" else [])
    if len(chosen) != 1:
        raise ValueError(
            f"{owner} has the parts {', '.join(parts)}, and not one for {split!r}. Pass the part "
            "that you mean by itself, or as `split` (--split) when scoring."
        )
    return chosen[0]


def part_of(root: Path, files: list[Path], split: str) -> tuple[str | None, list[Path]]:
    """The sub-folder that holds `split` and its `files`, or all of them if `root` is not split."""
    require_choice("split", split, _NAMES)
    tops = sorted({file.relative_to(root).parts[0] for file in files})
    others = [name for name in tops if not split_named(name)]
    if others and len(set(map(split_named, tops)) - {None}) < 2:  # A train may be a class.
        return None, files
    if others:
        raise ValueError(
            f"{root} is split into parts, but {others[0]} is in none. Move it into one, or pass "
            "the part's own folder."
        )
    part = choose(tops, split, root)
    return part, [file for file in files if file.is_relative_to(root / part)]
