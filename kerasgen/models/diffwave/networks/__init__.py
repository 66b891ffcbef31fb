"""The networks of the vocoder and of the clip generator."""
