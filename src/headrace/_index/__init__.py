"""Indexes of files: where each item is. Nothing here knows of pipes."""
