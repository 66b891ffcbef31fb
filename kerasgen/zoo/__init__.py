"""Pretrained models by name, and folders of your own in the same format."""

from kerasgen.zoo.diffusers import import_diffusers
from kerasgen.zoo.registry import folder, info, load, presets
from kerasgen.zoo.store import save

__all__ = ["folder", "import_diffusers", "info", "load", "presets", "save"]
