"""What the presets and families offer, so that a mistake is caught before a backend is imported.

`offers.json` says so for those that are bundled. `python -m kerasgen_cli.offers` writes it.
"""

import functools
import inspect
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kerasgen_cli.startup import import_kerasgen

RECORD = Path(__file__).with_suffix(".json")
# Presets that download their weights offer what any such model does.
_STAND_INS: dict[str, dict[str, Any]] = {
    "DDPM": {"image_shape": (8, 8, 3)},
    "LatentAutoencoder": {"image_shape": (8, 8, 3)},
    "DiffWave": {"architecture": "base", "num_blocks": 1},
}


class Offer(NamedTuple):
    """What the command can ask of one model."""

    family: str
    kind: str  # Of its results.
    verbs: Sequence[str]
    settings: Sequence[str]
    classes: Sequence[str]  # Their names, or else their numbers.

    @classmethod
    def of(cls, model: Any) -> "Offer":
        classes = model.class_names or map(str, range(model.num_classes or 0))
        lists = map(list, (model.verbs, model.settings, classes))
        return cls(type(model).__name__, model.space.kind, *lists)

    def require(self, preset: str, verb: str, settings: Mapping[str, Any]) -> None:
        if verb not in self.verbs:
            raise ValueError(f"{preset} cannot {verb}. `kerasgen info` says what it is for.")
        for name in settings.keys() - {"seed", *self.settings}:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to a {self.family}.")

    def number_of(self, label: str) -> int:
        if label in self.classes:
            return self.classes.index(label)
        if label.isdecimal() and int(label) < len(self.classes):
            return int(label)
        if not self.classes:
            raise ValueError("This model takes no labels. Drop --label.")
        raise ValueError(
            f"There is no class {label!r}. Expected a number below {len(self.classes)}, or one of: "
            f"{', '.join(self.classes)}."
        )


@functools.cache
def recorded() -> dict[str, Any]:
    return json.loads(RECORD.read_text(encoding="utf-8"))


def of_preset(name: str) -> Offer | None:
    found = recorded()["presets"].get(name)
    return found and Offer(**found)


def current() -> dict[str, Any]:
    """What `recorded` should give."""
    kerasgen = import_kerasgen()
    zoo = kerasgen.zoo

    def model(name: str) -> Any:
        if (zoo.folder(name) / zoo.store.WEIGHTS).exists():
            return zoo.load(name)
        family = json.loads((zoo.folder(name) / zoo.store.MANIFEST).read_text())["family"]
        return getattr(kerasgen, family)(**_STAND_INS[family])

    families = kerasgen.families.FAMILIES
    ours = {name: x for name, x in families.items() if x.__module__.startswith("kerasgen.")}
    return {
        "presets": {name: Offer.of(model(name))._asdict() for name in zoo.presets()},
        "families": {name: family.__name__ for name, family in ours.items()},
        "arguments": {x.__name__: zoo.weights.arguments_of(x) for x in ours.values()},
        "training": list(inspect.signature(kerasgen.train).parameters),
        "recipes": list(kerasgen.audio.RECIPES),
    }


if __name__ == "__main__":
    RECORD.write_text(json.dumps(current(), indent=1) + "\n", encoding="utf-8")
