"""Writing a checkpoint's tensors as a safetensors file, a piece at a time.

The same source under the same name always gives the same bytes. Tensors that share their data are
each written in full, since a loader may look for either name.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from modelvet_core import Profile
from modelvet_hub.convert.checkpoint import Checkpoint, unreadable_as_unconvertible
from modelvet_hub.convert.gathering import Read, elements
from modelvet_hub.convert.values import Storage, Tensor, Unconvertible
from modelvet_hub.formats.safetensors.check import inspect_safetensors
from modelvet_hub.formats.sources import InMemory, Section

_ALIGNMENT = 8
_CUT_SHORT = "has less tensor data than it declares"


def provenance(path: str, sha256: str) -> dict[str, str]:
    """Return the metadata that names a converted file's source."""
    return {"modelvet.source": path, "modelvet.source_sha256": sha256}


def header_of(checkpoint: Checkpoint, path: str, sha256: str) -> bytes:
    """Return all of the safetensors file that comes before the data."""
    metadata = {"format": "pt", **provenance(path, sha256)}  # transformers 4 requires `format`
    if checkpoint.wrappers:
        metadata["modelvet.source_key"] = ".".join(checkpoint.wrappers)
    header: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, tensor in _in_order(checkpoint):
        shape = list(tensor.shape)
        if tensor.dtype == "F4":  # PyTorch counts pairs of these, and safetensors single ones
            shape[-1] *= 2
        start, end = end, end + tensor.size
        header[name] = {"dtype": tensor.dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def checked_sizes(checkpoint: Checkpoint, profile: Profile) -> list[int]:
    """Return the sizes for `converted_size`, if the result would pass our own check."""
    header = header_of(checkpoint, "", "0" * 64)
    data = sum(tensor.size for tensor in checkpoint.tensors.values())
    require_valid(header, data, profile)
    return [len(header.rstrip(b" ")), data]


def require_valid(header: bytes, data: int, profile: Profile) -> None:
    """Raise `Unconvertible` unless a file with this header and `data` more bytes would pass."""
    file = Section(InMemory(header), 0, len(header) + data)
    if findings := inspect_safetensors(file, profile).findings:
        raise Unconvertible(f"would give a safetensors file that breaks {findings[0].rule}")


def converted_size(header: int, data: int, path: str) -> int:
    """Return the size of the safetensors file, which grows with its source's path."""
    header += len(json.dumps(path)) - len('""')
    return header + -header % _ALIGNMENT + data


def data_of(checkpoint: Checkpoint, file: Path, scratch: Path) -> Iterator[bytes | bytearray]:
    """Yield what follows the header. Compressed data is unpacked in the folder `scratch`."""
    with (
        file.open("rb") as packed,
        tempfile.TemporaryFile(dir=scratch) as unpacked,
        unreadable_as_unconvertible(),
    ):

        @cache
        def reader(storage: Storage) -> Read:
            place = checkpoint.locate(storage)
            if isinstance(place, int):
                return partial(_read, packed, place)
            start = unpacked.seek(0, os.SEEK_END)
            unpacked.writelines(place.chunks(0, storage.size))
            if unpacked.tell() - start < storage.size:
                raise Unconvertible(_CUT_SHORT)
            return partial(_read, unpacked, start)

        for _, tensor in _in_order(checkpoint):
            yield from elements(tensor, reader(tensor.storage))


def _in_order(checkpoint: Checkpoint) -> list[tuple[str, Tensor]]:
    """Put the widest types first, which leaves every tensor aligned without padding."""
    return sorted(checkpoint.tensors.items(), key=lambda item: (-item[1].width, item[0]))


def _read(file: BinaryIO, start: int, offset: int, length: int) -> bytes:
    file.seek(start + offset)
    if len(data := file.read(length)) < length:
        raise Unconvertible(_CUT_SHORT)
    return data
