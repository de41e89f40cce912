"""Exports of the caching pipes."""
