"""A run of pickles with no container: `pickle.dump`, joblib and PyTorch's legacy format."""

import re

from modelvet_hub.formats.inspection import HEAD_BYTES
from modelvet_hub.formats.pickles import PICKLE_PROTOCOL
from modelvet_hub.formats.pickles.streams import (
    CutShort,
    Fetch,
    Malformed,
    OutOfSight,
    Stream,
    in_memory,
    part_of,
)
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.pickles.walker import walk_pickle

MAX_PADDING_OPCODES = 50_000

_TEXT = re.compile(rb"[\s!-~]*")
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_TORCH_PICKLES = 5  # magic, version, system, the object, the storage keys


def trace_pickles(
    fetch: Fetch, trace: Trace, size: int | None = None, max_opcodes: int | None = None
) -> bool:
    """Add the pickles to the trace. Returns False if a loader would fail before the file's end."""
    stream = Stream(fetch)
    try:
        if walk_pickle(stream, trace, max_opcodes) == _TORCH_MAGIC:
            for _ in range(_TORCH_PICKLES - 1):
                walk_pickle(stream, trace, max_opcodes)
            # Each storage follows as an 8-byte count and its data.
            if size != stream.position + sum(8 + length for length in trace.storages.values()):
                trace.note("has tensor data of another size than it declares")
            return True
        while stream.peek(1):
            trace.note("has more data after its end")
            walk_pickle(stream, trace, max_opcodes)
    except Malformed as error:
        trace.note(str(error))
        trace.cut_short = isinstance(error, CutShort)
        return False
    except OutOfSight as error:
        trace.note(str(error))
    return True


def find_pickles(
    fetch: Fetch, size: int | None, *, suspect: bool, reach: int | None = None
) -> Trace | None:
    """Return the trace if the bytes are a pickle, or else None.

    Much ordinary data starts with a few valid opcodes, so that alone shows nothing. A file that is
    not `suspect` and has no protocol number must show a call, or a whole pickle with an import.
    `reach` limits how far into such a file that proof is looked for.
    """
    head = fetch(0, HEAD_BYTES)
    numbered = bool(PICKLE_PROTOCOL.match(head))
    if not (suspect or numbered):
        glimpse = Trace()
        whole = trace_pickles(in_memory(head), glimpse) and len(head) < HEAD_BYTES
        if not (glimpse.imports_a_real_name and (glimpse.calls or whole)):
            unfinished = glimpse.cut_short and len(head) == HEAD_BYTES
            return (
                _behind_padding(part_of(fetch, 0, reach) if reach else fetch, size)
                if unfinished
                else None
            )
    trace = Trace()
    whole = trace_pickles(fetch, trace, size)
    # Any two lines of text read as an import if the first starts with 'c'.
    deliberate = trace.calls or trace.finished or not _TEXT.fullmatch(head)
    if whole or (trace.imports_a_real_name and deliberate) or (numbered and trace.finished):
        return trace
    return None


def _behind_padding(fetch: Fetch, size: int | None) -> Trace | None:
    """Read on where the whole head is valid opcodes, which could be there to hide a call."""
    trace = Trace()
    trace_pickles(fetch, trace, size, MAX_PADDING_OPCODES)
    return trace if trace.imports_a_real_name and trace.calls else None
