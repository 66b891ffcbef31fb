"""Layers that the networks are made of. Those named here work in any Keras model."""

from kerasgen.layers.code_metrics import CodePerplexity, CodeUsage
from kerasgen.layers.lstm import DiagonalBiLSTM, RowLSTM
from kerasgen.layers.masked_conv import MaskedConv2D
from kerasgen.layers.vector_quantizer import VectorQuantizer

__all__ = [
    "CodePerplexity",
    "CodeUsage",
    "DiagonalBiLSTM",
    "MaskedConv2D",
    "RowLSTM",
    "VectorQuantizer",
]
