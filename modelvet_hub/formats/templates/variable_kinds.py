"""Telling from its assignments whether a template's variable is a macro, a namespace or data."""

from collections import defaultdict

from jinja2 import nodes

from modelvet_hub.formats.budget import spend

# The variables that Jinja and the loaders provide, beside the conversation and the tokens.
GIVEN = frozenset(
    {"self", "super", "loop", "caller", "varargs", "kwargs", "raise_exception", "strftime_now"}
    | {"dict", "namespace", "range", "lipsum", "cycler", "joiner"}
)
_METHODS = frozenset(dir(str) + dir(list) + dir(dict))


class VariableKinds:
    def __init__(self, tree: list[nodes.Node]) -> None:
        """Classify the variables. Those local to a macro are renamed in `tree`, as in `a@1`."""
        for index, macro in enumerate([node for node in tree if isinstance(node, nodes.Macro)]):
            tree += _rename_locals(macro, f"@{index}")
        kinds: defaultdict[str, set[str]] = defaultdict(set, loop={"loop"}, caller={"other"})
        assigned = {id(node.target): node.node for node in tree if isinstance(node, nodes.Assign)}
        for node in tree:
            match node:
                case nodes.Macro(name=name):
                    kinds[name].add("other" if name in GIVEN else "macro")
                case nodes.Name(ctx="store" | "param"):
                    kinds[node.name].add(_kind(assigned.get(id(node))))
                case nodes.NSRef():
                    kinds[f".{node.attr}"].add(_kind(assigned.get(id(node))))
                case nodes.Keyword():
                    kinds[f".{node.key}"].add(_kind(node.value))
        self._kinds = {name: kinds[name] | kinds.get(written(name), set()) for name in kinds}

    def kind(self, name: str) -> str:
        """One of "unassigned", "macro", "loop", "namespace", "literal" and "other"."""
        first, *others = self._kinds.get(name, ["unassigned"])
        return "other" if others else first

    def name_of(self, node: nodes.Node) -> str:
        """The variable that `node` is, `.a` for the field `a` of a namespace, or else nothing."""
        match node:
            case nodes.Getattr(node=nodes.Name(name=name)) if self.kind(name) == "namespace":
                return f".{node.attr}"
        return node.name if isinstance(node, nodes.Name) else ""

    def is_indirect(self, call: nodes.Call) -> bool:
        """Whether the callee could be anything, as a variable or an item of a list could."""
        name = self.name_of(call.node)
        if name:
            return name.startswith(".") or self.kind(name) not in ("macro", "unassigned")
        return not (isinstance(call.node, nodes.Getattr) and call.node.attr in _METHODS)

    def holds_data(self, node: nodes.Node) -> bool:
        """Whether this is part of the conversation, or of a variable that the template sets."""
        while isinstance(node, nodes.Getattr | nodes.Getitem):
            node = node.node
        name = self.name_of(node)
        return name in ("messages", "tools", "documents") or self.kind(name) != "unassigned"


def written(variable: str) -> str:
    return variable.partition("@")[0]


def _rename_locals(macro: nodes.Macro, suffix: str) -> list[nodes.Assign]:
    """Rename a macro's locals, and return assignments that start each as the outer variable."""
    inside = list(macro.find_all(nodes.Node))
    spend(3 * len(inside))
    names = [node for node in inside if isinstance(node, nodes.Name)]
    local = {node.name for node in names if node.ctx != "load"} - GIVEN
    local -= {node.name for node in inside if isinstance(node, nodes.Macro)}
    inherited = sorted(local - {parameter.name for parameter in macro.args})
    for node in names:
        node.name += suffix if node.name in local else ""
    return [nodes.Assign(nodes.Name(n + suffix, "store"), nodes.Name(n, "load")) for n in inherited]


def _kind(value: nodes.Node | None) -> str:
    match value:
        case nodes.Call(node=nodes.Name(name="namespace")):
            return "namespace"
    return "literal" if isinstance(value, nodes.Literal | nodes.Add) else "other"
