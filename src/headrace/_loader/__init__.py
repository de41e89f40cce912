"""Lanes, workers, ranks and checkpoints."""
