"""Layers that the networks are made of. Those named here work in any Keras model."""

from kerasgen.layers.code_metrics import CodePerplexity, CodeUsage
from kerasgen.layers.finite_scalar_quantizer import FiniteScalarQuantizer
from kerasgen.layers.lstm import DiagonalBiLSTM, RowLSTM
from kerasgen.layers.masked_conv import MaskedConv2D
from kerasgen.layers.residual_quantizer import ResidualQuantizer
from kerasgen.layers.vector_quantizer import VectorQuantizer

__all__ = [
    "CodePerplexity",
    "CodeUsage",
    "DiagonalBiLSTM",
    "FiniteScalarQuantizer",
    "MaskedConv2D",
    "ResidualQuantizer",
    "RowLSTM",
    "VectorQuantizer",
]
