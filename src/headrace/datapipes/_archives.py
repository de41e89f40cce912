"""Exports of the archives pipes."""
