"""A view inside a pipeline: its plan, and where the time goes."""
