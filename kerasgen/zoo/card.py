"""The model card of a preset, with the hub's metadata, a sample, and the credit that it owes."""

import json
import re
from pathlib import Path

from kerasgen.catalogue import split_card
from kerasgen.models.base import GenerativeModel

PICTURE, SOUND = "sample.png", "sample.flac"

_CARD = """\
---
library_name: keras
pipeline_tag: {model.space.hub_task}
tags: [kerasgen, {tag}]
{licence}---
# {family}

A {family} model for kerasgen, with {count:,} weights.

{sample}```python
from kerasgen import zoo

model = zoo.load("hf://OWNER/REPO")  # Or the path of this folder.
{model.usage}
```
{credit}"""
_LICENCE = re.compile(r"""^license: *["']?([\w.+-]+)""", re.MULTILINE)
_CREDIT = re.compile(r"^## Credit\n(.*?)(?=^## |\Z)", re.MULTILINE | re.DOTALL)


def write(model: GenerativeModel, path: Path, with_sample: bool) -> None:
    made = model.preview() if with_sample else None
    shown = "" if made is None else model.space.write_preview(path.with_name("sample"), made, True)
    licence, credit = (model.origin.get(name) for name in ("license", "credit"))
    text = _CARD.format(
        model=model,
        family=type(model).__name__,
        tag=type(model).__name__.lower(),
        count=model.count_params(),
        sample=shown and f"{shown}\n\n",
        licence=f"license: {json.dumps(licence)}\n" if licence else "",
        credit=f"\n## Credit\n\n{credit}\n" if credit else "",
    )
    path.write_text(text, encoding="utf-8")


def origin(path: Path, public_name: str | None) -> dict[str, str]:
    """The licence and the credit that weights derived from a card's preset must carry on."""
    metadata, text = split_card(path) if path.is_file() else ("", "")
    licence, credit = _LICENCE.search(metadata), _CREDIT.search(text)
    lines = [public_name and f"Based on `{public_name}`.", credit and credit[1].strip()]
    found = {"license": licence and licence[1], "credit": "\n\n".join(filter(None, lines))}
    return {name: value for name, value in found.items() if value}
