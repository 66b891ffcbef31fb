"""Finds presets and reads their cards.

The command runs this file by itself, to answer without a backend. So it imports nothing of ours.
"""

import difflib
import importlib.resources
import os
from pathlib import Path

BUNDLED = Path(str(importlib.resources.files("kerasgen_presets")))  # A folder for each preset.
MANIFEST, CARD, RUN_RECORD = "preset.json", "README.md", "run.json"


def presets() -> list[str]:
    """The names that `load` knows."""
    return sorted(path.parent.name for path in BUNDLED.glob(f"*/{MANIFEST}"))


def is_address(name: str | os.PathLike[str]) -> bool:
    """Whether `name` is on the hub."""
    return os.fspath(name).startswith("hf://")


def local_path(name: str | os.PathLike[str]) -> Path:
    """A preset's bare name always means the preset."""
    if isinstance(name, str) and name in presets():
        return BUNDLED / name
    if Path(name).expanduser().exists():
        return Path(name).expanduser()
    near = difflib.get_close_matches(os.fspath(name).lower(), presets(), cutoff=0.45)
    hint = f"Did you mean {' or '.join(near)}?" if near else f"Presets: {', '.join(presets())}."
    raise ValueError(f"{os.fspath(name)!r} is neither a preset nor an existing path. {hint}")


def preset_in(folder: Path) -> Path:
    """The preset that a run's folder holds, or else the folder itself."""
    return folder / "preset" if (folder / RUN_RECORD).exists() else folder


def split_card(path: Path) -> tuple[str, str]:
    """A card's metadata block and its text."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    parts = text.split("---\n", 2)
    return (parts[1], parts[2]) if len(parts) == 3 and not parts[0] else ("", text)
