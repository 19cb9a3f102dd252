"""Parsing a chat template into Jinja's syntax tree. Nothing is compiled or rendered."""

import unicodedata
from collections.abc import Iterator

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.parser import Parser

from modelvet_hub.formats.budget import spend
from modelvet_hub.model.wording import quoted

MAX_DEPTH = 150
TOO_DEEP = "it is nested too deeply"


class UnreadableTemplate(Exception):
    """The template cannot be checked. The text of the exception is the reason, as a clause."""


class _ChatDialect(Extension):
    """Adds the `{% generation %}` tag of transformers, and charges the budget for each token."""

    tags = {"generation"}  # noqa: RUF012

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            spend(18)
            yield token

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


_ENVIRONMENT = Environment(
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=[_ChatDialect, "jinja2.ext.loopcontrols", "jinja2.ext.do"],
)


def parse(text: str) -> list[nodes.Node]:
    """Every node of the template, in source order."""
    try:
        tree = _ENVIRONMENT.parse(text)
    except TemplateSyntaxError as error:
        problem = quoted(error.message or "syntax error")
        raise UnreadableTemplate(f"line {error.lineno:,} is not valid Jinja ({problem})") from None
    except (ValueError, SyntaxError):  # from the lexer's own conversions
        raise UnreadableTemplate("it holds a number that cannot be read") from None

    found: list[nodes.Node] = []
    pending: list[tuple[nodes.Node, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise UnreadableTemplate(TOO_DEEP)
        if isinstance(node, nodes.Keyword):  # Jinja hands it to Python, which normalises it
            node.key = unicodedata.normalize("NFKC", node.key)
        found.append(node)
        pending += [(child, depth + 1) for child in reversed(list(node.iter_child_nodes()))]
    return found


def literal(node: nodes.Node) -> str | None:
    """The text of a string constant, or of several that are joined with `~`."""
    parts = node.nodes if isinstance(node, nodes.Concat) else [node]
    texts = [part.value if isinstance(part, nodes.Const) else None for part in parts]
    return "".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else None
