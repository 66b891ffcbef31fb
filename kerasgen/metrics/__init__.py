"""Scores of models and of what they make. The preset cards' figures come from here."""

from kerasgen.metrics.distances import (
    Features,
    frechet_distance,
    kernel_distance,
    nearest_distance,
)
from kerasgen.metrics.evaluation import evaluate
from kerasgen.metrics.fidelity import codebook_usage, psnr
from kerasgen.metrics.speech import dnsmos, mel_distance, pesq, stoi

__all__ = [
    "Features",
    "codebook_usage",
    "dnsmos",
    "evaluate",
    "frechet_distance",
    "kernel_distance",
    "mel_distance",
    "nearest_distance",
    "pesq",
    "psnr",
    "stoi",
]
