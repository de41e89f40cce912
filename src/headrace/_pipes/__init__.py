"""The built-in pipes, in a folder for each kind."""
