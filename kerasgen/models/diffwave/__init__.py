"""DiffWave (Kong et al. 2021): diffusion of waveforms, from a mel, a label or nothing."""
