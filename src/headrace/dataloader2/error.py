"""Errors of DataLoader2."""

__all__ = ["PauseIteration"]


class PauseIteration(StopIteration):
    """The loader is paused. The epoch goes on after ``resume()``."""
