"""Exports of the remote pipes."""
