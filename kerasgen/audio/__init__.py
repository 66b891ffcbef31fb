"""Audio files and mel recipes."""

from kerasgen.audio.convert import convert_mel
from kerasgen.audio.files import read, read_mel, resample, write
from kerasgen.audio.mel import RECIPES, MelRecipe

__all__ = ["RECIPES", "MelRecipe", "convert_mel", "read", "read_mel", "resample", "write"]
