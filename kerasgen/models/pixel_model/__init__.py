"""PixelCNN and PixelRNN (van den Oord et al. 2016): images drawn one value at a time."""

from kerasgen.models.pixel_model.model import PixelModel as PixelModel
