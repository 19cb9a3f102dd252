"""Reading the table of tensors from a PyTorch checkpoint, in its zip or its legacy form.

Only the pickle and the zip's directory are read, so a remote file can be judged before it is
downloaded. Whatever could not be carried over exactly raises `Unconvertible`, with the reason.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from zipfile import ZIP_DEFLATED, ZIP_STORED

from modelvet_hub.convert.gathering import steps_to_gather
from modelvet_hub.convert.values import Storage, Table, Tensor, Unconvertible, Unfit, read_value
from modelvet_hub.formats.containers.zip_reader import Zip
from modelvet_hub.formats.inspection import Source
from modelvet_hub.formats.pickles.streams import Malformed, Stream
from modelvet_hub.formats.sources import InMemory, Unreadable
from modelvet_hub.model.wording import human_size, quoted, some

# Tied and broadcast tensors are written out in full, so the result can outgrow its source.
MAX_GROWTH = 16
GROWTH_ALLOWANCE_BYTES = 16 << 20
_BASE_STEPS, _BYTES_PER_STEP = 2_000_000, 8  # the work allowed for gathering strided views

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_COUNT_BYTES = 8
_METHODS, _ENCRYPTED = (ZIP_STORED, ZIP_DEFLATED), 0x41
# The keys under which training scripts put a state dict.
_WRAPPERS = ("state_dict", "model_state_dict", "model", "module")
_NO_CHECKPOINT = "was not written by torch.save"


# Finds a storage's bytes: their offset in the file, or else a source that unpacks them.
Locate = Callable[[Storage], int | Source]


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    wrappers: tuple[str, ...]  # the keys under which the state dict was nested, outermost first
    locate: Locate  # reads from the file, so it is for a file on disk


def read_checkpoint(source: Source) -> Checkpoint:
    """Read the table of a file that has passed as `pickle.tensors-only`."""
    storages: dict[str, Storage] = {}
    read = _read_zip if source.head.startswith(b"PK") else _read_legacy
    with unreadable_as_unconvertible():
        value, locate = read(source, storages)
    table, wrappers = _state_dict(value)
    tensors = _tensors_of(table)
    _require_within_limits(tensors, sum(each.size for each in storages.values()), source.size)
    return Checkpoint(tensors, wrappers, locate)


@contextmanager
def unreadable_as_unconvertible() -> Iterator[None]:
    try:
        yield
    except (Malformed, Unreadable) as error:
        raise Unconvertible(str(error)) from None


def _read_zip(source: Source, storages: dict[str, Storage]) -> tuple[object, Locate]:
    archive = Zip(source)
    records = {member.filename.partition("/")[2]: member for member in archive.members}
    if "data.pkl" not in records:
        raise Unconvertible(_NO_CHECKPOINT)
    value = read_value(Stream(InMemory(archive.read_checked(records["data.pkl"]))), storages)
    if "byteorder" in records and archive.read_checked(records["byteorder"]) != b"little":
        raise Unconvertible("was saved on a big-endian machine")
    members = {key: records[f"data/{key}"] for key in storages}
    if any(m.compress_type not in _METHODS or m.flag_bits & _ENCRYPTED for m in members.values()):
        raise Unconvertible("packs its tensor data in a way that PyTorch cannot read")

    def locate(storage: Storage) -> int | Source:
        member = members[storage.key]
        is_stored = member.compress_type == ZIP_STORED
        return archive.data_offset(member) if is_stored else archive.content(member)

    return value, locate


def _read_legacy(source: Source, storages: dict[str, Storage]) -> tuple[object, Locate]:
    """Read the five pickles. Each storage follows them as a count of elements and its data."""
    stream = Stream(source)
    try:
        is_torch = read_value(stream, {}) == _TORCH_MAGIC
    except Malformed:
        is_torch = False
    if not is_torch:
        raise Unconvertible(_NO_CHECKPOINT)
    _version, _system, value, listed = (read_value(stream, storages) for _ in range(4))
    keys = [key for key in listed if isinstance(key, str)] if isinstance(listed, list) else []
    if keys != listed or sorted(keys) != sorted(storages):
        raise Unconvertible("lists other tensor data than its tensors use")
    sizes = (_COUNT_BYTES + storages[key].size for key in keys)
    offsets = dict(zip(keys, accumulate(sizes, initial=stream.position), strict=False))

    def locate(storage: Storage) -> int:
        offset = offsets[storage.key]
        if int.from_bytes(source.read(offset, _COUNT_BYTES), "little") != storage.count:
            raise Unconvertible("has tensor data of another size than it declares")
        return offset + _COUNT_BYTES

    return value, locate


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
