"""A Keras 3 zoo of generative models. Importing it registers them with Keras."""

from kerasgen import audio, images, layers, optimizers, plots, zoo
from kerasgen.models.ddpm import DDPM
from kerasgen.models.diffwave import DiffWave
from kerasgen.models.pixel import MultiScalePixelRNN, PixelCNN, PixelRNN
from kerasgen.models.vqvae import VQVAE

__version__ = "0.1.0"
__all__ = [
    "DDPM",
    "VQVAE",
    "DiffWave",
    "MultiScalePixelRNN",
    "PixelCNN",
    "PixelRNN",
    "audio",
    "images",
    "layers",
    "optimizers",
    "plots",
    "zoo",
]
