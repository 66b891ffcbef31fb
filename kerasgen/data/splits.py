"""Finds the training or the held-out part of a folder that has both."""

from pathlib import Path

from kerasgen.checks import require_choice

_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "dev"),
    "test": ("test", "testing"),
}


def part_of(root: Path, files: list[Path], split: str) -> tuple[Path, list[Path]]:
    """The folder of `split` and its `files`, or all of them where `root` is not split.

    Validation data stands in for missing test data. Training data never does.
    """
    require_choice("split", split, _NAMES)
    tops = sorted({file.relative_to(root).parts[0] for file in files})
    found = {part: [x for x in tops if x.lower() in names] for part, names in _NAMES.items()}
    others = [x for x in tops if not any(x in folders for folders in found.values())]
    if others and sum(map(bool, found.values())) < 2:  # One such name may be a class: a train.
        return root, files
    if others:
        raise ValueError(
            f"{root} is split into parts, but {others[0]} is in none. Move it into one, or pass "
            "the part's own folder."
        )
    folders = found[split] or (found["validation"] if split == "test" else [])
    if len(folders) != 1:
        raise ValueError(
            f"{root} has the parts {', '.join(tops)}, and not one for {split!r}. Pass the folder "
            "of the part that you mean."
        )
    folder = root / folders[0]
    return folder, [file for file in files if file.is_relative_to(folder)]
