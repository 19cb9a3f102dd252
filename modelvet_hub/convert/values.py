"""Following a checkpoint's pickle to the values that it describes. Nothing is imported or called.

The pickle has already passed as `pickle.tensors-only`. That check keeps no values, and this one
does: dicts with their keys, and for each tensor where its elements lie.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeGuard

from modelvet_hub.formats.pickles.allowed import STORAGES, Import, StandIn
from modelvet_hub.formats.pickles.opcodes import read_opcodes
from modelvet_hub.formats.pickles.streams import Stream
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.pickles.walker import MAX_OPCODES, Machine

MAX_DIMENSIONS = 64  # PyTorch's own limit
_MAX_NUMBER = (1 << 63) - 1

# PyTorch's dense types: the name in safetensors, the bytes of an element, and the storage class.
_TYPES = {
    "float64": ("F64", 8, "Double"),
    "float32": ("F32", 4, "Float"),
    "float16": ("F16", 2, "Half"),
    "bfloat16": ("BF16", 2, "BFloat16"),
    "complex64": ("C64", 8, "ComplexFloat"),
    "int64": ("I64", 8, "Long"),
    "int32": ("I32", 4, "Int"),
    "int16": ("I16", 2, "Short"),
    "int8": ("I8", 1, "Char"),
    "uint64": ("U64", 8, None),
    "uint32": ("U32", 4, None),
    "uint16": ("U16", 2, None),
    "uint8": ("U8", 1, "Byte"),
    "bool": ("BOOL", 1, "Bool"),
    "float8_e4m3fn": ("F8_E4M3", 1, None),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", 1, None),
    "float8_e5m2": ("F8_E5M2", 1, None),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", 1, None),
    "float8_e8m0fnu": ("F8_E8M0", 1, None),
    "float4_e2m1fn_x2": ("F4", 1, None),
}
_STORAGE_TYPES = {f"{kind}Storage": name for name, (_, _, kind) in _TYPES.items() if kind} | {
    "UntypedStorage": "uint8",
    "ComplexDoubleStorage": "complex128",
}


class Unconvertible(Exception):
    """The file cannot be carried over exactly. The text goes on from "it"."""


@dataclass(frozen=True, slots=True)
class Storage:
    key: str
    kind: str  # the name of its class
    count: int  # of elements, as the class counts them
    size: int  # in bytes


@dataclass(frozen=True, slots=True)
class Tensor:
    """A view of a storage. The offset and the strides count elements of `width` bytes."""

    storage: Storage
    dtype: str  # as safetensors names it
    width: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        """The bytes that it takes once every element is written out."""
        return math.prod(self.shape) * self.width


@dataclass(frozen=True, slots=True)
class Unfit:
    """A tensor that safetensors cannot hold. `what` describes it, as in "a quantised tensor"."""

    what: str


_IRREGULAR = Unfit("a tensor in a form that PyTorch does not write")


@dataclass(eq=False, slots=True)
class Table:
    """A dict. Only keys that are text are kept, since a file could pick numbers that collide."""

    items: dict[str, object] = field(default_factory=dict)
    has_other_keys: bool = False
    has_attributes: bool = False

    def update(self, pairs: Iterable[tuple[object, object]]) -> None:
        for key, value in pairs:
            if isinstance(key, str):
                self.items[key] = value
            else:
                self.has_other_keys = True


def read_value(stream: Stream, storages: dict[str, Storage]) -> object:
    """Return what the next pickle describes, and add the storages that it refers to."""
    builder = _Builder(storages)
    for opcode, argument in read_opcodes(stream):
        builder.step(opcode, argument)
    return builder.result


class _Builder(Machine):
    """The walker's stack machine, with real dicts, lists and tensors in place of stand-ins."""

    def __init__(self, storages: dict[str, Storage]) -> None:
        super().__init__(Trace())
        self._storages = storages
        self._pairs_copied = 0

    def apply(self, name: str, argument: bytes | None, operands: list[object]) -> object:
        match name, operands:
            case ("EMPTY_DICT" | "DICT", items):
                return _with_items(Table(), items)
            case ("SETITEM" | "SETITEMS", [Table() as table, *items]):
                return _with_items(table, items)
            case ("EMPTY_LIST" | "LIST", items):
                return items
            case ("APPEND" | "APPENDS", [list() as target, *items]):
                target.extend(items)
                return target
            case ("BUILD", [Table() as table, Table(items=state) as given]):
                # Every state dict has `_metadata`, the versions of its modules. It is no value.
                table.has_attributes |= given.has_other_keys or len(state) > ("_metadata" in state)
                return table
            case ("REDUCE", [Import(name="OrderedDict"), tuple(arguments)]):
                return self._ordered_dict(arguments)
            case ("REDUCE", [Import(name=function), tuple(arguments)]):
                return _rebuilt(function, arguments) if "_rebuild_" in function else StandIn.OTHER
            case ("BINPERSID", [("storage", Import(name=kind), str(key), _, int(count), *_)]):
                return self._storage_of(key, kind, count)
        return super().apply(name, argument, operands)

    def _ordered_dict(self, arguments: tuple[object, ...]) -> Table:
        table = Table()
        match arguments:
            case ():
                return table
            case (list(pairs),):  # as Python 2 wrote it
                self._pairs_copied += len(pairs)  # one list could be used any number of times
                if self._pairs_copied <= MAX_OPCODES and all(map(_is_pair, pairs)):
                    table.update(pairs)
                    return table
        raise Unconvertible("builds a dict in a way that PyTorch does not write")

    def _storage_of(self, key: str, kind: str, count: int) -> Storage:
        storage = Storage(key, kind, count, count * STORAGES.get(Import("torch", kind), 1))
        if self._storages.setdefault(key, storage) != storage and count:
            raise Unconvertible("gives two types for the same tensor data")
        return storage


def _with_items(table: Table, items: list[object]) -> Table:
    if len(items) % 2:
        raise Unconvertible("has a dict key without a value")
    table.update(zip(items[::2], items[1::2], strict=True))
    return table


def _is_pair(pair: object) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2


def _rebuilt(function: str, arguments: tuple[object, ...]) -> Tensor | Unfit:
    """Describe what one of the `_rebuild_` functions of `torch._utils` would return."""
    match function, arguments:
        case "_rebuild_parameter", (Tensor() | Unfit() as tensor, _, _):
            return tensor
        case "_rebuild_qtensor", _:
            return Unfit("a quantised tensor")
        case "_rebuild_tensor", (Storage() as storage, offset, shape, strides):
            return _view(storage, _STORAGE_TYPES.get(storage.kind), offset, shape, strides)
        case "_rebuild_tensor_v2", (Storage() as storage, offset, shape, strides, _, _, *flags):
            dtype = _STORAGE_TYPES.get(storage.kind)
        case "_rebuild_tensor_v3", (
            Storage() as storage,
            offset,
            shape,
            strides,
            _,
            _,
            Import(name=dtype),
            *flags,
        ):
            pass
        case _:
            return _IRREGULAR
    if any(flag is not None and not (isinstance(flag, Table) and not flag.items) for flag in flags):
        return Unfit("a tensor that is marked as negated or conjugated")
    return _view(storage, dtype, offset, shape, strides)


def _view(
    storage: Storage, dtype: str | None, offset: object, shape: object, strides: object
) -> Tensor | Unfit:
    if dtype not in _TYPES:
        return Unfit(f"a tensor of type {dtype or storage.kind}, which safetensors lacks")
    name, width, _ = _TYPES[dtype]
    if not (_is_count(offset) and _are_counts(shape) and _are_counts(strides)):
        return _IRREGULAR
    if len(shape) != len(strides) or (name == "F4" and not shape):
        return _IRREGULAR
    last = offset + sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))
    if all(shape) and (last + 1) * width > storage.size:
        return Unfit("a tensor that reaches past the end of its data")
    return Tensor(storage, name, width, offset, tuple(map(int, shape)), strides)


def _is_count(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and 0 <= value <= _MAX_NUMBER


def _are_counts(values: object) -> TypeGuard[tuple[int, ...]]:
    return type(values) is tuple and len(values) <= MAX_DIMENSIONS and all(map(_is_count, values))
