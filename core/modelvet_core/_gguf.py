"""Verifying a GGUF file: its header in order, then the length of its data."""

from collections import Counter
from collections.abc import Callable, Mapping

from ._codes import Code
from ._duplicates import unique_names
from ._ggml import FILE_TYPES, TENSOR_TYPES
from ._gguf_layout import Layouts
from ._gguf_metadata import MetadataReader
from ._gguf_tensors import read_tensor
from ._report import Entry, Rejected, Summary
from ._scan import Scan
from ._window import Reading, Window

MAGIC = int.from_bytes(b"GGUF", "little")
NEWEST_VERSION = 3
DEFAULT_ALIGNMENT = 32
MAX_ALIGNMENT = 65_536

OnTensor = Callable[[str, tuple[int, ...]], object]


def read_gguf(scan: Scan, keep: Mapping[str, int], on_tensor: OnTensor | None) -> Reading[None]:
    window, profile = scan.window, scan.profile
    yield from _read_magic_and_version(window)
    tensor_count = yield from _read_count(window, profile.max_tensors, Code.TOO_MANY_TENSORS)
    key_count = yield from _read_count(window, profile.max_keys, Code.TOO_MANY_KEYS)

    metadata = yield from MetadataReader(scan, keep).read(key_count)
    layouts = Layouts(scan, _alignment(_find(metadata, "general.alignment")))

    elements_by_type: Counter[int] = Counter()
    for _ in range(tensor_count):
        tensor = yield from read_tensor(scan)
        layouts.place(tensor)
        if on_tensor:
            on_tensor(tensor.name, tensor.shape)
        elements_by_type[tensor.type_id] += tensor.elements
    scan.subject = None
    names = unique_names(scan.store.tensors, Code.NAME_REPEATED)

    architecture = _find(metadata, "general.architecture")
    scan.summary = Summary(
        header_bytes=window.position,
        tensor_names=names,
        parameters=elements_by_type.total(),
        quantisation=_quantisation(_find(metadata, "general.file_type"), elements_by_type),
        architecture=architecture.text if architecture else None,
        metadata=metadata,
        tensor_types=tuple(it.name for n, it in TENSOR_TYPES.items() if n in elements_by_type),
    )
    layouts.check_file_length(names)


def _read_magic_and_version(window: Window) -> Reading[None]:
    magic = yield from window.unsigned(4)
    if magic != MAGIC:
        raise Rejected(Code.MAGIC, 0, magic, MAGIC)
    version = yield from window.unsigned(4)
    if version == 1:
        raise Rejected(Code.VERSION_OBSOLETE, 4, version)
    if version and not version & 0xFFFF:
        raise Rejected(Code.BIG_ENDIAN, 4, version)
    if not 0 < version <= NEWEST_VERSION:
        raise Rejected(Code.VERSION_UNKNOWN, 4, version, NEWEST_VERSION)


def _read_count(window: Window, cap: int, code: Code) -> Reading[int]:
    offset = window.position
    count = yield from window.unsigned(8)
    if count > cap:
        raise Rejected(code, offset, count, cap)
    return count


def _find(metadata: tuple[Entry, ...], key: str) -> Entry | None:
    return next((entry for entry in metadata if entry.key == key), None)


def _alignment(entry: Entry | None) -> int:
    if entry is None:
        return DEFAULT_ALIGNMENT
    value = entry.integer or 0
    if value.bit_count() != 1 or value > MAX_ALIGNMENT:
        raise Rejected(Code.ALIGNMENT_VALUE, entry.offset + 4, value, MAX_ALIGNMENT, entry.key)
    return value


def _quantisation(file_type: Entry | None, elements_by_type: Counter[int]) -> str | None:
    if not elements_by_type:
        return None
    if file_type and (declared := file_type.integer) is not None and declared in FILE_TYPES:
        return FILE_TYPES[declared]
    [(commonest, _)] = elements_by_type.most_common(1)
    return TENSOR_TYPES[commonest].name if commonest in TENSOR_TYPES else f"type {commonest}"
