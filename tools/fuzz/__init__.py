"""Fuzzing of the parsers, against the standard library where it has an answer."""
