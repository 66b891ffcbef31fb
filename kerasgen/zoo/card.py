"""The model card of a preset, with the hub's metadata, a sample, and the credit that it owes."""

import importlib.resources
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen import audio, images, plots
from kerasgen.models.vqvae import VQVAE

BUNDLED = Path(str(importlib.resources.files("kerasgen_presets")))
PICTURE, SOUND = "sample.png", "sample.flac"

_CARD = """\
---
library_name: keras
pipeline_tag: {task}
tags: [kerasgen, {tag}]
{licence}---
# {family}

A {family} model for kerasgen, with {count:,} weights.

{sample}```python
from kerasgen import zoo

model = zoo.load("hf://OWNER/REPO")  # Or the path of this folder.
{use}
```
{credit}"""
_LICENCE = re.compile(r"""^license: *["']?([\w.+-]+)""", re.MULTILINE)
_CREDIT = re.compile(r"^## Credit\n(.*?)(?=^## |\Z)", re.MULTILINE | re.DOTALL)


def write(model: Any, path: Path, count: int, with_sample: bool) -> None:
    family, is_audio = type(model).__name__, model.data_kind == "audio"
    task = "text-to-audio" if is_audio else "unconditional-image-generation"
    use, sample = "samples = model.sample(16, seed=0)", ""
    if model.is_vocoder:
        task, use = "audio-to-audio", "wave = model.vocode(mel, seed=0)"
    if isinstance(model, VQVAE) and not model.has_prior:
        use = "codes = model.encode(images)"
    elif with_sample and is_audio:
        audio.write(path.with_name(SOUND), _sound(model), model.sample_rate)
        sample = f"[Listen to a sample.]({SOUND})\n\n"
    elif with_sample:
        images.write(path.with_name(PICTURE), plots.preview(model.sample(16, seed=0)))
        sample = f"![Samples]({PICTURE})\n\n"
    fields = {"family": family, "tag": family.lower(), "task": task, "use": use, "sample": sample}
    licence, credit = (model.origin.get(name) for name in ("license", "credit"))
    fields["licence"] = f"license: {json.dumps(licence)}\n" if licence else ""
    fields["credit"] = f"\n## Credit\n\n{credit}\n" if credit else ""
    path.write_text(_CARD.format(count=count, **fields), encoding="utf-8")


def _sound(model: Any) -> np.ndarray:
    if not model.is_vocoder:
        return model.sample(4, seed=0).ravel()
    speech = audio.read(BUNDLED / "diffwave_ljspeech" / SOUND, model.sample_rate)
    return model.vocode(model.mel(speech), seed=0)


def read(path: Path) -> tuple[str, str]:
    """A card's metadata block and its text."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    parts = text.split("---\n", 2)
    return (parts[1], parts[2]) if len(parts) == 3 and not parts[0] else ("", text)


def origin(path: Path, public_name: str | None) -> dict[str, str]:
    """The licence and the credit that weights derived from a card's preset must carry on."""
    metadata, text = read(path) if path.is_file() else ("", "")
    licence, credit = _LICENCE.search(metadata), _CREDIT.search(text)
    lines = [public_name and f"Based on `{public_name}`.", credit and credit[1].strip()]
    found = {"license": licence and licence[1], "credit": "\n\n".join(filter(None, lines))}
    return {name: value for name, value in found.items() if value}
