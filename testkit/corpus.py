"""Files that other projects' tools wrote, found through MODELVET_CORPUS."""

import os
from pathlib import Path

import pytest


def corpus_folder() -> Path:
    if "MODELVET_CORPUS" not in os.environ:
        pytest.skip("MODELVET_CORPUS is not set")
    return Path(os.environ["MODELVET_CORPUS"])
