"""Importers of the checkpoints that other projects publish."""
