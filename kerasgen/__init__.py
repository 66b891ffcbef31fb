"""A Keras 3 zoo of generative models. Importing it registers them with Keras."""

from kerasgen import (
    audio,
    callbacks,
    data,
    families,
    images,
    layers,
    metrics,
    optimizers,
    plots,
    zoo,
)
from kerasgen.backend.replicas import all_devices
from kerasgen.models.ddpm.model import DDPM
from kerasgen.models.diffwave.model import DiffWave
from kerasgen.models.latent.autoencoder import LatentAutoencoder
from kerasgen.models.latent.model import LatentDDPM
from kerasgen.models.pixel_model.variants import MultiScalePixelRNN, PixelCNN, PixelRNN
from kerasgen.models.vqvae.model import VQVAE
from kerasgen.runs import train

__version__ = "0.8.1"
__all__ = [
    "DDPM",
    "VQVAE",
    "DiffWave",
    "LatentAutoencoder",
    "LatentDDPM",
    "MultiScalePixelRNN",
    "PixelCNN",
    "PixelRNN",
    "all_devices",
    "audio",
    "callbacks",
    "data",
    "families",
    "images",
    "layers",
    "metrics",
    "optimizers",
    "plots",
    "train",
    "zoo",
]
