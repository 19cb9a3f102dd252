"""Finding the pickles in a file: from `pickle.dump`, joblib, NumPy or PyTorch's legacy format."""

import re

from modelvet_hub.formats import gguf, safetensors
from modelvet_hub.formats.containers import TAR_BLOCK, is_tar_header
from modelvet_hub.formats.inspection import Candidate, Inspection, Source
from modelvet_hub.formats.pickles import NAMED_AS_PICKLE, NPY_MAGIC, PACKED_PICKLE
from modelvet_hub.formats.pickles.arrays import trace_array
from modelvet_hub.formats.pickles.streams import Stream
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.pickles.walker import trace_pickles
from modelvet_hub.formats.sources import Buffered, OutOfRequests

# What is read of a remote file that is probably a pickle, and of one that probably is not.
MAX_REQUESTS, MAX_REMOTE_BYTES = 48, 32 << 20
MAX_UNLIKELY_REQUESTS, MAX_UNLIKELY_BYTES = 4, 256 << 10

_PROTOCOL = re.compile(rb"\x80[\x02-\x05]")
_TEXT = re.compile(rb"[\s!-~]*")
_TORCH_TAR_MEMBERS = (b"sys_info\0", b"pickle\0", b"tensors\0", b"storages\0")


def inspect(file: Candidate) -> Inspection | None:
    if file.container_format == "pickle":
        return None
    head, trace = file.head, Trace()
    likely = file.kind or _PROTOCOL.match(head) or head.startswith(NPY_MAGIC)
    source = Buffered(
        file.source,
        read_ahead=0,
        requests=MAX_REQUESTS if likely else MAX_UNLIKELY_REQUESTS,
        limit=MAX_REMOTE_BYTES if likely else MAX_UNLIKELY_BYTES,
    )
    try:
        found = _trace_file(file, source, trace)
    except OutOfRequests:
        if file.kind == NAMED_AS_PICKLE or (trace.imports_a_real_name and trace.calls):
            return Inspection("pickle", (trace.finding(),), unread="the rest of the pickle")
        return Inspection("unknown", unread="all but its start, which could be that of a pickle")
    if is_tar_header(head) and (file.kind or _has_torch_tar_member(head)):
        trace = trace if found else Trace()
        trace.oddity = "is a tar archive, which PyTorch opens as its oldest pickle format"
    elif not found:
        is_other_format = file.recognised or file.container_format not in ("", "zip", "tar")
        if file.kind != NAMED_AS_PICKLE or is_other_format:
            return None
        trace = Trace(oddity="is named as a pickle and cannot be read as one")
    return Inspection("pickle", (trace.finding(),))


def _trace_file(file: Candidate, source: Source, trace: Trace) -> bool:
    """Fill in the trace, and return whether the file is a pickle.

    Much ordinary data starts with a few valid opcodes, so that alone shows nothing. Without a
    telling name or a protocol number, a file must call an import or be a whole pickle with one.
    """
    head = file.head
    if head.startswith(NPY_MAGIC):
        return trace_array(source, trace)
    if PACKED_PICKLE.match(head):
        trace.note("is compressed in a way that this check cannot unpack")
        return True
    whole = trace_pickles(Stream(source), trace)
    numbered = bool(_PROTOCOL.match(head))
    # The header of a weights file can double as opcodes that jump into the tensor data.
    if not (file.kind or numbered or gguf.by_content(head) or safetensors.by_content(head)):
        return trace.gave_up or ((trace.calls or whole) and trace.imports_a_real_name)
    # Any two lines of text read as an import if the first starts with 'c'.
    deliberate = trace.calls or trace.finished or not _TEXT.fullmatch(head)
    return bool(
        whole or (trace.imports_a_real_name and deliberate) or (numbered and trace.finished)
    )


def _has_torch_tar_member(head: bytes) -> bool:
    return any(head.startswith(_TORCH_TAR_MEMBERS, at) for at in range(0, len(head), TAR_BLOCK))
