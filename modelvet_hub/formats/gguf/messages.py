"""Turning the violations that the core finds in a GGUF into findings with plain sentences."""

from __future__ import annotations

from modelvet_core import DEFAULT, Code, Profile, Violation
from modelvet_hub.formats.headers import (
    STRICT_CAP,
    STRICT_ONLY,
    HeaderStream,
    Wording,
    cut_short,
    finding,
    trailing,
)
from modelvet_hub.formats.impostors import identify
from modelvet_hub.formats.inspection import Source, Split
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import counted, quoted

EXTRA_DIMS_RUNTIMES = (
    "so the file needs another runtime, such as ComfyUI-GGUF or stable-diffusion.cpp"
)

_IK_TYPES = (
    *range(97, 100),
    *range(133, 142),
    *range(144, 159),
    *range(202, 234),
    *range(335, 354),
    *range(397, 400),
)
_ORIGINS = {
    **dict.fromkeys(_IK_TYPES, "it needs ik_llama.cpp"),
    **dict.fromkeys((4, 5), "it was retired in 2023, and the model needs converting again"),
    **dict.fromkeys((31, 32, 33), "it needs ik_llama.cpp or a llama.cpp from 2024"),
    36: "it needs BitNet (bitnet.cpp) or ik_llama.cpp",
    **dict.fromkeys((37, 38), "it needs BitNet (bitnet.cpp) or a llama.cpp from 2024"),
    43: "it is F8_E4M3, which needs a recent llama.cpp",
    **dict.fromkeys(range(44, 49), "it needs a TurboQuant fork or a newer llama.cpp"),
    **dict.fromkeys((100, 101, 102, 103, 104, 107, 108, 111), "it needs the ROCmFPX fork"),
    **dict.fromkeys((142, 143), "it needs PrismML's fork of llama.cpp"),
}


def type_origin(type_id: int) -> str:
    """Return a clause that names the runtime for a tensor type."""
    return _ORIGINS.get(type_id, "no runtime known to this version uses that number")


_LIMIT = "gguf.header-limit"
_SHAPE = "gguf.tensor-shape"
_ENCODING = "gguf.text-encoding"

# fmt: off
_WORDINGS: dict[int, Wording] = {
    Code.VERSION_UNKNOWN: Wording("gguf.version",
        "The file says it is GGUF version {a:,}, but only versions 2 and 3 are in use.", 4),
    Code.VERSION_OBSOLETE: Wording("gguf.version",
        "The file is GGUF version 1, from August 2023, which llama.cpp no longer reads.", 4,
        "Look for a newer upload of the model, or convert it from its source weights."),
    Code.BIG_ENDIAN: Wording("gguf.big-endian",
        "The file is big-endian, made for machines such as IBM Z, so x86 and ARM machines would "
        "read its version as {a:,} and every other number backwards too.", 4),
    Code.TOO_MANY_TENSORS: Wording(_LIMIT,
        "The header declares {a:,} tensors, over the limit of {b:,}.", 8),
    Code.TOO_MANY_KEYS: Wording(_LIMIT,
        "The header declares {a:,} metadata keys, over the limit of {b:,}.", 8),
    Code.KEY_EMPTY: Wording("gguf.key-name",
        "The metadata key at byte {offset:,} has an empty name.", 8),
    Code.KEY_TOO_LONG: Wording(_LIMIT,
        "The metadata key at byte {offset:,} claims a name of {a:,} bytes, over the limit of "
        "{b:,}.", 8),
    Code.KEY_NOT_UTF8: Wording(_ENCODING,
        "The name of a metadata key stops being UTF-8 text at byte {offset:,} of the file.", 1),
    Code.KEY_REPEATED: Wording("gguf.duplicate-key",
        "Key {subject} appears twice, at bytes {a:,} and {b:,}."),
    Code.VALUE_TYPE: Wording("gguf.value-type",
        "Key {subject} has value type {a:,}, but GGUF only defines types 0 to {b}.", 4),
    Code.ITEM_TYPE: Wording("gguf.value-type",
        "Key {subject} is a list of items of type {a:,}, but GGUF only defines types 0 to {b}.", 4),
    Code.ARRAY_NESTED: Wording("gguf.nested-array",
        "Key {subject} is a list of lists, which llama.cpp refuses to read.", 4),
    Code.ARRAY_TOO_LONG: Wording(_LIMIT,
        "Key {subject} claims a list of {a:,} items, over the limit of {b:,}.", 8),
    Code.BOOLEAN: Wording("gguf.boolean",
        "Key {subject} stores {a} as a true-or-false value, which must be 0 or 1.", 1),
    Code.METADATA_TOO_LARGE: Wording(_LIMIT,
        "The metadata would grow to {a:,} bytes at byte {offset:,}, over the limit of {b:,}.", 8),
    Code.STRING_TOO_LONG: Wording(_LIMIT,
        "Key {subject} claims a string of {a:,} bytes, over the limit of {b:,}.", 8),
    Code.STRING_NOT_UTF8: Wording(_ENCODING,
        "A string in key {subject} stops being UTF-8 text at byte {offset:,} of the file.", 1,
        STRICT_ONLY),
    Code.ALIGNMENT_TYPE: Wording("gguf.alignment",
        "Key {subject} has value type {a}, but must be a 32-bit unsigned integer (type {b}).", 4),
    Code.ALIGNMENT_VALUE: Wording("gguf.alignment",
        "Key {subject} is {a:,}, but must be a power of two from 1 to {b:,}.", 4),
    Code.NAME_TOO_LONG: Wording(_LIMIT,
        "The tensor at byte {offset:,} claims a name of {a:,} bytes, over the limit of {b:,}.", 8),
    Code.NAME_NOT_UTF8: Wording(_ENCODING,
        "The name of a tensor stops being UTF-8 text at byte {offset:,} of the file.", 1),
    Code.NAME_REPEATED: Wording("gguf.duplicate-tensor",
        "Tensor {subject} is declared twice, at bytes {a:,} and {b:,}."),
    Code.TOO_MANY_DIMENSIONS: Wording(_SHAPE,
        "Tensor {subject} has {a:,} dimensions, but llama.cpp has room for {b}.", 4),
    Code.DIMENSION_RANGE: Wording(_SHAPE,
        "Tensor {subject} has a dimension of {a:,}, which loaders read as a negative number.", 8),
    Code.ELEMENTS_OVERFLOW: Wording(_SHAPE,
        "Tensor {subject} has a dimension of {a:,}, which gives it more elements than a 64-bit "
        "number can count.", 8),
    Code.PARTIAL_BLOCK: Wording(_SHAPE,
        "Tensor {subject} has rows of {a:,} values, but its type only stores whole blocks of "
        "{b}.", 8),
    Code.TENSOR_OFFSET: Wording("gguf.tensor-offset",
        "Tensor {subject} says it starts at byte {a:,} of the data, but the next free aligned "
        "place is {b:,}.", 8),
    Code.SIZE_OVERFLOW: Wording(_SHAPE,
        "The size of the tensor data does not fit in 64 bits: at byte {offset:,} it is worked out "
        "from {a:,} and {b:,}."),
    Code.NAMES_TOO_LARGE: Wording(_LIMIT,
        "The names of keys and tensors add up to {a:,} bytes, over the limit of {b:,}."),
}
# fmt: on

# The default profile's caps, for the codes where the strict profile has a lower one.
_DEFAULT_CAPS: dict[int, int] = {
    Code.TOO_MANY_TENSORS: DEFAULT.max_tensors,
    Code.TOO_MANY_KEYS: DEFAULT.max_keys,
    Code.KEY_TOO_LONG: DEFAULT.max_key_bytes,
    Code.ARRAY_TOO_LONG: DEFAULT.max_array_items,
    Code.STRING_TOO_LONG: DEFAULT.max_string_bytes,
}


def structure_findings(
    stream: HeaderStream, source: Source, profile: Profile, split: Split | None
) -> list[Finding]:
    """Return the findings for a header that the core has read.

    The core goes on past what another runtime may load, which it calls foreign. Each kind of that
    gets one finding, and so does the violation at which the core stopped.
    """
    violations = stream.report.violations
    dims = [each for each in violations if each.foreign and _is_about_dimensions(each)]
    types = [each for each in violations if each.foreign and not _is_about_dimensions(each)]
    findings = [_foreign_finding(group, stream) for group in (dims, types) if group]
    findings.sort(key=lambda found: found.offset or 0)
    for violation in violations:
        if not violation.foreign:
            wording = _wording(violation, stream, source, split)
            cap = _DEFAULT_CAPS.get(violation.code, -1)
            if not profile.lenient and violation.details[0] <= cap:
                wording = wording._replace(advice=STRICT_CAP)
            findings.append(finding(violation, wording, stream))
    return findings


def _is_about_dimensions(violation: Violation) -> bool:
    return violation.code in (Code.TOO_MANY_DIMENSIONS, Code.DIMENSION_RANGE)


def _foreign_finding(group: list[Violation], stream: HeaderStream) -> Finding:
    """Describe the first tensor that needs another runtime, and count the others like it."""
    first = group[0]
    tensor, (value, index) = quoted(first.subject or ""), first.details
    others = sum(each.count for each in group) - 1
    more = f" ({counted(others, 'more tensor')} likewise)" if others else ""
    if first.code == Code.TOO_MANY_DIMENSIONS:
        what = f"Tensor {tensor} has {value} dimensions where llama.cpp has room for {index}"
        wording = Wording("gguf.extra-dims", f"{what}{more}, {EXTRA_DIMS_RUNTIMES}.", 4)
    elif first.code == Code.DIMENSION_RANGE:
        what = f"Tensor {tensor} has a zero as dimension {index + 1}, which can crash llama.cpp"
        wording = Wording("gguf.extra-dims", f"{what}{more}, {EXTRA_DIMS_RUNTIMES}.", 8)
    elif first.code in (Code.TYPE_UNKNOWN, Code.TYPE_RETIRED):
        what = f"Tensor {tensor} has type {value}{more}, which stock llama.cpp refuses"
        wording = Wording("gguf.foreign-type", f"{what}: {type_origin(value)}.", 4)
    else:
        sentence = (
            f"The file stores its {counted(others + 1, 'tensor')} of type 42 at 34 bytes for 128 "
            "values, not at stock llama.cpp's 36, so it needs PrismML's fork of llama.cpp."
        )
        wording = Wording("gguf.foreign-type", sentence)
    return finding(first, wording, stream)


def _wording(
    violation: Violation, stream: HeaderStream, source: Source, split: Split | None
) -> Wording:
    """Choose the rule and the sentence. Some codes need more than their row in the table."""
    code, (first, second) = violation.code, violation.details
    subject = quoted(violation.subject or "")
    if violation.offset == 0:
        return _wrong_start(violation, source)
    if code == Code.TRUNCATED:
        part = "the field" if violation.subject is None else f"the part of {subject}"
        sentence = (
            f"The file is cut short inside its header, after {counted(source.size, 'byte')}: "
            f"{part} at byte {violation.offset:,} needs {counted(first, 'byte')} "
            f"and has {second:,}."
        )
        return Wording("gguf.header-truncated", sentence)
    if code == Code.DATA_EXTENT:
        return _short_data(violation)
    if code == Code.TRAILING_BYTES:
        return _trailing_bytes(violation, stream, split)
    if code in (Code.TYPE_UNKNOWN, Code.TYPE_RETIRED):
        sentence = f"Tensor {subject} has type {first:,}: {type_origin(first)}."
        return Wording("gguf.tensor-type", sentence, 4)
    if code == Code.DIMENSION_RANGE and first == 0:
        sentence = f"Tensor {subject} has a zero as dimension {second + 1}, so it holds nothing."
        return Wording(_SHAPE, sentence, 8, STRICT_ONLY if second == 0 else None)
    if code == Code.SIZE_OVERFLOW and violation.subject is not None:
        sentence = (
            f"Tensor {subject} is too large: its size or end, worked out from {first:,} and "
            f"{second:,}, does not fit in 64 bits."
        )
        return Wording(_SHAPE, sentence)
    return _WORDINGS[code].filled(violation)


def _wrong_start(violation: Violation, source: Source) -> Wording:
    rule = "gguf.magic" if violation.code == Code.MAGIC else "gguf.header-truncated"
    if impostor := identify(source.head, source.size, "GGUF"):
        return Wording(rule, impostor.message, 4, impostor.advice)
    if violation.code == Code.TRUNCATED:
        return Wording(rule, f"The file has only {counted(source.size, 'byte')}.", 4)
    start = source.head[:4].hex(" ")
    return Wording(rule, f"The file starts with the bytes {start}, not with the letters GGUF.", 4)


def _short_data(violation: Violation) -> Wording:
    needed, size = violation.details
    if violation.subject is None:  # every tensor is whole
        sentence = (
            f"The file has {size:,} bytes, not {needed:,}: it lacks the padding after its last "
            "tensor, which some writers leave out."
        )
        return Wording("gguf.tensor-data-extent", sentence, advice=STRICT_ONLY)
    return Wording("gguf.tensor-data-extent", cut_short(needed, size, violation.subject))


def _trailing_bytes(violation: Violation, stream: HeaderStream, split: Split | None) -> Wording:
    rule, (expected, size) = "gguf.trailing-bytes", violation.details
    if size < expected:
        sentence = f"The file ends at byte {size:,}, inside padding that runs to {expected:,}."
        return Wording(rule, sentence, advice=STRICT_ONLY)
    following = stream.seen(expected, 4)
    if split and (split.count or 0) > 1 and following in (b"GGUF", b""):
        cause = f", and it starts as one of {split.count:,} shards, so they look joined with cat"
        advice = "Use the separate shards, or merge them with `llama-gguf-split --merge`."
        return Wording(rule, trailing(expected, size, cause), 4, advice)
    cause = ", and a second GGUF file starts where this one ends" if following == b"GGUF" else ""
    return Wording(rule, trailing(expected, size, cause), 4)
