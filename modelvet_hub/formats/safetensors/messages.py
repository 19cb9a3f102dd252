"""The core's safetensors violations, as findings that anyone can read."""

from __future__ import annotations

import re

from modelvet_core import DEFAULT, Code, Profile, Violation
from modelvet_hub.formats.headers import (
    STRICT_CAP,
    STRICT_ONLY,
    HeaderStream,
    Wording,
    amount,
    cut_short,
    finding,
    trailing,
)
from modelvet_hub.formats.impostors import identify
from modelvet_hub.formats.inspection import Source
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import counted, quoted

_JSON = "safetensors.json"
_LIMIT = "safetensors.header-limit"
_SIZE = "safetensors.tensor-size"
_FIELDS = "safetensors.tensor-fields"
_FIELD_NAMES = ("dtype", "shape", "data_offsets")
_LENGTH_BYTES = 8

# fmt: off
_WORDINGS: dict[int, Wording] = {
    Code.ST_HEADER_TOO_LARGE: Wording("safetensors.header-length",
        "The first 8 bytes announce a header of {a:,} bytes, over the format's limit of {b:,}.", 8),
    Code.ST_NOT_UTF8: Wording(_JSON,
        "The header stops being UTF-8 text at byte {offset:,}.", 1),
    Code.ST_ESCAPE: Wording(_JSON,
        "The backslash at byte {offset:,} of the file does not start a valid JSON escape.", 2),
    Code.ST_KEY_ESCAPED: Wording("safetensors.escaped-key",
        "A name in the header is spelt with a backslash escape, at byte {offset:,}.", 2),
    Code.ST_NUMBER: Wording(_JSON,
        "Tensor {subject} has something other than a whole number from 0 to 2^64 - 1 in its shape "
        "or offsets, at byte {offset:,}.", 1),
    Code.ST_KEY_TOO_LONG: Wording(_LIMIT,
        "The name at byte {offset:,} is {a:,} bytes long, over the limit of {b:,}."),
    Code.ST_KEY_REPEATED: Wording("safetensors.duplicate-key",
        "The name {subject} appears twice, at bytes {a:,} and {b:,}."),
    Code.ST_TOO_MANY_TENSORS: Wording(_LIMIT,
        "The header has more tensors than the limit of {b:,}."),
    Code.ST_TOO_MANY_KEYS: Wording(_LIMIT,
        "The header has more metadata entries than the limit of {b:,}."),
    Code.ST_OFFSET_COUNT: Wording(_FIELDS,
        "The data_offsets of tensor {subject} must be exactly two numbers, a start and an end.", 1),
    Code.ST_OFFSETS_REVERSED: Wording(_SIZE,
        "Tensor {subject} ends at byte {b:,} of the data, before its start at {a:,}."),
    Code.ST_SIZE_OVERFLOW: Wording(_SIZE,
        "Tensor {subject} is too large: {a:,} times {b:,} does not fit in 64 bits."),
    Code.ST_PARTIAL_BYTE: Wording(_SIZE,
        "Tensor {subject} takes {a:,} bits, which is not a whole number of bytes."),
    Code.ST_SIZE_MISMATCH: Wording(_SIZE,
        "Tensor {subject} is given {a:,} bytes, but its shape and dtype need {b:,}."),
    Code.NAMES_TOO_LARGE: Wording(_LIMIT,
        "The names in the header add up to {a:,} bytes, over the limit of {b:,}."),
    Code.ST_EXTRA_TOO_COMPLEX: Wording(_LIMIT,
        "The non-standard fields, up to those of tensor {subject}, are too deeply nested or too "
        "many: {a:,} against a limit of {b:,}."),
}
# fmt: on


def structure_findings(stream: HeaderStream, source: Source, profile: Profile) -> list[Finding]:
    findings = []
    for violation in stream.report.violations:
        wording = _wording(violation, stream, source)
        if violation.offset <= _LENGTH_BYTES + 1 and (
            impostor := identify(source.head, source.size, "safetensors")
        ):
            wording = Wording(wording.rule, impostor.message, _LENGTH_BYTES, impostor.advice)
        elif not profile.lenient:
            wording = wording._replace(advice=_strict_advice(violation, stream))
        findings.append(finding(violation, wording, stream))
    return findings


def _strict_advice(violation: Violation, stream: HeaderStream) -> str | None:
    code = violation.code
    if code in (Code.ST_TOO_MANY_TENSORS, Code.ST_TOO_MANY_KEYS):
        return STRICT_CAP
    if code == Code.ST_KEY_TOO_LONG and violation.details[0] <= DEFAULT.max_key_bytes:
        return STRICT_CAP
    if code == Code.ST_FIELDS and stream.seen(violation.offset, 1) != b"}":
        field = _string_at(violation.offset, stream)
        return None if field is None or field in _FIELD_NAMES else STRICT_ONLY
    is_null = code == Code.ST_SYNTAX and stream.seen(violation.offset, 4) == b"null"
    return STRICT_ONLY if is_null and violation.subject == "__metadata__" else None


def _wording(violation: Violation, stream: HeaderStream, source: Source) -> Wording:
    code, (first, second) = violation.code, violation.details
    subject = quoted(violation.subject or "")
    if code == Code.TRUNCATED:
        sentence = (
            f"The file is cut short inside its header: it has {counted(source.size, 'byte')}, "
            f"and the header alone needs {amount(first - second)} more."
        )
        return Wording("safetensors.header-truncated", sentence)
    if code == Code.ST_SYNTAX:
        return _syntax(violation, source)
    if code == Code.ST_FIELDS:
        return _fields(violation, stream)
    if code == Code.ST_DTYPE:
        dtype = _string_at(violation.offset + 1, stream)
        named = "a dtype" if dtype is None else f"dtype {quoted(dtype)},"
        sentence = f"Tensor {subject} has {named} which safetensors does not define."
        return Wording("safetensors.dtype", sentence, len(dtype or "") + 2)
    if code == Code.ST_GAP_OR_OVERLAP:
        fault = "leaves a gap of" if first > second else "overlaps another by"
        sentence = (
            f"Tensor {subject} {fault} {amount(abs(first - second))}: it starts at byte "
            f"{first:,} of the data instead of {second:,}."
        )
        return Wording("safetensors.tensor-offset", sentence)
    if code == Code.ST_DATA_EXTENT:
        described = violation.offset + first
        if described < source.size:
            return Wording("safetensors.trailing-bytes", trailing(described, source.size))
        sentence = cut_short(described, source.size, violation.subject)
        return Wording("safetensors.tensor-data-extent", sentence)
    return _WORDINGS[code].filled(violation)


def _syntax(violation: Violation, source: Source) -> Wording:
    offset, byte = violation.offset, violation.details[0]
    inside = "" if violation.subject is None else f", in the entry {quoted(violation.subject)}"
    if offset == _LENGTH_BYTES + int.from_bytes(source.head[:_LENGTH_BYTES], "little"):
        return Wording(
            _JSON, f"The header ends at byte {offset:,} with its JSON unfinished{inside}."
        )
    found = quoted(chr(byte)) if 0x20 < byte < 0x7F else f"the value 0x{byte:02x}"
    sentence = (
        f"The header's JSON has {found} where it does not belong, at byte {offset:,}{inside}."
    )
    return Wording(_JSON, sentence, 1)


def _fields(violation: Violation, stream: HeaderStream) -> Wording:
    tensor, seen = quoted(violation.subject or ""), violation.details[0]
    missing = " or ".join(name for bit, name in enumerate(_FIELD_NAMES) if not seen >> bit & 1)
    if missing and stream.seen(violation.offset, 1) == b"}":
        return Wording(_FIELDS, f"Tensor {tensor} has no {missing}.", 1)
    field = _string_at(violation.offset, stream)
    if field in _FIELD_NAMES:
        return Wording(_FIELDS, f"Tensor {tensor} gives its {field} twice.", len(field))
    named = "" if field is None else f", not {quoted(field)}"
    sentence = f"Tensor {tensor} must have just one dtype, shape and data_offsets{named}."
    return Wording(_FIELDS, sentence, len(field or "?"))


def _string_at(offset: int, stream: HeaderStream) -> str | None:
    match = re.match(rb'([^"\\]*)"', stream.seen(offset, 64))
    return match[1].decode(errors="replace") if match else None
