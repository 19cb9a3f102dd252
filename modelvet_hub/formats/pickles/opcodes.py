"""Splitting a pickle into opcodes, with the table from `pickletools`.

`pickletools.genops` itself loads every argument whole, and stops at numbers and strings that the
unpickler accepts, which would hide all that follows them.
"""

import pickletools
import re
from collections.abc import Iterator
from pickletools import OpcodeInfo

from modelvet_hub.formats.pickles.streams import CannotFollow, Malformed, Stream

MAX_KEPT_BYTES = 512  # longer arguments are data, not names

_IMPOSSIBLE_FRAME = 1 << 40  # an unpickler reads a frame into memory at once
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_WIDTH = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
# How a number or a module's name can start. Failing early spares a search for the line's end.
_NUMBER_START = re.compile(rb"[\w\s+.-]*(\0|\Z)")
_MODULE_START = re.compile(rb"[\w\s+.\x80-\xff-]*\Z")


def read_opcodes(stream: Stream) -> Iterator[tuple[OpcodeInfo, bytes | None]]:
    """One pickle's opcodes, each with its raw argument, or None for a long one."""
    frame_end = 0
    while True:
        start = stream.position
        opcode = _OPCODES.get(stream.take(1))
        if opcode is None:
            raise Malformed(f"has an invalid instruction at byte {start:,}")
        argument = _argument(opcode, stream)
        if start < frame_end and (stream.position > frame_end or opcode.name == "FRAME"):
            # Unless the file ends here, the unpickler may resume at another byte than this does.
            problem = CannotFollow if stream.peek(1) else Malformed
            raise problem(f"has a broken frame at byte {start:,}")
        if opcode.name == "FRAME":
            frame_end = stream.position + int.from_bytes(argument or b"", "little")
            if frame_end > _IMPOSSIBLE_FRAME:
                raise Malformed(f"has a broken frame at byte {start:,}")
        yield opcode, argument
        if opcode.name == "STOP":
            return


def _argument(opcode: OpcodeInfo, stream: Stream) -> bytes | None:
    if opcode.arg is None:
        return b""
    if opcode.arg.n >= 0:
        return stream.take(opcode.arg.n)
    if opcode.arg.n != pickletools.UP_TO_NEWLINE:
        length = int.from_bytes(stream.take(_LENGTH_WIDTH[opcode.arg.n]), "little")
        if length <= MAX_KEPT_BYTES:
            return stream.take(length)
        stream.skip(length)
        return None
    if not _can_start(opcode.name, stream.peek(32).partition(b"\n")[0]):
        raise Malformed(f"has an invalid argument at byte {stream.position:,}")
    line = stream.line(MAX_KEPT_BYTES + 1)
    if opcode.name in ("GLOBAL", "INST"):
        line += b"\n" + stream.line(MAX_KEPT_BYTES + 1)
    elif opcode.name not in ("UNICODE", "STRING"):
        line = line.partition(b"\0")[0]  # C reads a number up to the first NUL
    return line if len(line) <= MAX_KEPT_BYTES else None


def _can_start(name: str, text: bytes) -> bool:
    match name:
        case "UNICODE":
            return True
        case "STRING":
            return text.startswith((b"'", b'"'))
        case "GLOBAL" | "INST":
            return bool(_MODULE_START.match(text))
        case "PERSID":  # neither pickle nor PyTorch can resolve a reference given as text
            return False
    return bool(_NUMBER_START.match(text))
