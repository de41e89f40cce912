"""Exports of the text pipes."""
