"""Takes the settings of the developer's shell away from the tests, and from the processes that they start."""

import json
import os
import re
from unittest.mock import patch

import pytest
import requests

# What a download from the Hub may need. The two tests that make one get these back.
_FOR_THE_HUB = (
    r"(?i:.*_proxy)|(HF|HUGGING_?FACE|TRANSFORMERS)_.*|(REQUESTS|CURL)_CA_BUNDLE|SSL_CERT_(FILE|DIR)"
)
_OTHERS = (
    r"HEADRACE_(?!TEST_).*|NETRC|TORCH_HOME|TORCHVISION_DATASETS_HOME"
    r"|(AIS|AWS|AZURE|AZURITE|BOTO|CLOUDSDK|FSSPEC|GCE|GCSFS|GOOGLE|S3|S3FS|STORAGE_EMULATOR)_.*"
    r"|(LOCAL_|GROUP_|NODE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|(SLURM|OMPI|PMI|TORCHELASTIC)_.*"
    r"|(ACCELERATE|PL|RAY|TOKENIZERS|TQDM)_.*|PYTHON(WARNINGS|OPTIMIZE|SAFEPATH|IOENCODING)"
)
_QUIET = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_KEPT = "HEADRACE_TEST_HUB_VARIABLES"

# pytest's own report follows these, so they are taken away only while a test runs.
DISPLAY = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "PYTHON_COLORS")


def clear_settings():
    """Call it before any library is imported that reads a variable once, as huggingface_hub does."""
    for_the_hub = {name: value for name, value in os.environ.items() if re.fullmatch(_FOR_THE_HUB, name)}
    os.environ.setdefault(_KEPT, json.dumps(for_the_hub))  # xdist's workers inherit a cleared environment
    for name in list(os.environ):
        if name in for_the_hub or re.fullmatch(_OTHERS, name):
            del os.environ[name]
    os.environ.update(_QUIET)


def tokenizer_on_the_hub():
    """Return its name, and the environment for a process that downloads it. Skip the test if none can."""
    if not (name := os.environ.get("HEADRACE_TEST_TOKENIZER")):
        pytest.skip("HEADRACE_TEST_TOKENIZER is not set")
    environment = os.environ | json.loads(os.environ[_KEPT])
    for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        if environment.get(variable, "").upper() in ("1", "ON", "YES", "TRUE"):
            pytest.skip(f"{variable} is set")
    hub = environment.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    with patch.dict(os.environ, environment):
        try:
            requests.head(f"{hub}/{name}/resolve/main/tokenizer.json", timeout=60)
        except requests.RequestException:
            pytest.skip("the Hub cannot be reached")
    return name, environment
