"""A Keras 3 zoo of generative models. Importing it registers them with Keras."""

from kerasgen import audio, callbacks, data, images, layers, metrics, optimizers, plots, zoo
from kerasgen.backend.replicas import all_devices
from kerasgen.models.ddpm import DDPM
from kerasgen.models.diffwave import DiffWave
from kerasgen.models.pixel import MultiScalePixelRNN, PixelCNN, PixelRNN
from kerasgen.models.vqvae import VQVAE
from kerasgen.runs import train

__version__ = "0.6.0"
__all__ = [
    "DDPM",
    "VQVAE",
    "DiffWave",
    "MultiScalePixelRNN",
    "PixelCNN",
    "PixelRNN",
    "all_devices",
    "audio",
    "callbacks",
    "data",
    "images",
    "layers",
    "metrics",
    "optimizers",
    "plots",
    "train",
    "zoo",
]
