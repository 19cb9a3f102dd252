"""Checking that each ONNX tensor has as much data as its shape says, and where that data is."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.protobuf import (
    FIXED32,
    FIXED64,
    MAX_TEXT_BYTES,
    VARINT,
    Messages,
    Span,
    signed,
    tag,
)
from modelvet_hub.formats.tally import MAX_NAME_LENGTH, Tally, leaves_its_folder
from modelvet_hub.model.wording import counted, quoted

_MAX_ELEMENTS = 1 << 63
_DIMS_SHOWN = 12
_STEPS_PER_DATA_FILE = 10

# The fields of TensorProto.
_DIM, _DIMS, _TYPE, _NAME, _RAW = tag(1, VARINT), tag(1), tag(2, VARINT), tag(8), tag(9)
_EXTERNAL_ENTRY, _LOCATION, _SEGMENT, _METADATA = tag(13), tag(14, VARINT), tag(3), tag(16)
_FLOATS, _INT32S, _STRINGS, _INT64S, _DOUBLES, _UINT64S = 4, 5, 6, 7, 10, 11
_WIRE_TYPES = {
    _FLOATS: FIXED32,
    _INT32S: VARINT,
    _INT64S: VARINT,
    _DOUBLES: FIXED64,
    _UINT64S: VARINT,
}
_PACKED = {tag(number) for number in _WIRE_TYPES}
_SINGLE = {tag(_STRINGS), *(tag(*each) for each in _WIRE_TYPES.items())}

_NUMBER = re.compile(r"\s*\+?[0-9]{1,19}\s*")
_MEMORY_ADDRESS = re.compile(r"\*/_ORT_\w*MEM_ADDR")


class ElementType(NamedTuple):
    name: str
    bits: int  # in raw or external data
    list_field: int = _INT32S  # the field that holds the values when they are not raw
    bits_per_value: int | None = None  # in that field, if a value is not one element


ELEMENT_TYPES = {
    1: ElementType("float32", 32, _FLOATS),
    2: ElementType("uint8", 8),
    3: ElementType("int8", 8),
    4: ElementType("uint16", 16),
    5: ElementType("int16", 16),
    6: ElementType("int32", 32),
    7: ElementType("int64", 64, _INT64S),
    8: ElementType("string", 0, _STRINGS),
    9: ElementType("bool", 8),
    10: ElementType("float16", 16),
    11: ElementType("float64", 64, _DOUBLES),
    12: ElementType("uint32", 32, _UINT64S),
    13: ElementType("uint64", 64, _UINT64S),
    14: ElementType("complex64", 64, _FLOATS, 32),
    15: ElementType("complex128", 128, _DOUBLES, 64),
    16: ElementType("bfloat16", 16),
    17: ElementType("float8e4m3fn", 8),
    18: ElementType("float8e4m3fnuz", 8),
    19: ElementType("float8e5m2", 8),
    20: ElementType("float8e5m2fnuz", 8),
    21: ElementType("uint4", 4, _INT32S, 8),
    22: ElementType("int4", 4, _INT32S, 8),
    23: ElementType("float4e2m1", 4, _INT32S, 8),
    24: ElementType("float8e8m0", 8),
    25: ElementType("uint2", 2, _INT32S, 8),
    26: ElementType("int2", 2, _INT32S, 8),
    27: ElementType("float6e2m3", 6),
    28: ElementType("float6e3m2", 6),
}


@dataclass
class Tensor:
    offset: int
    name: str = ""
    type: int = 0
    dims: list[int] = field(default_factory=list)  # the first few
    elements: int = 1  # -1 if a dimension is negative
    raw_bytes: int | None = None
    values: Counter[int] = field(default_factory=Counter)  # by the field that holds them
    is_external: bool = False
    external: dict[str, str] = field(default_factory=dict)

    def add_dimension(self, size: int) -> None:
        if len(self.dims) < _DIMS_SHOWN:
            self.dims.append(size)
        negative = size < 0 or self.elements < 0
        self.elements = -1 if negative else min(self.elements * size, _MAX_ELEMENTS)


class Tensors:
    """Checks the tensors of one model, and notes what it needs of other files."""

    def __init__(self, messages: Messages, tally: Tally) -> None:
        self._messages, self._tally = messages, tally
        # For each data file, the size that it must have, and the tensor that ends there.
        self.data_files: dict[str, tuple[int, str]] = {}

    def check(self, place: str, *spans: Span) -> Tensor:
        """`place` follows the tensor's name in a message, as in " in node 'If_3'"."""
        tensor = self._read(spans, place)
        if fault := self._size_fault(tensor):
            message = f"{_subject(tensor, place)} {fault}."
            self._tally.report("onnx.tensor-size", message, tensor.offset)
        elif tensor.is_external:
            self._check_external(tensor, place)
        return tensor

    def _read(self, spans: tuple[Span, ...], place: str) -> Tensor:
        messages, tensor, escape = self._messages, Tensor(spans[0][0]), None
        for key, start, end in messages.fields(*spans):
            if key == _DIM:
                tensor.add_dimension(signed(start))
            elif key == _TYPE:
                tensor.type = start & 0xFFFFFFFF
            elif key == _NAME:
                tensor.name = messages.text(start, end)
            elif key == _RAW:
                tensor.raw_bytes = end - start
            elif key in _SINGLE:
                tensor.values[key >> 3] += 1
            elif key in _PACKED:
                tensor.values[key >> 3] += messages.count_packed(start, end, _WIRE_TYPES[key >> 3])
            elif key == _DIMS:
                for size in messages.numbers(start, end):
                    tensor.add_dimension(signed(size))
            elif key == _LOCATION and start & 0xFFFFFFFF in (0, 1):  # parsers drop other values
                tensor.is_external = bool(start & 1)
            elif key == _EXTERNAL_ENTRY:
                name, value = (messages.text_of(tag(part), (start, end)) for part in (1, 2))
                if name in ("location", "offset", "length"):
                    tensor.external[name] = value
                if name == "location" and _escapes(value):  # in any copy of the key
                    escape = value
            elif key in (_SEGMENT, _METADATA):
                messages.validate({}, start, end)
        if escape is not None:
            message = (
                f"{_subject(tensor, place)} takes its data from {quoted(escape)}, "
                "which is outside the model's folder."
            )
            self._tally.report("onnx.external-path", message, tensor.offset)
        return tensor

    def _size_fault(self, tensor: Tensor) -> str | None:
        element = ELEMENT_TYPES.get(tensor.type)
        if element is None:
            return f"has the element type {tensor.type}, whose size is not known"
        if not 0 <= tensor.elements < _MAX_ELEMENTS:
            return f"has the impossible shape {tensor.dims}"
        bits = tensor.elements * element.bits
        if tensor.is_external:
            length = _number(tensor.external.get("length", "0"))
            # Without a length, the shape gives it.
            has, needs, unit = length or -(-bits // 8), -(-bits // 8), "byte"
        elif tensor.raw_bytes is not None and element.bits:
            has, needs, unit = tensor.raw_bytes, -(-bits // 8), "byte"
        else:
            per_value = element.bits_per_value
            needs = -(-bits // per_value) if per_value else tensor.elements
            has, unit = tensor.values[element.list_field], "value"
        if has == needs:
            return None
        return (
            f"is {element.name} of shape {tensor.dims}, which takes {counted(needs, unit)}, "
            f"but it has {has:,}"
        )

    def _check_external(self, tensor: Tensor, place: str) -> None:
        location = tensor.external.get("location", "")
        offset, length = (_number(tensor.external.get(key, "0")) for key in ("offset", "length"))
        if not location or offset is None or length is None:
            fault = "gives no valid offset and length" if location else "names no file"
            message = f"{_subject(tensor, place)} has its data in another file, but {fault}."
            self._tally.report("onnx.external-data", message, tensor.offset)
        elif not _escapes(location):
            end = offset + -(-tensor.elements * ELEMENT_TYPES[tensor.type].bits // 8)
            path = posixpath.normpath(location)
            if path not in self.data_files:
                spend(_STEPS_PER_DATA_FILE + len(path) / 16)
            noted = (end, tensor.name[:MAX_NAME_LENGTH])
            self.data_files[path] = max(noted, self.data_files.get(path, noted))


def _subject(tensor: Tensor, place: str) -> str:
    return f"Tensor {quoted(tensor.name)}{place}" if tensor.name else f"A tensor{place}"


def _number(text: str) -> int | None:
    return int(text) if _NUMBER.fullmatch(text) else None


def _escapes(location: str) -> bool:
    """A path that was cut as it was read could go anywhere after the cut."""
    is_cut = len(location.encode()) >= MAX_TEXT_BYTES
    return is_cut or leaves_its_folder(location) or bool(_MEMORY_ADDRESS.match(location))
