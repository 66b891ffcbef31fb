"""Noise schedules and samplers as plain functions, shared by every diffusion model."""
