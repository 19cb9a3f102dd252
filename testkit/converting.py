"""Converting a checkpoint with no gate around it."""

import hashlib
from pathlib import Path

from modelvet_hub.convert.checkpoint import read_checkpoint
from modelvet_hub.convert.writer import data_of, header_of
from testkit.inspecting import inspect, rules
from testkit.memory import MemorySource


def converted(data: bytes, folder: Path) -> bytes:
    """The safetensors file for a checkpoint, which has passed our own check."""
    assert rules("model.pt", data) == ["pickle.tensors-only"]
    checkpoint = read_checkpoint(MemorySource(data))
    (file := folder / "source").write_bytes(data)
    header = header_of(checkpoint, "model.pt", hashlib.sha256(data).hexdigest())
    result = b"".join([header, *data_of(checkpoint, file, folder)])
    seen = inspect("model.safetensors", result)
    assert (seen.format, seen.findings) == ("safetensors", ())
    return result
