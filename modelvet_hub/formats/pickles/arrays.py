"""NumPy's .npy format, which stores an array of Python objects as a pickle."""

import ast
import os
import re
import threading

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.inspection import Source
from modelvet_hub.formats.pickles.streams import Stream
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.pickles.walker import trace_pickles

MAX_HEADER_BYTES = 0xFFFF

_PLAIN_TYPE = re.compile(
    r"[<>|=]?([?bBhHiIlLqQefdgFDGucSaUVMm]|u?int|float|complex|bool)\d*(\[\w+\])?"
)
_PARSING = threading.Lock()  # some releases of Python 3.11 cannot build two trees at once
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock while it is held
    os.register_at_fork(
        before=_PARSING.acquire, after_in_parent=_PARSING.release, after_in_child=_PARSING.release
    )
_USUAL_HEADER = re.compile(
    rb"\{'descr': '([<>|\w]+)', 'fortran_order': (?:True|False), 'shape': \([\d, ]*\), \} *\n"
)
_PYTHON_2_LONG = re.compile(r"(?<=\d)L\b")


def trace_array(source: Source, trace: Trace) -> bool:
    """Return whether the array holds a pickle, and if so add that to the trace."""
    prefix = source.head[:12]
    start = 10 if prefix[6:7] == b"\x01" else 12
    length = int.from_bytes(prefix[8:start], "little")
    description = _description(source.read(start, length)) if length <= MAX_HEADER_BYTES else None
    if description is None:
        trace.note("has an array header that cannot be read")
    elif _is_plain(description):
        return False
    else:
        trace_pickles(Stream(source, start + length), trace)
        trace.note("is an array of Python objects")
    return True


def _description(header: bytes) -> object:
    """Return the array's type as its header gives it, or None if the header cannot be read."""
    if usual := _USUAL_HEADER.fullmatch(header):
        return usual[1].decode()
    spend(20 + 2 * len(header))
    try:
        with _PARSING:
            fields = ast.literal_eval(_PYTHON_2_LONG.sub("", header.decode("latin-1")))
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, RecursionError):
        return None
    return fields.get("descr") if isinstance(fields, dict) else None


def _is_plain(description: object) -> bool:
    """Whether the type holds no Python objects, in any field and at any depth."""
    pending = [description]
    while pending:
        match pending.pop():
            case str(code) if _PLAIN_TYPE.fullmatch(code):
                pass
            case list(fields) if all(map(_is_field, fields)):
                pending += [field[1] for field in fields]
            case _:
                return False
    return True


def _is_field(field: object) -> bool:
    match field:
        case (_, _) | (_, _, int()):
            return True
        case (_, _, tuple(shape)):
            return all(isinstance(extent, int) for extent in shape)
    return False
