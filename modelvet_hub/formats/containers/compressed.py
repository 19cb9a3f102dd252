"""The check of a compressed file: its content is judged as if it lay beside it, unpacked."""

from dataclasses import replace

from modelvet_hub.formats.containers import COMPRESSION
from modelvet_hub.formats.containers.decompression import Decompressed
from modelvet_hub.formats.containers.members import inspect_inside, unreadable
from modelvet_hub.formats.inspection import Candidate, Inspection
from modelvet_hub.formats.routing import NameHints
from modelvet_hub.formats.sources import Buffered, OutOfRequests, Unreadable
from modelvet_hub.formats.table import MAY_BE_COMPRESSED

# A stream can only be read from its start, so reading on is no cheaper than the download.
MAX_REMOTE_BYTES = 2 << 20


def inspect(file: Candidate) -> Inspection | None:
    match = COMPRESSION.match(file.head)
    assert match and match.lastgroup
    method = match.lastgroup
    packed = Buffered(file.source, read_ahead=256 << 10, limit=MAX_REMOTE_BYTES)
    try:
        content = Decompressed(method, packed, file.depth)
        if not content.head:
            return None
        hints = NameHints(file.hints.unpacked_kinds, may_be_text=file.hints.may_be_text)
        found = inspect_inside(file, hints, content)
    except OutOfRequests:
        return Inspection("unknown", unread="its compressed content")
    except Unreadable as error:
        return Inspection(method, (unreadable(error),))
    findings = tuple(replace(finding, offset=None, excerpt=None) for finding in found.findings)
    # No loader takes a model.safetensors.gz as it is, so it must not count as the repo's weights.
    format_name = found.format if found.format in ("unknown", *MAY_BE_COMPRESSED) else method
    return Inspection(format_name, findings, found.summary, unread=found.unread)
