"""Pretrained models by name, and folders of your own in the same format."""

from kerasgen.catalogue import presets
from kerasgen.zoo.convert.diffusers import import_diffusers
from kerasgen.zoo.convert.published import import_diffwave
from kerasgen.zoo.hub import publish
from kerasgen.zoo.registry import folder, info, load
from kerasgen.zoo.store import save

__all__ = [
    "folder",
    "import_diffusers",
    "import_diffwave",
    "info",
    "load",
    "presets",
    "publish",
    "save",
]
