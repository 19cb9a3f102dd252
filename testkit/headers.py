"""GGUF and safetensors headers with every field in the caller's hands."""

import struct

from testkit.models import ARRAY, gguf_string, gguf_value

U8, I8, U32, I32, F32, BOOL, U64 = 0, 1, 4, 5, 6, 7, 10
_FORMATS = {U8: "B", I8: "b", U32: "I", I32: "i", F32: "f", BOOL: "B", U64: "Q"}


def number(tag: int, value: float) -> bytes:
    return struct.pack(f"<I{_FORMATS[tag]}", tag, value)


def numbers(tag: int, values) -> bytes:
    return struct.pack(f"<IIQ{len(values)}{_FORMATS[tag]}", ARRAY, tag, len(values), *values)


def tensor(name: str | bytes, shape=(8,), type_id=0, offset=0) -> bytes:
    fields = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, type_id, offset)
    return gguf_string(name) + fields


def raw_gguf(pairs=(), tensors=(), data=0, version=3) -> bytes:
    """A header padded to 32 bytes, then `data` zeros. Keys may repeat, and nothing is checked."""
    parts = [b"GGUF", struct.pack("<IQQ", version, len(tensors), len(pairs))]
    parts += [gguf_string(key) + gguf_value(value) for key, value in pairs]
    header = b"".join([*parts, *tensors])
    return header + bytes(-len(header) % 32 + data)


def entry(name="a", dtype="U8", shape="4", offsets="0,4", extra="") -> str:
    return f'"{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{offsets}]{extra}}}'


def framed(header: str | bytes, data=0) -> bytes:
    text = header.encode(errors="surrogateescape") if isinstance(header, str) else header
    return struct.pack("<Q", len(text)) + text + bytes(data)


def raw_safetensors(*members: str, data=4) -> bytes:
    return framed("{" + ",".join(members) + "}", data)
