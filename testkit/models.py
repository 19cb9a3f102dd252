"""Small valid model files and inert bad ones."""

import json
import math
import random
import struct

U16, U32, I32, F32, STRING, ARRAY = 2, 4, 5, 6, 8, 9


def gguf_string(text: str | bytes) -> bytes:
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def gguf_value(value) -> bytes:
    """A type tag and a value; `bytes` are taken to be both already."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return struct.pack("<I", STRING) + gguf_string(value)
    if isinstance(value, int):
        return struct.pack("<II", U32, value)
    return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(gguf_string, value))


def gguf_header(metadata=None, tensors=None) -> tuple[bytes, int]:
    """The padded header of a GGUF of F32 tensors (name to shape), and the size of its data."""
    metadata = {"general.architecture": "llama"} if metadata is None else metadata
    tensors = {"token_embd.weight": (32, 8)} if tensors is None else tensors
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(metadata))]
    parts += [gguf_string(key) + gguf_value(value) for key, value in metadata.items()]
    offset = 0
    for name, shape in tensors.items():
        parts += [
            gguf_string(name),
            struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, offset),
        ]
        offset += -(-4 * math.prod(shape) // 32) * 32
    header = b"".join(parts)
    return header + bytes(-len(header) % 32), offset


def gguf(metadata=None, tensors=None, seed=0) -> bytes:
    header, size = gguf_header(metadata, tensors)
    return header + random.Random(seed).randbytes(size)


def split_keys(number: int, count: int, total_tensors: int) -> dict[str, bytes]:
    return {
        "split.no": struct.pack("<IH", U16, number),
        "split.count": struct.pack("<IH", U16, count),
        "split.tensors.count": struct.pack("<Ii", I32, total_tensors),
    }


def safetensors_header(tensors: dict[str, int]) -> bytes:
    """The header of a file of U8 tensors (name to size)."""
    entries, offset = {}, 0
    for name, size in tensors.items():
        entries[name] = {"dtype": "U8", "shape": [size], "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(entries, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text


def safetensors(size=1024, seed=0, name="weight") -> bytes:
    return safetensors_header({name: size}) + random.Random(seed).randbytes(size)


# Would only print, were it ever loaded.
CODE_PICKLE = b"\x80\x02cbuiltins\nprint\nX\x05\x00\x00\x00inert\x85R."
