"""Works out the strings that a Python expression can stand for, from the syntax tree alone.

It follows assignments, imports from the code base's own modules, f-strings, containers, loops and
defaults. The result is a list of possibilities, in which `UNKNOWN` stands for all that only running
the code would tell.
"""

from __future__ import annotations

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, product
from pathlib import Path

from modelvet_hub.discover.uses import SourceFile

MAX_VALUES = 256
MAX_STEPS = 2_000  # for one expression; it also ends a chain of names that refer to each other

UNKNOWN = ast.expr()
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SEQUENCES = (ast.List, ast.Tuple, ast.Set)
SCOPES = (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)


@dataclass(frozen=True)
class _Binding:
    """One statement that gives a name a value."""

    value: ast.AST
    line: float = 0  # where it takes effect
    block: range | None = None  # the lines of the branch or loop that it stands in


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as for "\d", which is not our business
        return ast.parse(text)


class Scope:
    """A module, class, function or comprehension, and the names that it binds."""

    def __init__(self, node: ast.AST, source: SourceFile, outer: Scope | None = None) -> None:
        self.node, self.source, self.outer = node, source, outer

    @property
    def module(self) -> Scope:
        return self.outer.module if self.outer else self

    def inner(self, node: ast.AST) -> Scope:
        return Scope(node, self.source, self)

    def lookup(self, name: str, line: float) -> tuple[Scope, list[ast.AST]]:
        """Return the scope that binds a name, and the values that it can have at a line."""
        scope: Scope | None = self
        while scope:
            if bindings := scope.bindings.get(name):
                return scope, _reaching(bindings, line)
            if isinstance(scope.node, _FUNCTIONS):
                line = 0  # the function may be called at any time
            scope = scope.outer
            while scope and isinstance(scope.node, ast.ClassDef):
                scope = scope.outer
        return self, [UNKNOWN]

    def qualified_name(self, node: ast.expr) -> str:
        """Spell a name as its import does, such as `vllm.LLM`. It is "" if it was not imported."""
        if isinstance(node, ast.Attribute):
            owner = self.qualified_name(node.value)
            return owner and f"{owner}.{node.attr}"
        values = self.lookup(node.id, node.lineno)[1] if isinstance(node, ast.Name) else []
        return next((each.name for each in values if isinstance(each, ast.alias)), "")

    @cached_property
    def bindings(self) -> dict[str, list[_Binding]]:
        found: dict[str, list[_Binding]] = defaultdict(list)
        for name, binding in _bindings_of(self.node):
            found[name].append(binding)
        return found

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in ast.walk(self.node) if isinstance(node, ast.Call)]

    @cached_property
    def defaults(self) -> dict[str, list[ast.expr]]:
        """The defaults of a script's options, whether argparse or a dataclass declares them."""
        found: dict[str, list[ast.expr]] = defaultdict(list)
        for statement, _ in _statements(self.node, None, into_scopes=True):
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(attr="add_argument"), flags, keywords)):
                    given = {each.arg: each.value for each in keywords}
                    for flag in [given["dest"]] if "dest" in given else flags:
                        if isinstance(flag, ast.Constant) and "default" in given:
                            name = str(flag.value).lstrip("-").replace("-", "_")
                            found[name].append(given["default"])
                case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    found[name].append(value)
        return found


Value = tuple[ast.AST, Scope]


def strings(node: ast.expr, scope: Scope) -> list[object]:
    """List the constants that an expression can be, with UNKNOWN if it can be something else."""
    return _Evaluation().constants(node, scope)


def items(node: ast.expr, scope: Scope) -> list[object]:
    """Like `strings`, for an argument that takes one string or a list of them."""
    evaluation, found = _Evaluation(), []
    for value, home in evaluation.values(node, scope):
        for item in value.elts if isinstance(value, _SEQUENCES) else [value]:
            found += evaluation.constants(item, home)
    return found


def keywords_of(call: ast.Call, scope: Scope) -> dict[str, ast.expr]:
    """Return a call's keyword arguments, with those of a `**options` that is spelled out."""
    found = {}
    for keyword in call.keywords:
        if keyword.arg:
            found[keyword.arg] = keyword.value
            continue
        for value, _ in _Evaluation().values(keyword.value, scope):
            if isinstance(value, ast.Dict):
                pairs = zip(value.keys, value.values, strict=True)
                found |= {str(k.value): v for k, v in pairs if isinstance(k, ast.Constant)}
    return found


class _Evaluation:
    """Reduces expressions to literals, within one allowance of steps."""

    def __init__(self) -> None:
        self._steps = 0
        self._open: set[ast.AST] = set()

    def constants(self, node: ast.AST, scope: Scope) -> list[object]:
        found = (
            n.value if isinstance(n, ast.Constant) else UNKNOWN for n, _ in self.values(node, scope)
        )
        return list(dict.fromkeys(found))

    def values(self, node: ast.AST, scope: Scope) -> list[Value]:
        if isinstance(node, ast.Constant):
            return [(node, scope)]
        self._steps += 1
        if self._steps > MAX_STEPS or node in self._open:
            return [(UNKNOWN, scope)]
        self._open.add(node)
        found = list(islice(self._reduce(node, scope), MAX_VALUES + 1))
        self._open.remove(node)
        return found if 0 < len(found) <= MAX_VALUES else [*found[:MAX_VALUES], (UNKNOWN, scope)]

    def _each(self, nodes: Iterable[ast.AST], scope: Scope) -> Iterator[Value]:
        for node in nodes:
            yield from self.values(node, scope)

    def _reduce(self, node: ast.AST, scope: Scope) -> Iterator[Value]:
        match node:
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict() | ast.ClassDef() | ast.Module():
                yield node, scope
            case ast.Name(name):
                home, values = scope.lookup(name, node.lineno)
                yield from self._each(values, home)
            case ast.alias(name):
                yield from self._imported(name, scope)
            case ast.arg():
                yield from self._parameter(node, scope)
            case ast.JoinedStr(parts):
                yield from self._joined(parts, scope)
            case ast.BinOp(left, ast.Add(), right):
                yield from self._joined([left, right], scope)
            case ast.FormattedValue(value, -1, None) | ast.NamedExpr(_, value):
                yield from self.values(value, scope)
            case ast.IfExp(_, first, second):
                yield from self._each([first, second], scope)
            case ast.BoolOp(_, choices):
                yield from self._each(choices, scope)
            case ast.Attribute(owner, name):
                yield from self._attribute(owner, name, scope)
            case ast.Subscript(container, key) | ast.Call(ast.Attribute(container, "get"), [key]):
                yield from self._element(container, key, scope)
            case ast.comprehension(_, iterable):
                yield from self._iterated(iterable, scope)
            case ast.Call(ast.Name("dict"), [], keywords):
                keys: list[ast.expr | None] = [ast.Constant(each.arg) for each in keywords]
                yield ast.Dict(keys, [each.value for each in keywords]), scope
            case ast.Call(ast.Attribute(attr="get" | "getenv") | ast.Name("getenv"), [_, default]):
                yield from self._each([default, UNKNOWN], scope)
            case ast.Call(ast.Name("field" | "Field"), _, keywords):
                yield from self._each((k.value for k in keywords if k.arg == "default"), scope)
            case _:
                yield UNKNOWN, scope

    def _joined(self, parts: Sequence[ast.expr], scope: Scope) -> Iterator[Value]:
        for pieces in product(*(self.constants(part, scope) for part in parts)):
            if all(isinstance(piece, str | int) for piece in pieces):
                text = "".join(map(str, pieces))
                yield ast.Constant(text) if len(text) < 4096 else UNKNOWN, scope
            else:
                yield UNKNOWN, scope

    def _element(self, container: ast.expr, key: ast.expr, scope: Scope) -> Iterator[Value]:
        """With a key that is not known, any element may be meant."""
        wanted = self.constants(key, scope)
        for value, home in self.values(container, scope):
            pairs: list[tuple[object, ast.expr]] = []
            if isinstance(value, ast.Dict):
                keys = (getattr(each, "value", UNKNOWN) for each in value.keys)
                pairs = list(zip(keys, value.values, strict=True))
            elif isinstance(value, _SEQUENCES) and not isinstance(key, ast.Slice):
                pairs = list(enumerate(value.elts))
            chosen = [item for each, item in pairs if each in wanted or UNKNOWN in wanted]
            yield from self._each(chosen or [UNKNOWN], home)

    def _iterated(self, iterable: ast.expr, scope: Scope) -> Iterator[Value]:
        view = "keys"
        match iterable:
            case ast.Call(ast.Attribute(iterable, "keys" | "values" | "items" as view), []):
                pass
        for value, home in self.values(iterable, scope):
            found: list[ast.expr] = [UNKNOWN]
            if isinstance(value, _SEQUENCES):
                found = value.elts or found
            elif isinstance(value, ast.Dict) and value.keys:
                keys = [key or UNKNOWN for key in value.keys]
                pairs = [ast.Tuple(list(pair)) for pair in zip(keys, value.values, strict=True)]
                found = keys if view == "keys" else value.values if view == "values" else [*pairs]
            yield from self._each(found, home)

    def _attribute(self, owner: ast.expr, name: str, scope: Scope) -> Iterator[Value]:
        if isinstance(owner, ast.Name) and owner.id in ("self", "cls"):
            around: Scope | None = scope
            while around and not isinstance(around.node, ast.ClassDef):
                around = around.outer
            owners: list[Value] = [(around.node, around.outer or around)] if around else []
        else:
            owners = self.values(owner, scope)
        for value, home in owners:
            if isinstance(value, ast.Module):
                yield from self._each(home.lookup(name, 0)[1], home)
            elif isinstance(value, ast.ClassDef):
                yield from self._member(value, name, home.inner(value))
            else:
                yield from self._each([*scope.module.defaults.get(name, ()), UNKNOWN], scope.module)

    def _member(self, owner: ast.ClassDef, name: str, scope: Scope) -> Iterator[Value]:
        yield from self._each((each.value for each in scope.bindings.get(name, ())), scope)
        for method in (scope.inner(node) for node in owner.body if isinstance(node, _FUNCTIONS)):
            for spelling in (f"self.{name}", f"cls.{name}"):
                yield from self._each((b.value for b in method.bindings.get(spelling, ())), method)

    def _parameter(self, parameter: ast.arg, scope: Scope) -> Iterator[Value]:
        """Give the default, and what calls in the same file pass. Other files may pass more."""
        yield UNKNOWN, scope
        function, outer = scope.node, scope.outer
        assert isinstance(function, _FUNCTIONS) and outer
        signature = function.args
        ordered = [*signature.posonlyargs, *signature.args]
        defaults = dict(zip(ordered[::-1], signature.defaults[::-1], strict=False))
        if default := (
            defaults | dict(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
        ).get(parameter):
            yield from self.values(default, outer)
        if parameter.arg in ("self", "cls") or outer is not scope.module:
            return
        for call in outer.calls:
            if isinstance(call.func, ast.Name) and call.func.id == getattr(function, "name", None):
                passed = [each.value for each in call.keywords if each.arg == parameter.arg]
                passed += [v for p, v in zip(ordered, call.args, strict=False) if p is parameter]
                yield from self._each(passed, outer)

    def _imported(self, dotted: str, scope: Scope) -> Iterator[Value]:
        """Follow an import into a module of the same code base."""
        source = scope.source
        parts = dotted.lstrip(".").split(".")
        level = len(dotted) - len(dotted.lstrip("."))
        above = Path(source.path).absolute().parents
        top = source.root.absolute().parent
        starts = above[level - 1 : level] if level else [f for f in above if f.is_relative_to(top)]
        for start, length in product(starts, (len(parts), len(parts) - 1)):
            stem = start.joinpath(*parts[:length])
            for file in (Path(f"{stem}.py"), stem / "__init__.py") if length or level else ():
                if module := self._module(file, source):
                    names = parts[length:]
                    found = module.lookup(names[0], 0)[1] if names else [module.node]
                    yield from self._each(found, module)
                    return

    def _module(self, file: Path, source: SourceFile) -> Scope | None:
        if not file.is_file():
            return None
        try:
            return _parsed_module(file, source.root, file.stat().st_mtime_ns)
        except (OSError, SyntaxError, ValueError):
            return None


@lru_cache(maxsize=32)
def _parsed_module(file: Path, root: Path, _modified: int) -> Scope:
    """Parse a module once, since many files import the one that holds the names."""
    return Scope(parse(file.read_text("utf-8-sig")), SourceFile(str(file), root))


def _reaching(bindings: Sequence[_Binding], line: float) -> list[ast.AST]:
    """Go back from a line to the last assignment that is sure to have run. 0 is any line."""
    values = []
    for binding in reversed([each for each in bindings if each.line < line]):
        values.append(binding.value)
        if binding.block is None or line in binding.block:
            break
    return values[::-1] or [each.value for each in bindings]


def _statements(
    node: ast.AST, block: range | None, *, into_scopes: bool = False
) -> Iterator[tuple[ast.stmt, range | None]]:
    """Yield a scope's statements in order, each with the lines of the block that it stands in."""
    for part in ("body", "handlers", "cases", "orelse", "finalbody"):
        children = getattr(node, part, None)
        if not children or not isinstance(children, list):
            continue
        if isinstance(children[0], ast.stmt) and not isinstance(node, (*SCOPES, ast.Module)):
            block = range(children[0].lineno, children[-1].end_lineno + 1)
        for child in children:
            if isinstance(child, ast.stmt):
                yield child, block
            is_compound = hasattr(child, "body") or isinstance(child, ast.Match)
            if is_compound and (into_scopes or not isinstance(child, SCOPES)):
                yield from _statements(child, block, into_scopes=into_scopes)


def _bindings_of(scope: ast.AST) -> Iterator[tuple[str, _Binding]]:
    if isinstance(scope, _COMPREHENSIONS):
        for loop in scope.generators:
            yield from ((name, _Binding(value)) for name, value in _targets(loop.target, loop))
    if isinstance(scope, _FUNCTIONS):
        signature = scope.args
        named = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]
        for parameter in filter(None, [*named, signature.vararg, signature.kwarg]):
            yield parameter.arg, _Binding(parameter)
    for statement, block in _statements(scope, None):
        # An assignment takes effect after its own right side, and a loop's before its body.
        has_body = hasattr(statement, "body")
        line = (statement.lineno if has_body else statement.end_lineno or 0) + 0.5
        for name, value in _bound_by(statement):
            yield name, _Binding(value, line, block)


def _bound_by(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield name, statement
        case ast.Assign(targets, value):
            for target in targets:
                yield from _targets(target, value)
        case ast.AnnAssign(target, _, ast.expr() as value):
            yield from _targets(target, value)
        case ast.AugAssign(target, operator, value):
            yield from _targets(target, ast.BinOp(target, operator, value))
        case ast.For(target, iterable):
            yield from _targets(target, ast.comprehension(target, iterable, [], 0))
        case ast.With(managers):
            for each in managers:
                yield from _targets(each.optional_vars or UNKNOWN, UNKNOWN)
        case ast.Import(names):
            for alias in names:
                first = alias.name.partition(".")[0]
                yield alias.asname or first, alias if alias.asname else ast.alias(first)
        case ast.ImportFrom(module, names, level):
            prefix = "." * level + (f"{module}." if module else "")
            yield from ((each.asname or each.name, ast.alias(prefix + each.name)) for each in names)
        case ast.Expr(
            ast.Call(ast.Attribute(ast.Name() as changed, "append" | "extend" | "update"))
        ):
            yield changed.id, ast.BoolOp(ast.Or(), [changed, UNKNOWN])


def _targets(target: ast.expr, value: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    match target:
        case ast.Name(name):
            yield name, value
        case ast.Attribute(ast.Name(owner), name):
            yield f"{owner}.{name}", value
        case ast.Tuple(parts) | ast.List(parts):
            for index, part in enumerate(parts):
                yield from _targets(part, ast.Subscript(value, ast.Constant(index)))  # type: ignore[arg-type]
