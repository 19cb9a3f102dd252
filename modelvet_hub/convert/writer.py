"""Writing a checkpoint's tensors as a safetensors file, a piece at a time.

The same source under the same name always gives the same bytes. Tensors that share their data are
each written in full, since a loader may look for either name.
"""

from __future__ import annotations

import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_STORED, BadZipFile, ZipFile

from modelvet_core import Profile
from modelvet_hub.convert.checkpoint import COUNT_BYTES, Checkpoint
from modelvet_hub.convert.gathering import elements
from modelvet_hub.convert.values import Storage, Tensor, Unconvertible
from modelvet_hub.formats.safetensors.check import inspect_safetensors
from modelvet_hub.formats.sources import InMemory, Section

_ALIGNMENT = 8
_LOCAL_HEADER_BYTES = 30  # of a zip's member. It ends with the lengths of two fields that follow.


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
    with ExitStack() as opened:
        storages = _Storages(checkpoint, file, scratch, opened)
        for _, tensor in _in_order(checkpoint):
            yield from elements(tensor, partial(_read, *storages.locate(tensor.storage)))


def _in_order(checkpoint: Checkpoint) -> list[tuple[str, Tensor]]:
    """Put the widest types first, which leaves every tensor aligned without padding."""
    return sorted(checkpoint.tensors.items(), key=lambda item: (-item[1].width, item[0]))


class _Storages:
    """Finds the bytes of each storage, in the checkpoint or in a temporary file."""

    def __init__(
        self, checkpoint: Checkpoint, file: Path, scratch: Path, opened: ExitStack
    ) -> None:
        self._places, self._scratch, self._opened = checkpoint.places, scratch, opened
        self._file = opened.enter_context(file.open("rb"))
        self._unpacking: tuple[ZipFile, BinaryIO] | None = None
        self._found: dict[Storage, tuple[BinaryIO, int]] = {}

    def locate(self, storage: Storage) -> tuple[BinaryIO, int]:
        if storage not in self._found:
            self._found[storage] = self._find(storage)
        return self._found[storage]

    def _find(self, storage: Storage) -> tuple[BinaryIO, int]:
        place = self._places[storage]
        if isinstance(place, int):
            if int.from_bytes(_read(self._file, place, 0, COUNT_BYTES), "little") != storage.count:
                raise Unconvertible("has tensor data of another size than it declares")
            return self._file, place + COUNT_BYTES
        if place.compress_type == ZIP_STORED:
            header = _read(self._file, place.header_offset, 0, _LOCAL_HEADER_BYTES)
            if not header.startswith(b"PK\x03\x04"):
                raise Unconvertible("is a damaged zip archive")
            fields = sum(int.from_bytes(header[at : at + 2], "little") for at in (26, 28))
            return self._file, place.header_offset + _LOCAL_HEADER_BYTES + fields
        if not self._unpacking:
            temporary = self._opened.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
            self._unpacking = ZipFile(self._file), temporary
        archive, unpacked = self._unpacking
        start = unpacked.seek(0, 2)
        try:
            with archive.open(place) as member:
                shutil.copyfileobj(member, unpacked)
        except (BadZipFile, EOFError, zlib.error):
            raise Unconvertible("is a damaged zip archive") from None
        return unpacked, start


def _read(file: BinaryIO, start: int, offset: int, length: int) -> bytes:
    file.seek(start + offset)
    if len(data := file.read(length)) < length:
        raise Unconvertible("has less tensor data than it declares")
    return data
