"""DDPM (Ho et al. 2020): diffusion of images."""
