"""Rounds of processes that share a cache and a bad server, and are killed and resumed. See the README."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))  # for the server and the writers in tests/support
