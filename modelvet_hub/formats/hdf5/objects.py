"""Listing the groups and datasets of an HDF5 file, with their attributes and where their data is.

Each object has a header made of messages. Links to other objects and attributes are such messages,
or are kept in a heap once there are many of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.hdf5.storage import Cursor, File, FractalHeap, padded, require
from modelvet_hub.formats.inspection import Source
from modelvet_hub.formats.sources import InMemory, Section

# The types of message.
_DATASPACE, _LINK_INDEX, _DATATYPE, _LINK, _EXTERNAL_FILES, _LAYOUT = 1, 2, 3, 6, 7, 8
_ATTRIBUTE, _CONTINUATION, _SYMBOL_TABLE, _ATTRIBUTE_INDEX, _CACHE_IMAGE = 12, 16, 17, 21, 24
_SHARED = 2  # the flag of a message whose content is kept elsewhere
_NEVER_SHARED = (_LINK_INDEX, _LINK, _EXTERNAL_FILES, _LAYOUT, _ATTRIBUTE, _SYMBOL_TABLE)
# The classes of datatype, layout and link.
_INTEGER, _STRING, _OPAQUE, _VARIABLE = 0, 3, 5, 9
_COMPACT, _CONTIGUOUS, _VIRTUAL = 0, 1, 3
_HARD_LINK, _SOFT_LINK = 0, 1

_MAX_PATH_LENGTH = 200
_STEPS_PER_OBJECT = 10


class Attribute(NamedTuple):
    path: str  # of the object that has it
    name: str
    value: Source | None  # its first element, if that is text or raw bytes


class Dataset(NamedTuple):
    path: str
    elements: int
    content: Source | None  # if it is text or raw bytes, stored in one piece


class OtherFile(NamedTuple):
    """A place at which the library opens another file."""

    path: str
    means: str  # such as "an external link"
    target: str = ""


@dataclass(frozen=True)
class _Datatype:
    kind: int
    size: int

    @property
    def is_bytes(self) -> bool:
        return self.kind in (_STRING, _OPAQUE) or (self.kind == _INTEGER and self.size == 1)


def walk(file: File) -> Iterator[Attribute | Dataset | OtherFile]:
    """Yield all that can be reached from the root, the root's own attributes first."""
    if file.extension is not None:
        kinds = {kind for kind, _, _ in _messages(file, file.extension)}
        require(_CACHE_IMAGE not in kinds, "it has a cache image, which overrides its headers")
    pending, seen = [("/", file.root)], {file.root}
    while pending:
        path, address = pending.pop()
        spend(_STEPS_PER_OBJECT)
        messages = list(_messages(file, address))
        for body in _stored(file, messages, _ATTRIBUTE):
            yield _attribute(file, path, body)
        yield from _dataset(file, path, messages)
        members = []
        for name, target in _links(file, messages):
            member = f"{path.rstrip('/')}/{name.decode(errors='replace')}"[:_MAX_PATH_LENGTH]
            if isinstance(target, bytes):
                yield OtherFile(member, "an external link", target.decode(errors="replace"))
            elif target not in seen:
                seen.add(target)
                members.append((member, target))
        # In the order of the file, so that one request serves many headers.
        pending += sorted(members, key=lambda member: -(member[1] or 0))


def _messages(file: File, address: int | None) -> Iterator[tuple[int, int, bytes]]:
    """Yield the type, flags and body of each message in an object's header."""
    prefix = file.at(address, 34)
    first = prefix.take(6)
    modern = first.startswith(b"OHDR\2")
    if modern:
        options = first[5]
        skipped = prefix.take((16 if options & 0x20 else 0) + (4 if options & 0x10 else 0))
        width = 1 << (options & 3)
        start, size = 6 + len(skipped) + width, prefix.number(width)
        type_bytes, header_bytes = 1, 6 if options & 4 else 4
    else:
        require(first[0] == 1, "an object has a header of an unknown kind")
        prefix.take(2)
        start, size, type_bytes, header_bytes = 16, prefix.number(4), 2, 8
    blocks = [((address or 0) + start, size)]
    seen = set(blocks)
    while blocks:
        block, at = file.read(*blocks.pop()), 0
        while at + header_bytes <= len(block):
            spend(2)
            kind = int.from_bytes(block[at : at + type_bytes], "little")
            size = int.from_bytes(block[at + type_bytes : at + type_bytes + 2], "little")
            flags, at = block[at + type_bytes + 2], at + header_bytes + size
            require(at <= len(block), "a message runs past the end of its header")
            require(not (flags & _SHARED and kind in _NEVER_SHARED), "it shares its attributes")
            if kind == _CONTINUATION:
                fields, frame = Cursor(file, block[at - size : at]), 4 * modern
                more = ((fields.address() or 0) + frame, fields.length() - 2 * frame)
                require(more not in seen, "an object's header continues into itself")
                seen.add(more)
                blocks.append(more)
            elif kind:
                yield kind, flags, block[at - size : at]


def _stored(file: File, messages: list[tuple[int, int, bytes]], wanted: int) -> Iterator[bytes]:
    """Yield an object's links or its attributes, from its header and from its heap."""
    for kind, _, body in messages:
        if kind == wanted:
            yield body
        if kind != (_LINK_INDEX if wanted == _LINK else _ATTRIBUTE_INDEX):
            continue
        fields = Cursor(file, body)
        _, flags = fields.take(2)
        fields.take((flags & 1) * (8 if wanted == _LINK else 2))
        if (address := fields.address()) is None:
            continue
        heap, done = FractalHeap(file, address), set()
        # One tree sorts them by name, and another may sort them by age. The library trusts both.
        for by_age in range(2 if flags & 2 else 1):
            for record in file.records(fields.address()):
                if wanted == _LINK:
                    heap_id = record[8 if by_age else 4 :][:7]
                else:
                    heap_id, record_flags = record[:8], Cursor(file, record, 8).number(1)
                    require(not record_flags & _SHARED, "it shares its attributes")
                if heap_id not in done:
                    done.add(heap_id)
                    yield heap.get(heap_id)


def _links(
    file: File, messages: list[tuple[int, int, bytes]]
) -> Iterator[tuple[bytes, int | bytes | None]]:
    """Yield each link's name, and the address or the other file that it leads to."""
    for kind, _, body in messages:
        if kind == _SYMBOL_TABLE:
            fields = Cursor(file, body)
            tree, heap = fields.address(), fields.address()
            for offset, address in file.symbol_table(tree):
                yield file.local_heap_text(heap, offset), address
    for body in _stored(file, messages, _LINK):
        fields = Cursor(file, body)
        _, flags = fields.take(2)
        link_type = fields.number(1) if flags & 8 else _HARD_LINK
        fields.take((8 if flags & 4 else 0) + (1 if flags & 16 else 0))
        name = fields.take(fields.number(1 << (flags & 3)))
        if link_type == _HARD_LINK:
            yield name, fields.address()
        elif link_type != _SOFT_LINK:
            yield name, fields.rest()[3:].partition(b"\0")[0]


def _attribute(file: File, path: str, body: bytes) -> Attribute:
    fields = Cursor(file, body)
    version, flags = fields.take(2)
    require(1 <= version <= 3, "an attribute is of an unknown kind")
    sizes = [fields.number(2) for _ in range(3)]
    fields.take(version == 3)
    name, datatype, _ = [fields.take(padded(size) if version == 1 else size) for size in sizes]
    element = _datatype(file, datatype, shared=version > 1 and bool(flags & 1))
    data = fields.rest()
    value = _content(file, element, InMemory(data if element.size == 1 else data[: element.size]))
    text = name[: sizes[0] - 1].partition(b"\0")[0].decode(errors="replace")
    return Attribute(path, text, value)


def _datatype(file: File, body: bytes, *, shared: bool) -> _Datatype:
    if shared:  # the type has a name, and an object of its own
        fields = Cursor(file, body)
        version, where = fields.take(2)
        require(version < 3 or where == 2, "it shares its datatypes")
        fields.take(6 + file.length_bytes if version == 1 else 0)
        messages = _messages(file, fields.address())
        kept = ((flags, data) for kind, flags, data in messages if kind == _DATATYPE)
        flags, body = next(kept, (_SHARED, b""))
        require(not flags & _SHARED, "it shares its datatypes")
    fields = Cursor(file, body)
    return _Datatype(fields.take(4)[0] & 0x0F, fields.number(4))


def _content(file: File, element: _Datatype, stored: Source) -> Source | None:
    """Return text or raw bytes, from the place that holds them or that points to them."""
    if element.kind != _VARIABLE:
        return stored if element.is_bytes else None
    if stored.size < 8 + file.address_bytes:
        return None
    fields = Cursor(file, stored.read(0, 8 + file.address_bytes))
    length, collection, index = fields.number(4), fields.address(), fields.number(4)
    if not (length and collection):
        return None
    address, size = file.global_object(collection, index)
    return _section(file, address, min(length, size))


def _dataset(
    file: File, path: str, messages: list[tuple[int, int, bytes]]
) -> Iterator[Dataset | OtherFile]:
    first = {kind: (flags, body) for kind, flags, body in reversed(messages)}
    if _EXTERNAL_FILES in first:
        fields = Cursor(file, first[_EXTERNAL_FILES][1], 8)
        target = file.local_heap_text(fields.address(), fields.length())
        yield OtherFile(path, "a dataset with external storage", target.decode(errors="replace"))
    if _LAYOUT not in first:
        return
    layout = Cursor(file, first[_LAYOUT][1])
    version = layout.number(1)
    layout.take(version < 3)
    storage = layout.number(1)
    if storage >= _VIRTUAL:
        yield OtherFile(path, "a virtual dataset")
        return
    content = None
    if version >= 3 and _DATATYPE in first:
        flags, body = first[_DATATYPE]
        element = _datatype(file, body, shared=bool(flags & _SHARED))
        if storage == _COMPACT:
            content = _content(file, element, InMemory(layout.take(layout.number(2))))
        elif storage == _CONTIGUOUS and (address := layout.address()) is not None:
            content = _content(file, element, _section(file, address, layout.length()))
    yield Dataset(path, _elements(file, *first.get(_DATASPACE, (_SHARED, b""))), content)


def _elements(file: File, flags: int, dataspace: bytes) -> int:
    if flags & _SHARED:
        return 0
    fields = Cursor(file, dataspace)
    version, rank = fields.take(2)
    fields.take(6 if version == 1 else 2)
    return min(math.prod(fields.length() for _ in range(rank)), 1 << 63)


def _section(file: File, address: int, size: int) -> Source:
    require(file.base + address + size <= file.source.size, "it points past its own end")
    return Section(file.source, file.base + address, size)
