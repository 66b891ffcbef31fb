"""VQ-VAE (van den Oord et al. 2017): images as grids of codes, and a prior over those."""
