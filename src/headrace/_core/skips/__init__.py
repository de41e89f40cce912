"""Skipping: what a checkpoint records of skipped errors, and the work that skipped steps leave out."""
