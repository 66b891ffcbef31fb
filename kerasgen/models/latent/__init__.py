"""Autoencoders at any size, and diffusion in their latent space."""
