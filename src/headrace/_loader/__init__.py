"""Epochs and checkpoints."""
