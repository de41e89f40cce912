"""headrace against its peers: ``python -m benchmarks --help``."""
