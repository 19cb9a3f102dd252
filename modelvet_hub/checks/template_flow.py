"""Following a template's constants through its variables, loops and macros.

Order and scope are ignored: a variable may hold whatever is assigned to that name anywhere.
"""

from collections.abc import Iterator, Sequence

from jinja2 import nodes

from modelvet_hub.checks import template_values as tv
from modelvet_hub.checks.template_syntax import UnreadableTemplate
from modelvet_hub.checks.template_values import DISGUISED, UNKNOWN, Values

ROUNDS = 3  # lets a value reach a use that is written before its assignment
MAX_WORK = 500_000

# Python objects that Jinja hands to every template.
JINJA_OBJECTS = frozenset({"self", "lipsum", "cycler", "joiner"})

_NUMERIC = frozenset(
    {"length", "count", "int", "float", "abs", "round", "wordcount", "index", "find", "rfind"}
)
_SAME_ITEMS = frozenset({"list", "sort", "safe", "keys", "values", "items", "dictsort", "copy"})
_LAZY = frozenset({"select", "reject", "selectattr", "rejectattr", "unique"})
_ONE_ITEM = frozenset({"first", "last", "random", "min", "max", "pop"})
_FROM_CODE_POINTS = frozenset({"to_bytes", "decode", "translate", "fromhex"})
_MUTATORS = frozenset({"append", "extend", "insert", "update", "setdefault"})
_ANY_MACRO = "?"  # the callee of a call through `caller` or an alias

Call = nodes.Call | nodes.Filter


class Flow:
    def __init__(self, tree: Sequence[nodes.Node]) -> None:
        self._held: dict[str, Values] = {}  # "name", ".field" or "macro#position"
        self._work = 0
        self._macros = {node.name for node in tree if isinstance(node, nodes.Macro)}
        for _ in range(ROUNDS):
            for node in tree:
                for name, values in self._assignments(node):
                    self._held[name] = self._spend(tv.union([self._get(name), values]))

    def values(self, node: nodes.Node | None) -> Values:
        return self._spend(self._derive(node) or UNKNOWN)

    def arguments(self, call: Call) -> list[Values]:
        keywords: list[nodes.Keyword | nodes.Pair] = [*call.kwargs]
        if isinstance(call, nodes.Filter) and call.name == "replace":
            keywords.sort(key=lambda keyword: str(keyword.key), reverse=True)  # old, new, count
        given = [*call.args, *(keyword.value for keyword in keywords)]
        return [*map(self.values, given), *self.spread_arguments(call)]

    def spread_arguments(self, call: Call) -> list[Values]:
        spread = (node for node in (call.dyn_args, call.dyn_kwargs) if node is not None)
        return [tv.items_of(self.values(node)) for node in spread]

    def _get(self, name: str) -> Values:
        return self._held.get(name, frozenset())

    def _spend(self, values: Values) -> Values:
        self._work += 4 + sum(1 + len(text) // 16 for text in tv.strings(values))
        self._work += sum(len(value) for value in values if isinstance(value, tuple))
        if self._work > MAX_WORK:
            raise UnreadableTemplate("it is too complex to follow")
        return values

    def _assignments(self, node: nodes.Node) -> Iterator[tuple[str, Values]]:
        match node:
            case nodes.Assign():
                yield from _unpack(node.target, self.values(node.node))
            case nodes.AssignBlock():
                yield from _unpack(node.target, self._filtered(node.filter, node.body))
            case nodes.With():
                for target, value in zip(node.targets, node.values, strict=True):
                    yield from _unpack(target, self.values(value))
            case nodes.For():
                yield from _unpack(node.target, tv.items_of(self.values(node.iter)))
            case nodes.Macro():
                yield from self._parameters(node, node.name)
                yield node.name, self._text(node.body)
            case nodes.CallBlock():
                yield from self._parameters(node, _ANY_MACRO)
                yield "caller", self._text(node.body)
            case nodes.Call():
                yield from self._passed(node)

    def _parameters(
        self, macro: nodes.Macro | nodes.CallBlock, name: str
    ) -> Iterator[tuple[str, Values]]:
        for position, parameter in enumerate(macro.args):
            for callee in (name, _ANY_MACRO):
                for slot in (position, "*"):
                    yield parameter.name, self._get(f"{callee}#{slot}")
        for parameter, default in zip(reversed(macro.args), reversed(macro.defaults), strict=False):
            yield parameter.name, self.values(default)

    def _passed(self, call: nodes.Call) -> Iterator[tuple[str, Values]]:
        match call.node:
            case nodes.Getattr(node=owner, attr=method) if method in _MUTATORS:
                yield from _unpack(owner, tv.sequence(self.arguments(call)))
            case nodes.Name(name="namespace"):
                for keyword in call.kwargs:
                    yield f".{keyword.key}", self.values(keyword.value)
            case nodes.Name(name=name) if name in self._macros or name in self._held:
                callee = name if name in self._macros else _ANY_MACRO
                for position, argument in enumerate(call.args):
                    yield f"{callee}#{position}", self.values(argument)
                for keyword in call.kwargs:
                    yield keyword.key, self.values(keyword.value)
                yield f"{callee}#*", tv.union(self.spread_arguments(call))
                for catch_all in ("varargs", "kwargs"):
                    yield catch_all, tv.blur(v for values in self.arguments(call) for v in values)

    def _filtered(self, chain: nodes.Node | None, body: Sequence[nodes.Node]) -> Values:
        if not isinstance(chain, nodes.Filter):
            return self._text(body)
        subject = self._filtered(chain.node, body)
        return self._spend(_apply(chain.name, subject, self.arguments(chain)))

    def _text(self, body: Sequence[nodes.Node]) -> Values:
        """What a block might print."""
        parts: list[Values] = []
        for statement in body:
            if isinstance(statement, nodes.Output):
                parts += map(self.values, statement.nodes)
                continue
            if isinstance(statement, nodes.FilterBlock):
                parts.append(self._filtered(statement.filter, statement.body))
                continue
            printed: list[Values] = []
            for inner in statement.find_all(nodes.Node):
                self._spend(frozenset())
                if isinstance(inner, nodes.Output):
                    printed += map(self.values, inner.nodes)
            if printed:
                parts.append(tv.blur(value for values in printed for value in values))
        return tv.concatenate(parts)

    def _derive(self, node: nodes.Node | None) -> Values:
        match node:
            case nodes.Const(value=str(text)) | nodes.TemplateData(data=text):
                return frozenset({text})
            case nodes.Const(value=int(number)) if number < 1 << 31:
                return frozenset({number})
            case nodes.Neg(node=nodes.Const(value=int(number))) if number < 1 << 31:
                return frozenset({-number})
            case nodes.Name(name=name):
                return DISGUISED if name in JINJA_OBJECTS else self._get(name)
            case nodes.List(items=items) | nodes.Tuple(items=items):
                return tv.sequence([self.values(item) for item in items])
            case nodes.Dict(items=pairs):
                parts = [*(pair.key for pair in pairs), *(pair.value for pair in pairs)]
                return tv.sequence([self.values(part) for part in parts])
            case nodes.Concat():
                return tv.concatenate(map(self.values, node.nodes))
            case nodes.Add():
                return tv.add(self.values(node.left), self.values(node.right))
            case nodes.Mul():
                sides = self.values(node.left) | self.values(node.right)
                return tv.union([frozenset(v for v in sides if not isinstance(v, int)), UNKNOWN])
            case nodes.Mod(right=nodes.Tuple(items=items)):
                return tv.fill(self.values(node.left), [self.values(item) for item in items])
            case nodes.Mod():
                return tv.fill(self.values(node.left), [self.values(node.right)])
            case nodes.And(left=one, right=other) | nodes.Or(left=one, right=other):
                return tv.union([self.values(one), self.values(other)])
            case nodes.CondExpr():
                return tv.union([self.values(node.expr1), self.values(node.expr2)])
            case nodes.Getattr():
                return self._member(node.node, frozenset({node.attr}))
            case nodes.Getitem(arg=nodes.Slice() as bounds):
                return tv.cut(self.values(node.node), self._bounds(bounds))
            case nodes.Getitem():
                return self._member(node.node, self.values(node.arg))
            case nodes.Filter(name="attr", node=nodes.Node() as owner):
                return self._member(owner, tv.union(self.arguments(node)))
            case nodes.Filter():
                return _apply(node.name, self.values(node.node), self.arguments(node))
            case nodes.Call():
                return self._result(node)
        return UNKNOWN

    def _member(self, owner: nodes.Node, keys: Values) -> Values:
        fields = [self._get(f".{key}") for key in keys if isinstance(key, str)]
        return tv.union([tv.pick(self.values(owner), keys), *fields])

    def _bounds(self, node: nodes.Slice) -> slice | None:
        bounds: list[int | None] = []
        for part in (node.start, node.stop, node.step):
            first, *others = self.values(part)
            if part is not None and (others or not isinstance(first, int)):
                return None
            bounds.append(first if isinstance(first, int) else None)
        return None if bounds[2] == 0 else slice(*bounds)

    def _result(self, call: nodes.Call) -> Values:
        arguments = self.arguments(call)
        match call.node:
            case nodes.Name(name="dict"):
                keys: list[Values] = [frozenset({keyword.key}) for keyword in call.kwargs]
                return tv.sequence(keys + arguments)
            case nodes.Name(name=name) if name in self._macros or name == "caller":
                return self._get(name)
            case nodes.Name(name="namespace"):
                return tv.scramble(UNKNOWN, arguments[: len(call.args)])
            case nodes.Getattr(node=owner, attr="join") if arguments:
                return tv.join(arguments[0], self.values(owner))
            case nodes.Getattr(node=owner, attr=method):
                return _apply(method, self.values(owner), arguments)
        return tv.scramble(self.values(call.node), arguments)


def _unpack(target: nodes.Node, values: Values) -> Iterator[tuple[str, Values]]:
    match target:
        case nodes.Name(name=name):
            yield name, values
        case nodes.NSRef(attr=field) | nodes.Getattr(attr=field):
            yield f".{field}", values
        case nodes.Tuple(items=targets):
            lists = frozenset(value for value in values if isinstance(value, tuple))
            items = tv.union([tv.items_of(lists), values - lists])
            for inner in targets:
                yield from _unpack(inner, items)


def _apply(name: str, subject: Values, arguments: list[Values]) -> Values:
    """The result of the filter or method `name`."""
    if name in _NUMERIC:
        return UNKNOWN
    if name in _FROM_CODE_POINTS:
        return DISGUISED
    if name in _SAME_ITEMS:
        return subject
    if name in _LAZY:
        return tv.union([subject, tv.sequence([UNKNOWN])])
    if name in _ONE_ITEM:
        return tv.items_of(subject)
    match name:
        case "default" | "d":
            return tv.union([subject, *arguments])
        case "get":
            return tv.union([tv.items_of(subject), *arguments[1:]])
        case "string":
            return tv.concatenate([subject])
        case "reverse":
            return tv.cut(subject, slice(None, None, -1))
        case "join":
            return tv.join(subject, arguments[0] if arguments else frozenset({""}))
        case "format":
            return tv.fill(subject, arguments)
    return tv.edit("strip" if name == "trim" else name, subject, arguments)
