"""Ready datasets. Each family is a module of its own, which has to be imported."""
