"""Reading the table of tensors from a PyTorch checkpoint, in its zip or its legacy form.

Only the pickle and the zip's directory are read, so a remote file can be judged before it is
downloaded. Whatever could not be carried over exactly raises `Unconvertible`, with the reason.
"""

from __future__ import annotations

from dataclasses import dataclass
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipInfo

from modelvet_hub.convert.gathering import steps_to_gather
from modelvet_hub.convert.values import Storage, Table, Tensor, Unconvertible, Unfit, read_value
from modelvet_hub.formats.inspection import Source
from modelvet_hub.formats.pickles.streams import Malformed, OutOfSight, Stream, bounded, in_memory
from modelvet_hub.formats.pickles.zip_reader import Archive
from modelvet_hub.model.wording import human_size, quoted, some

# Tied and broadcast tensors are written out in full, so the result can outgrow its source.
MAX_GROWTH = 16
GROWTH_ALLOWANCE_BYTES = 16 << 20
_BASE_STEPS, _BYTES_PER_STEP = 2_000_000, 8  # the work allowed for gathering strided views

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
COUNT_BYTES = 8  # before each storage of the legacy form
# The keys under which training scripts put a state dict.
_WRAPPERS = ("state_dict", "model_state_dict", "model", "module")
_NO_CHECKPOINT = "was not written by torch.save"


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    wrappers: tuple[str, ...]  # the keys under which the state dict was nested, outermost first
    # Where each storage is: a member of the zip, or the offset of its count in the legacy form.
    places: dict[Storage, ZipInfo | int]


def read_checkpoint(source: Source) -> Checkpoint:
    """Read the table of a file that has passed as `pickle.tensors-only`."""
    try:
        is_zip = source.head.startswith(b"PK")
        value, places = _read_zip(source) if is_zip else _read_legacy(source)
    except (Malformed, OutOfSight) as error:
        raise Unconvertible(str(error)) from None
    table, wrappers = _state_dict(value)
    tensors = _tensors_of(table)
    _require_within_limits(tensors, sum(storage.size for storage in places), source.size)
    return Checkpoint(tensors, wrappers, places)


def _read_zip(source: Source) -> tuple[object, dict[Storage, ZipInfo | int]]:
    archive = Archive(source)
    records = {member.filename.partition("/")[2]: member for member in archive.members}
    if "data.pkl" not in records:
        raise Unconvertible(_NO_CHECKPOINT)
    storages: dict[str, Storage] = {}
    value = read_value(Stream(in_memory(archive.read_checked(records["data.pkl"]))), storages)
    if "byteorder" in records and archive.read_checked(records["byteorder"]) != b"little":
        raise Unconvertible("was saved on a big-endian machine")
    places: dict[Storage, ZipInfo | int] = {}
    for key, storage in storages.items():
        member = places[storage] = records[f"data/{key}"]
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or member.flag_bits & 1:
            raise Unconvertible("packs its tensor data in a way that PyTorch cannot read")
    return value, places


def _read_legacy(source: Source) -> tuple[object, dict[Storage, ZipInfo | int]]:
    stream = Stream(bounded(source))
    storages: dict[str, Storage] = {}
    try:
        is_torch = read_value(stream, {}) == _TORCH_MAGIC
    except Malformed:
        is_torch = False
    if not is_torch:
        raise Unconvertible(_NO_CHECKPOINT)
    _version, _system, value, keys = (read_value(stream, storages) for _ in range(4))
    if not (isinstance(keys, list) and all(isinstance(key, str) for key in keys)):
        raise Unconvertible("does not list its tensor data as PyTorch does")
    if sorted(keys) != sorted(storages):
        raise Unconvertible("lists other tensor data than its tensors use")
    places: dict[Storage, ZipInfo | int] = {}
    offset = stream.position
    for key in keys:
        places[storages[key]] = offset
        offset += COUNT_BYTES + storages[key].size
    return value, places


def _state_dict(value: object) -> tuple[Table, tuple[str, ...]]:
    """Find the dict of tensors, which may be all that a dict around it holds."""
    if isinstance(value, Tensor):
        raise Unconvertible("holds a single tensor with no name, and safetensors needs one")
    if not isinstance(value, Table):
        what = value.what if isinstance(value, Unfit) else "no dict of named tensors"
        raise Unconvertible(f"holds {what}")
    wrappers: list[str] = []
    while True:
        if value.has_other_keys:
            raise Unconvertible("has keys that are not text, or are too long for a tensor's name")
        if value.has_attributes:
            raise Unconvertible("gives its dict attributes, which safetensors has no place for")
        key, inner = next(iter(value.items.items()), ("", None))
        is_wrapper = len(value.items) == 1 and key in _WRAPPERS and key not in wrappers
        if not (is_wrapper and isinstance(inner, Table)):
            return value, tuple(wrappers)
        wrappers.append(key)
        value = inner


def _tensors_of(table: Table) -> dict[str, Tensor]:
    tensors = {name: item for name, item in table.items.items() if isinstance(item, Tensor)}
    nested = [name for name, item in table.items.items() if isinstance(item, Table)]
    for name, item in table.items.items():
        if isinstance(item, Unfit):
            raise Unconvertible(f"holds {item.what} ({quoted(name)})")
        # The walker has replaced whatever was not UTF-8.
        if name == "__metadata__" or "\ufffd" in name:
            raise Unconvertible(f"has a name that safetensors cannot hold ({quoted(name)})")
    if others := [n for n, item in table.items.items() if not isinstance(item, Tensor | Table)]:
        raise Unconvertible(f"holds values that are not tensors ({some(others, 3)})")
    if nested:
        raise Unconvertible(
            f"nests its values under {some(nested, 3)}, so it is unclear which are the model's"
        )
    if not tensors:
        raise Unconvertible("holds no tensors")
    return tensors


def _require_within_limits(tensors: dict[str, Tensor], unpacked: int, size: int) -> None:
    most = MAX_GROWTH * size + GROWTH_ALLOWANCE_BYTES
    if max(unpacked, sum(tensor.size for tensor in tensors.values())) > most:
        raise Unconvertible(
            f"would grow from {human_size(size)} to more than the limit of {human_size(most)} "
            "once its repeated or compressed values were written out"
        )
    if sum(map(steps_to_gather, tensors.values())) > _BASE_STEPS + size // _BYTES_PER_STEP:
        raise Unconvertible("has tensors whose elements are too scattered to be gathered in time")
