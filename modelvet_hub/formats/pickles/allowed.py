"""The imports that only build data, and the exact ways in which each may be used.

An allowed name is not enough. `numpy.dtype` can describe pointers, and `_codecs.encode` can import
a module, so a call passes only with the arguments that Python, PyTorch or NumPy would write.
"""

from enum import Enum, auto
from typing import NamedTuple


class Import(NamedTuple):
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class StandIn(Enum):
    """Takes the place, on the walker's stack, of an object whose content does not matter."""

    DICT = auto()
    ORDERED_DICT = auto()
    LIST = auto()
    SET = auto()
    TEXT = auto()  # a string that is too long to be a name
    BYTES = auto()
    DTYPE = auto()  # a numeric NumPy type
    ARRAY = auto()
    OTHER = auto()


def _names(modules: str, *names: str) -> list[Import]:
    return [Import(module, name) for module in modules.split() for name in names]


# Each function is known by its last name. NumPy 2 renamed `core`, and Python 3 `__builtin__`.
CALLABLES = frozenset(
    _names("collections", "OrderedDict", "Counter")
    + _names("builtins __builtin__", "set", "frozenset", "bytes", "bytearray", "complex")
    + _names("_codecs", "encode")
    + _names("torch", "Size", "device")
    + _names("torch._utils", "_rebuild_parameter", "_rebuild_qtensor")
    + _names("torch._utils", "_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
    + _names("numpy", "dtype")
    + _names("numpy.core.multiarray numpy._core.multiarray", "_reconstruct", "scalar")
    + _names("numpy.core.numeric numpy._core.numeric", "_frombuffer")
)

# The rest are only named, never called.
NDARRAY = Import("numpy", "ndarray")
# Each kind of storage, with the bytes that one element takes.
STORAGES = {
    Import("torch", f"{kind}Storage"): width
    for width, kinds in {
        1: ("Bool", "Byte", "Char", "QInt8", "QUInt8", "QUInt4x2", "QUInt2x4"),
        2: ("BFloat16", "Half", "Short"),
        4: ("Float", "Int", "QInt32"),
        8: ("ComplexFloat", "Double", "Long"),
        16: ("ComplexDouble",),
    }.items()
    for kind in kinds
} | {Import("torch.storage", "UntypedStorage"): 1}
_TORCH_CONSTANTS = _names(
    "torch",
    *("bool", "bfloat16", "float16", "float32", "float64", "complex32", "complex64", "complex128"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float4_e2m1fn_x2", "qint8", "qint32", "quint8", "quint4x2", "quint2x4"),
    *(f"per_{unit}_{kind}" for unit in ("tensor", "channel") for kind in ("affine", "symmetric")),
    "per_channel_affine_float_qparams",
)
ALLOWED = frozenset({*CALLABLES, NDARRAY, *STORAGES, *_TORCH_CONSTANTS})

_NUMERIC_TYPES = frozenset(
    {"b1", "f2", "f4", "f8", "f12", "f16", "c8", "c16", "c24", "c32"}
    | {f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
)
_MAX_DIMENSIONS = 64  # NumPy's own limit


def result_of(function: Import, arguments: tuple[object, ...]) -> StandIn | None:
    """Return what a call to one of `CALLABLES` makes, or None if the arguments are irregular."""
    match function.name, arguments:
        case "OrderedDict", _:
            return StandIn.ORDERED_DICT
        case name, _ if name == "Size" or name.startswith("_rebuild_"):
            return StandIn.OTHER
        case ("set" | "frozenset", (StandIn.LIST,)) | ("Counter", (StandIn.DICT,)):
            return StandIn.OTHER
        case ("complex", (float(), float())) | ("device", (str(),) | (str(), int())):
            return StandIn.OTHER
        case ("bytes" | "bytearray", ()) | ("bytearray", (StandIn.BYTES,)):
            return StandIn.BYTES
        case "encode" | "bytearray", (str() | StandIn.TEXT, "latin1" | "latin-1"):
            return StandIn.BYTES
        case "dtype", (str(code), 0, 1) if code in _NUMERIC_TYPES:
            return StandIn.DTYPE
        case "scalar", (StandIn.DTYPE, data) if _is_raw(data):
            return StandIn.OTHER
        case "_reconstruct", (Import() as kind, (0,), StandIn.BYTES | "b") if kind == NDARRAY:
            return StandIn.ARRAY
        case "_frombuffer", (StandIn.BYTES, StandIn.DTYPE, shape, "C" | "F") if _is_shape(shape):
            return StandIn.OTHER
        case "_frombuffer", (StandIn.BYTES, StandIn.DTYPE, shape, "K", axes):
            return StandIn.OTHER if _is_shape(shape) and _is_shape(axes) else None
    return None


def may_build(target: object, state: object) -> bool:
    """Whether the BUILD opcode may give `target` this state."""
    match target, state:
        case StandIn.ORDERED_DICT, StandIn.DICT:
            return True
        # No fields, no size of its own, and no flags: one flag would make the items pointers.
        case StandIn.DTYPE, (3, "<" | ">" | "|", None, None, None, -1, -1, 0):
            return True
        case StandIn.ARRAY, (1, shape, StandIn.DTYPE, int(), data):
            return _is_shape(shape) and _is_raw(data)
    return False


def _is_raw(data: object) -> bool:
    """Whether this can be an array's raw data, which Python 2 wrote as a string."""
    return data is StandIn.BYTES or data is StandIn.TEXT or isinstance(data, str)


def _is_shape(shape: object) -> bool:
    return (
        isinstance(shape, tuple)
        and len(shape) <= _MAX_DIMENSIONS
        and all(isinstance(extent, int) for extent in shape)
    )
