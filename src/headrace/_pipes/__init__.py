"""The built-in pipes, one family a file."""
