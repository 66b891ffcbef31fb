"""Training with no tuning, in a folder that survives a crash."""

from kerasgen.runs.training import train

__all__ = ["train"]
