"""Following a pickle's stack to learn what it would import and call. Nothing is run."""

from pickletools import OpcodeInfo, markobject

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.pickles.allowed import (
    CALLABLES,
    NDARRAY,
    STORAGES,
    Import,
    StandIn,
    may_build,
    result_of,
)
from modelvet_hub.formats.pickles.opcodes import read_opcodes
from modelvet_hub.formats.pickles.streams import CannotFollow, Malformed, Stream
from modelvet_hub.formats.pickles.trace import Trace

MAX_OPCODES = 2_000_000
MAX_KEPT_TOTAL = 32 << 20  # bytes of names and numbers, which stay on the stack and in the memo
MAX_IMPORTS = 1000  # that are recorded; far fewer are allowed

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_TORCH_PICKLES = 5  # magic, version, system, the object, the storage keys
_STEPS_PER_OPCODE, _BATCH = 2, 256
_TEXTS = frozenset({"SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "UNICODE"}) | frozenset(
    {"SHORT_BINSTRING", "BINSTRING", "STRING"}
)
# Opcodes that push an object whose content does not matter, and what stands in for it.
_DATA: dict[str, object] = {
    **dict.fromkeys(("EMPTY_DICT", "DICT"), StandIn.DICT),
    **dict.fromkeys(("EMPTY_LIST", "LIST"), StandIn.LIST),
    **dict.fromkeys(("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"), StandIn.BYTES),
    **dict.fromkeys(("FLOAT", "BINFLOAT"), float("nan")),  # equal to no number that is checked
    "EMPTY_SET": StandIn.SET,
    "FROZENSET": StandIn.OTHER,
    "NONE": None,
    "NEWTRUE": True,
    "NEWFALSE": False,
}
# Opcodes that add to an object, and the only objects they may add to.
_TARGETS = {
    "SETITEM": (StandIn.DICT, StandIn.ORDERED_DICT),
    "SETITEMS": (StandIn.DICT, StandIn.ORDERED_DICT),
    "APPEND": (StandIn.LIST,),
    "APPENDS": (StandIn.LIST,),
    "ADDITEMS": (StandIn.SET,),
}


def trace_pickles(stream: Stream, trace: Trace) -> bool:
    """Add a run of pickles to the trace. Return False if a loader would fail before the end."""
    try:
        if _walk_pickle(stream, trace) == _TORCH_MAGIC:
            for _ in range(_TORCH_PICKLES - 1):
                _walk_pickle(stream, trace)
            # Each storage follows as an 8-byte count and its data.
            end = stream.position + sum(8 + length for length in trace.storages.values())
            if stream.source.size != end:
                trace.note("has tensor data of another size than it declares")
            return True
        while stream.peek(1):
            trace.note("has more data after its end")
            _walk_pickle(stream, trace)
    except Malformed as error:
        trace.note(str(error))
        return False
    except CannotFollow as error:
        trace.note(str(error))
        trace.gave_up = True
    return True


def _walk_pickle(stream: Stream, trace: Trace) -> object:
    """Add one pickle to the trace. Return its result if that is a string or a number."""
    machine = Machine(trace)
    for opcode, argument in read_opcodes(stream):
        trace.opcodes += 1
        trace.kept_bytes += len(argument) if argument else 0
        if trace.opcodes % _BATCH == 0:
            spend(_STEPS_PER_OPCODE * _BATCH)
        if trace.opcodes > MAX_OPCODES or trace.kept_bytes > MAX_KEPT_TOTAL:
            raise CannotFollow("is too large to read to the end")
        machine.step(opcode, argument)
    trace.finished += 1
    return machine.result


class Machine:
    """An unpickler's stack and memo, with stand-ins for the objects.

    It is as lenient as the most lenient unpickler, so that it never stops where one goes on.
    """

    def __init__(self, trace: Trace) -> None:
        self.result: object = None
        self._trace = trace
        self._stack: list[object] = []
        self._marks: list[int] = []
        # Keyed by text, whose hash is salted. A file could choose numbers that all collide.
        self._memo: dict[str, object] = {}

    def step(self, opcode: OpcodeInfo, argument: bytes | None) -> None:
        try:
            self._step(opcode, argument)
        except (IndexError, KeyError):
            raise Malformed(f"uses a missing value at the instruction {opcode.name}") from None

    def _step(self, opcode: OpcodeInfo, argument: bytes | None) -> None:
        name, stack = opcode.name, self._stack
        if name in ("BINPUT", "LONG_BINPUT", "PUT"):
            self._memo[_slot(name, argument)] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(self._memo[_slot(name, argument)])
        elif name == "MEMOIZE":
            self._memo[hex(len(self._memo))] = stack[-1]
        elif name == "MARK":
            self._marks.append(len(stack))
        elif name in _TEXTS:
            stack.append(_text(name, argument))
        elif name in ("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "INT", "LONG"):
            stack.append(_number(name, argument))
        elif name == "DUP":
            stack.append(stack[-1])
        elif name == "POP" and self._marks and self._marks[-1] == len(stack):
            self._marks.pop()
        else:
            result = self.apply(name, argument, self._operands(opcode))
            if opcode.stack_after:
                stack.append(result)

    def _operands(self, opcode: OpcodeInfo) -> list[object]:
        wanted = opcode.stack_before
        if markobject in wanted:
            start = self._marks.pop() - wanted.index(markobject)
        else:
            start = len(self._stack) - len(wanted)
        if start < (self._marks[-1] if self._marks else 0):
            raise IndexError
        operands = self._stack[start:]
        del self._stack[start:]
        return operands

    def apply(self, name: str, argument: bytes | None, operands: list[object]) -> object:
        trace = self._trace
        if "TUPLE" in name:
            return tuple(operands)
        # BUILD turns a dict's values into attributes, which a loader may take for methods.
        if name in ("DICT", "SETITEM", "SETITEMS") and any(map(_is_function, operands)):
            trace.note("stores a function where data belongs")
        if name in _DATA:
            return _DATA[name]
        if name in _TARGETS or name == "BUILD":
            target = operands[0]
            if not (may_build(*operands) if name == "BUILD" else target in _TARGETS[name]):
                trace.note(f"applies {name} in a way that plain data does not need")
            return target
        match name:
            case "GLOBAL":
                return self._import(*_names(argument))
            case "STACK_GLOBAL":
                return self._import(*operands)
            case "REDUCE":
                return self._call(*operands)
            case "BINPERSID":
                self._storage(operands[0])
            case "STOP":
                self.result = operands[0]
            case "POP" | "POP_MARK" | "PROTO" | "FRAME":
                pass
            case _:
                if name == "INST":
                    self._import(*_names(argument))
                if name in ("INST", "OBJ", "NEWOBJ", "NEWOBJ_EX"):
                    trace.calls = True
                trace.note(f"uses the instruction {name}, which tensors do not need")
        return StandIn.OTHER

    def _import(self, module: object, name: object) -> object:
        if not (isinstance(module, str) and isinstance(name, str)):
            self._trace.note("works out what to import only while it loads")
            return StandIn.OTHER
        imported = Import(module, name)
        if len(self._trace.imports) < MAX_IMPORTS:
            self._trace.imports[imported] = None
        return imported

    def _call(self, function: object, arguments: object) -> StandIn:
        # A list of words that start with 'c' reads as imports, but never supplies arguments.
        self._trace.calls |= type(arguments) is tuple or arguments is StandIn.LIST
        if not (isinstance(function, Import) and function in CALLABLES):
            self._trace.note("calls something that does not rebuild a tensor or plain data")
        elif type(arguments) is tuple and (result := result_of(function, arguments)):
            return result
        elif function.name == "dtype":
            self._trace.note("holds NumPy data whose type is not plainly a number")
        else:
            self._trace.note(f"calls {function} with irregular arguments")
        return StandIn.OTHER

    def _storage(self, reference: object) -> None:
        match reference:
            case ("storage", Import() as kind, str(key), str(), int(count)) | (
                "storage",
                Import() as kind,
                str(key),
                str(),
                int(count),
                None,
            ) if kind in STORAGES and count >= 0:
                length = count * STORAGES[kind]
                if self._trace.storages.setdefault(key, length) != length:
                    self._trace.note("gives two sizes for the same tensor data")
            case _:
                self._trace.note("refers to tensor data in a way that PyTorch does not write")


def _is_function(value: object) -> bool:
    return isinstance(value, Import) and (value in CALLABLES or value == NDARRAY)


def _names(argument: bytes | None) -> tuple[object, object]:
    if argument is None:
        return StandIn.OTHER, StandIn.OTHER
    module, _, name = argument.decode(errors="replace").partition("\n")
    return module, name


def _text(name: str, argument: bytes | None) -> object:
    if argument is None:
        return StandIn.TEXT
    if name == "UNICODE":
        return argument.decode("raw-unicode-escape", "replace")
    if name == "STRING":
        return StandIn.TEXT if b"\\" in argument else argument[1:-1].decode(errors="replace")
    return argument.decode(errors="replace")


def _slot(name: str, argument: bytes | None) -> str:
    if argument is None:
        raise CannotFollow("pads a reference until it cannot be followed")
    slot = _number(name, argument)
    if not isinstance(slot, int):
        raise KeyError
    return hex(slot)


def _number(name: str, argument: bytes | None) -> object:
    if name in ("INT", "LONG", "PUT", "GET"):
        try:
            return int((argument or b"").removesuffix(b"L"))
        except ValueError:
            return StandIn.OTHER
    if argument is None:
        return StandIn.OTHER
    return int.from_bytes(argument, "little", signed=name in ("BININT", "LONG1", "LONG4"))
