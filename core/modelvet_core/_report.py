"""What a verification returns."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ._codes import Code

_U64 = struct.Struct("<Q")


@dataclass(frozen=True, slots=True)
class Violation:
    """One broken rule of the format. `Code` says what the two details are."""

    code: int
    offset: int
    details: tuple[int, int]
    subject: str | None = None  # the key or tensor concerned
    foreign: bool = False  # another runtime than stock llama.cpp may load it, so reading went on
    count: int = 1  # how many tensors a foreign violation stands for


@dataclass(frozen=True, slots=True)
class Entry:
    """One GGUF key and as much of its value as was kept."""

    key: str
    type: str  # of the value, or of an array's items: "u8" to "i64", "f32", "f64", "bool", "string"
    count: int | None  # an array's items; None for a single value
    offset: int  # of the value's type tag
    size: int  # bytes of the number, the text or all the items
    data: bytes  # the first of those bytes, as stored

    @property
    def complete(self) -> bool:
        return len(self.data) == self.size

    @property
    def integer(self) -> int | None:
        """The value, if it is a single integer."""
        if self.count is not None or self.type[0] not in "ui":
            return None
        return int.from_bytes(self.data, "little", signed=self.type[0] == "i")

    @property
    def text(self) -> str | None:
        """The value, if it is a single string and was kept whole. Bad bytes become U+FFFD."""
        if self.count is not None or self.type != "string" or not self.complete:
            return None
        return self.data.decode(errors="replace")

    def strings(self) -> Iterator[bytes]:
        """Yield the items of a string array that was kept whole."""
        if self.count is None or self.type != "string" or not self.complete:
            raise ValueError(f"{self.key!r} is not a string array that was kept whole")
        data, length_at, end = self.data, _U64.unpack_from, 0
        for _ in range(self.count):
            start = end + 8
            end = start + length_at(data, end)[0]
            yield data[start:end]


@dataclass(frozen=True, slots=True)
class Summary:
    """What a header says, bounded by the profile's caps."""

    header_bytes: int
    tensor_names: tuple[str, ...]
    parameters: int
    quantisation: str | None  # the declared file type, or else the type with the most elements
    architecture: str | None = None
    metadata: tuple[Entry, ...] = ()  # GGUF
    extra_field: tuple[str, str] | None = None  # safetensors: the first (tensor, unknown field)
    tensor_types: tuple[str, ...] = ()  # GGUF: the names of the stock types in use


@dataclass(frozen=True, slots=True)
class Report:
    """A verdict. `code`, `offset` and `details` are those of the first violation."""

    accepted: bool = False
    violations: tuple[Violation, ...] = ()  # any foreign ones, then at most one other
    summary: Summary | None = None  # None unless the header was read to its end

    @property
    def code(self) -> int:
        return self.violations[0].code if self.violations else 0

    @property
    def offset(self) -> int:
        return self.violations[0].offset if self.violations else 0

    @property
    def details(self) -> tuple[int, int]:
        return self.violations[0].details if self.violations else (0, 0)


class Rejected(Exception):
    """Unwinds a parser at a violation. It never reaches the caller."""

    def __init__(
        self, code: Code, offset: int, first: int = 0, second: int = 0, subject: str | None = None
    ) -> None:
        self.violation = Violation(code.value, offset, (first, second), subject)
