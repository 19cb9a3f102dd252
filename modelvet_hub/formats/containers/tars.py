"""The check of a tar archive, which is read from one header to the next.

`tarfile` is not used: it keeps every member in memory, reads extended headers of any length, and
takes a damaged header for the end of the archive.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from modelvet_hub.formats.budget import BYTES_PER_STEP, spend
from modelvet_hub.formats.containers import TAR_BLOCK, is_tar_header
from modelvet_hub.formats.containers.members import Member, Members, unreadable
from modelvet_hub.formats.inspection import Candidate, Inspection, Source
from modelvet_hub.formats.sources import Buffered, OutOfRequests, Unreadable
from modelvet_hub.model.wording import counted

MAX_EXTENDED_HEADER_BYTES = 1 << 20

_LINKS_AND_DEVICES, _FOLDER, _SPARSE = b"12346", ord("5"), ord("S")
_LONG_NAME, _GLOBAL = ord("L"), ord("g")
_EXTENDED = b"LKxXg"  # headers whose data describes the next member
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")
_SIZE = re.compile(rb"\s*([0-7]*)\s*(\0|\Z)")


class Entry(NamedTuple):
    path: str
    link: bool
    content: Source | None  # None for a folder or a link


class CutShort(Unreadable):
    def __init__(self) -> None:
        super().__init__("is cut short")


def inspect(file: Candidate) -> Inspection | None:
    if not is_tar_header(file.head):
        return None
    members = Members(file)
    try:
        for path, link, content in read_entries(Buffered(file.source)):
            members.check_name(path, link=link)
            if content:
                members.inspect(path, content)
    except OutOfRequests:
        members.unread = f"what follows the first {counted(members.count, 'member')}"
    except Unreadable as error:
        # Under a name such as data.tar.aa, a tar that is cut short is the first of several slices.
        if file.kind or not isinstance(error, CutShort):
            members.add(unreadable(error))
    return members.result("tar")


def read_entries(source: Source) -> Iterator[Entry]:
    """Yield every entry, also those after an end marker, which `tar --ignore-zeros` unpacks."""
    at, ended = 0, False
    overrides: dict[bytes, bytes] = {}
    while len(header := source.read(at, TAR_BLOCK)) == TAR_BLOCK:
        if not is_tar_header(header):
            if any(header) and not ended:
                raise Unreadable(f"has a damaged header at byte {at:,}")
            ahead = source.read(at, 20 * TAR_BLOCK)
            spend(10)
            at += TAR_BLOCK * max(1, (len(ahead) - len(ahead.lstrip(b"\0"))) // TAR_BLOCK)
            ended = True
            continue
        at, ended = at + TAR_BLOCK, False
        kind, size = header[156], _size(header[124:136])
        if kind in _EXTENDED:
            _add_overrides(overrides, kind, source, at, size)
        else:
            entry = _entry(header, overrides, source, at)
            yield entry
            size, overrides = entry.content.size if entry.content else 0, {}
        at += size + -size % TAR_BLOCK
    if not ended and (header or not source.read(at - 1, 1)):
        raise CutShort


def _entry(header: bytes, overrides: dict[bytes, bytes], source: Source, at: int) -> Entry:
    kind, name, prefix = header[156], _string(header[:100]), _string(header[345:500])
    if kind == _SPARSE:
        raise Unreadable("holds a sparse file")
    path = overrides.get(b"path", prefix + b"/" + name if prefix else name)
    size = int(overrides[b"size"]) if b"size" in overrides else _size(header[124:136])
    link = kind in _LINKS_AND_DEVICES
    has_data = not (link or kind == _FOLDER or (kind == 0 and name.endswith(b"/")))
    return Entry(
        path.decode(errors="replace"), link, Member(source, at, size) if has_data else None
    )


def _add_overrides(
    overrides: dict[bytes, bytes], kind: int, source: Source, at: int, size: int
) -> None:
    """Note the path and the size that an extended header gives to the next member."""
    if size > MAX_EXTENDED_HEADER_BYTES:
        raise Unreadable("has an extended header that is too long")
    spend(10 + size / BYTES_PER_STEP)
    data = source.read(at, size)
    if len(data) < size:
        raise CutShort
    if kind == ord("K"):  # the target of a link
        return
    for key, value in [(b"path", _string(data))] if kind == _LONG_NAME else _pax_records(data):
        if key.startswith(b"GNU.sparse."):
            raise Unreadable("holds a sparse file")
        if key in (b"path", b"size"):
            is_number = value.isdigit() and len(value) < 20
            repeated = overrides.setdefault(key, value) != value
            if repeated or kind == _GLOBAL or (key == b"size" and not is_number):
                raise Unreadable("has extended headers that tools would read differently")


def _pax_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(data) and data[at]:
        spend(2)
        record = _PAX_RECORD.match(data, at)
        if not (record and record.end() < (end := at + int(record[1])) <= len(data)):
            raise Unreadable("has a damaged extended header")
        yield record[2], data[record.end() : end - 1]
        at = end


def _size(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for 8 GiB and more
        return int.from_bytes(field[1:])
    if octal := _SIZE.match(field):
        return int(octal[1] or b"0", 8)
    raise Unreadable("gives a member a size that is not a number")


def _string(field: bytes) -> bytes:
    return field.partition(b"\0")[0]
