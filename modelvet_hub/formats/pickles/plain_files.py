"""Finding the pickle in a file that is no archive: a bare one, a compressed one or an array."""

import re

from modelvet_hub.formats import gguf, safetensors
from modelvet_hub.formats.inspection import HEAD_BYTES
from modelvet_hub.formats.pickles import COMPRESSED, NPY_MAGIC
from modelvet_hub.formats.pickles.arrays import trace_array
from modelvet_hub.formats.pickles.bare import find_pickles
from modelvet_hub.formats.pickles.compression import Decompressed
from modelvet_hub.formats.pickles.streams import Fetch, OutOfSight, rationed
from modelvet_hub.formats.pickles.trace import Trace

_WEIGHTS_RATION = 256 << 10
_PACKED_REACH = 1 << 20  # jumping ahead in compressed data means unpacking all that lies between
# LZ4 stores the first bytes of its content as they are, just after its own header.
_PICKLE_IN_LZ4 = re.compile(rb".{11,32}?\x80[\x02-\x05][\x95c}\](]", re.DOTALL)


def find_in_plain_file(
    fetch: Fetch, size: int, *, suspect: bool, packed: bool = False
) -> Trace | None:
    """Return the trace of the file's pickles, or None if it has none.

    A file is `suspect` if a loader may unpickle it, and `packed` if it is a member of a zip.
    """
    head = fetch(0, HEAD_BYTES)
    if head.startswith(NPY_MAGIC):
        trace = Trace()
        return trace if trace_array(fetch, trace) else None
    if found := _in_compressed(head, fetch, suspect=suspect):
        return found
    if not (suspect or packed) and (gguf.by_content(head) or safetensors.by_content(head)):
        # A header can double as opcodes that jump into the tensor data.
        return find_pickles(rationed(fetch, _WEIGHTS_RATION), size, suspect=True)
    return find_pickles(fetch, size, suspect=suspect, reach=_PACKED_REACH if packed else None)


def _in_compressed(head: bytes, fetch: Fetch, *, suspect: bool) -> Trace | None:
    """Try the compression methods that `joblib.load` recognises by content."""
    match = COMPRESSED.match(head)
    if match is None or match.lastgroup is None:
        return None
    if match.lastgroup in ("lz4", "old_joblib"):
        if match.lastgroup == "lz4" and not _PICKLE_IN_LZ4.match(head):
            return None
        return Trace(oddity="is compressed in a way that this check cannot unpack")
    try:
        content = Decompressed(match.lastgroup, fetch).fetch
        return find_pickles(content, None, suspect=suspect, reach=_PACKED_REACH)
    except OutOfSight as error:
        return Trace(oddity=str(error)) if suspect else None
