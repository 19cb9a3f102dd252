"""What GGUF and safetensors share: feeding a header to the core, and wording its violations."""

from __future__ import annotations

from typing import NamedTuple

from modelvet_core import GgufVerifier, Report, SafetensorsVerifier, Summary, Violation
from modelvet_hub.formats.budget import BYTES_PER_STEP, spend
from modelvet_hub.formats.inspection import Source
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.findings import Excerpt, Finding
from modelvet_hub.model.wording import counted, human_size, quoted

STRICT_ONLY = "Only the strict profile refuses this. Check the file again without --strict."
STRICT_CAP = "This limit is the strict profile's. Without --strict it is far higher."

_ROW = 16
_OVERLAP = 512  # of the previous piece, for a field that straddles two
_FEED_BYTES = 128 << 10  # the most that the core works through before the budget is charged
_STEPS_PER_FIELD = 3


class HeaderStream:
    """Gives a verifier the bytes of a file, and keeps the latest ones for messages to show."""

    def __init__(self, source: Source, verifier: GgufVerifier | SafetensorsVerifier) -> None:
        self._source = source
        self._verifier = verifier
        self._latest = source.head
        self.position = len(source.head)
        self._feed(source.head)

    def read_to(self, end: int) -> None:
        """Read up to `end` in one request, and drop the request as soon as there is a verdict."""
        end = min(end, self._source.size)
        if self._verifier.done:
            return
        for piece in self._source.chunks(self.position, end):
            self._feed(piece)
            self._latest = self._latest[-_OVERLAP:] + piece
            self.position += len(piece)
            if self._verifier.done:
                return
        if self.position < end or end == self._source.size:
            raise CouldNotCheck(f"The file stopped coming after {self.position:,} bytes.")

    def _feed(self, data: bytes) -> None:
        verifier, view = self._verifier, memoryview(data)
        for start in range(0, len(view), _FEED_BYTES):
            if verifier.done:
                return
            piece, fields = view[start : start + _FEED_BYTES], verifier.fields_read
            verifier.feed(piece)
            spend(len(piece) / BYTES_PER_STEP + _STEPS_PER_FIELD * (verifier.fields_read - fields))

    @property
    def report(self) -> Report:
        return self._verifier.report

    def seen(self, offset: int, length: int) -> bytes:
        """Return as much of this range as is still in memory, without another request."""
        latest_start = self.position - len(self._latest)
        if offset >= latest_start:
            return self._latest[offset - latest_start : offset - latest_start + length]
        return self._source.head[offset : offset + length]

    def excerpt(self, offset: int, length: int) -> Excerpt | None:
        """Return the row of a hex dump that holds `offset`, with one row on either side."""
        start = max(0, offset // _ROW - 1) * _ROW
        data = self.seen(start, 3 * _ROW)
        available = start + len(data) - offset
        return Excerpt(start, data, min(length, available)) if available > 0 else None


def display_summary(summary: Summary) -> dict[str, str | int]:
    """Return what a report shows about a weights file."""
    known: dict[str, str | int | None] = {
        "architecture": summary.architecture,
        "quantisation": summary.quantisation,
        "parameters": summary.parameters,
        "tensors": len(summary.tensor_names),
    }
    return {key: value for key, value in known.items() if value is not None}


class Wording(NamedTuple):
    """How one violation is told. The sentence may name {a} and {b}, its details, and {subject}."""

    rule: str
    sentence: str
    marked: int = 0  # bytes to mark at the offset; 0 where they would explain nothing
    advice: str | None = None

    def filled(self, violation: Violation) -> Wording:
        a, b = violation.details
        subject = quoted(violation.subject or "")
        text = self.sentence.format(a=a, b=b, subject=subject, offset=violation.offset)
        return self._replace(sentence=text)


def finding(violation: Violation, wording: Wording, stream: HeaderStream) -> Finding:
    return Finding(
        wording.rule,
        wording.sentence,
        code=violation.code,
        offset=violation.offset,
        details=violation.details,
        excerpt=stream.excerpt(violation.offset, wording.marked) if wording.marked else None,
        advice=wording.advice,
    )


def amount(size: int) -> str:
    """Write an exact number of bytes, and a rounded one too where that is easier to read."""
    exact = counted(size, "byte")
    return exact if size < 100_000 else f"{exact} ({human_size(size)})"


def cut_short(needed: int, size: int, tensor: str | None) -> str:
    where = "" if tensor is None else f", so the data runs out at tensor {quoted(tensor)}"
    return (
        f"The file is cut short by {amount(needed - size)}: its header describes "
        f"{needed:,} bytes but it has {size:,}{where}."
    )


def trailing(expected: int, size: int, cause: str = "") -> str:
    return (
        f"The file has {amount(size - expected)} too many: its header describes "
        f"{expected:,} bytes but it has {size:,}{cause}."
    )
