"""Splits shell scripts and Dockerfiles into commands, and fills in the variables that they set."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from textwrap import dedent

from modelvet_hub.discover.commands import is_model_key, read_command, read_value
from modelvet_hub.discover.python_code import read_python
from modelvet_hub.discover.uses import Found, SourceFile, Takes

MAX_EXPANSIONS = 256  # of one command
MAX_VALUE_LENGTH = 4096

_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*+\""""
# An expression of a CI job, a variable, or the items of an array.
_BRACKETED = r"\$\{\{[^\n}]{0,500}\}\}|\$\{[^\n}]{0,500}\}|=\([^()]*\)"
_TOKEN = re.compile(
    rf"""
    (?P<blank>[ \t]+|\\[ \t]*\n|\#[^\n]*)
    | <<-?[ \t]*['"]?(?P<heredoc>[A-Za-z_]\w*)['"]?
    | (?P<redirect>\d?(?:<<<|[<>]+&?)[ \t]*[^\s;&|()]*)
    | (?P<end>[\n;&|()`])
    | (?P<word>(?:{_QUOTED}|{_BRACKETED}|\\[^\n]|[^\s;&|()<>`'"\\])++)
    | (?P<stray>['"])
    """,
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:\[[@*]\])?(?::?[-=]([^{}]*))?\}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KEYWORDS = ("do", "then", "else", "if", "export", "local", "readonly", "declare", "env")
_INSTRUCTION = re.compile(
    r"(?im)^[ \t]*(RUN|CMD|ENTRYPOINT|ENV|ARG|LABEL)[ \t]+((?:.*\\[ \t]*\n)*.*)"
)


def read_shell(text: str, source: SourceFile) -> Iterator[Found]:
    script = Script(source)
    yield from script.read(text, 1)
    yield from script.settings()


def read_dockerfile(text: str, source: SourceFile) -> Iterator[Found]:
    """Rewrite the instructions as a shell script with the same lines, and read that."""
    entry_point = ""

    def as_shell(instruction: re.Match[str]) -> str:
        nonlocal entry_point
        kind, rest = instruction[1].upper(), instruction[2]
        command = re.sub(r"\\[ \t]*\n", " ", rest)
        if kind in ("ENV", "ARG"):
            # The older form is `ENV NAME value`.
            return "export " + re.sub(r"^(\w+)[ \t]+(?=[^=]*$)", r"\1=", rest)
        if kind != "LABEL" and not command.startswith("["):
            return rest
        with suppress(ValueError, TypeError):
            command = shlex.join(json.loads(command)).replace("\n", ";")
        if kind == "ENTRYPOINT" and re.search(r"(?im)^\s*CMD\s+\[", text[instruction.end() :]):
            entry_point, command = command, ""
        command = {"CMD": f"{entry_point} {command}", "LABEL": ""}.get(kind, command)
        return command + "\n" * rest.count("\n")

    # Docker drops a comment or an empty line in the middle of an instruction.
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    text = re.sub(r"\\[ \t]*\n(\n+)", lambda gap: "\\\n" * (len(gap[1]) + 1), text)
    return read_shell(_INSTRUCTION.sub(as_shell, text), source)


def fill_in_defaults(text: str) -> str:
    """Replace each `${NAME:-default}` with its default."""
    return _VARIABLE.sub(lambda variable: variable[3] or variable[0], text)


class Script:
    """Reads pieces of shell code that share their variables."""

    def __init__(self, source: SourceFile) -> None:
        self._source = source
        self.variables: dict[str, list[str]] = {}  # with each value that one can have
        self._unread: dict[str, int] = {}  # the line of each variable that no command has used
        self._depth = 0  # of `if` and `case` blocks

    def read(self, text: str, line: int) -> Iterator[Found]:
        """Read commands, of which the first is on the given line of the file."""
        words: list[str] = []
        heredoc, first_line, position, text = None, line, 0, text + "\n"
        while token := _TOKEN.search(text, position):
            position = token.end()
            if token["word"]:
                first_line = first_line if words else line
                words.append(token["word"])
            elif token["stray"]:
                yield self._source.gap(line, "It cannot be parsed: a quotation mark is not closed.")
            heredoc = token["heredoc"] or heredoc
            line += token[0].count("\n")
            if not token["end"]:
                continue
            yield from self._read_words(words, first_line)
            if heredoc and token[0] == "\n":
                if end := re.compile(rf"(?m)^\s*{heredoc}$").search(text, position):
                    body = text[position : end.start()]
                    yield from self._read_heredoc(words, body, line)
                    line += text.count("\n", position, end.end())
                    position = end.end()
                heredoc = None
            words = []

    def settings(self) -> Iterator[Found]:
        """Yield the models in variables that no command uses, since a program may read them."""
        for name, line in self._unread.items():
            for value in self.variables[name] if is_model_key(name) else ():
                yield from read_value(value, line, self._source, Takes.ANYTHING)

    def _read_heredoc(self, words: Sequence[str], body: str, line: int) -> Iterator[Found]:
        if any(map(_is_python, words)):
            for code in self._expanded(body):
                yield from self._read_python(code, line)
        elif not words or words[-1] in ("sh", "bash"):
            yield from self.read(body, line)

    def _read_words(self, raw: list[str], line: int) -> Iterator[Found]:
        if raw:
            self._depth += (raw[0] in ("if", "case")) - (raw[0] in ("fi", "esac"))
        while raw and raw[0] in _KEYWORDS:
            raw = raw[1:]
        for word in raw:
            if inner := re.fullmatch(r'(?s)(?:\w+=)?"\$\((.*)\)"', word):
                yield from self.read(inner[1], line)
        if raw[:1] == ["for"] and raw[2:3] == ["in"]:
            self.variables[raw[1]] = [each for word in raw[3:] for each in self._values(word)]
            return
        leads = True  # no word but assignments has come yet
        for index, word in enumerate(raw):
            assignment = _ASSIGNMENT.fullmatch(word)
            leads = leads and bool(assignment)
            if assignment and (leads or raw[index - 1] in ("-e", "--env")):
                self._assign(assignment[1], assignment[2], line)
        if leads:
            return
        commands = list(islice(product(*map(self._values, raw)), MAX_EXPANSIONS + 1))
        if len(commands) > MAX_EXPANSIONS:
            yield self._source.gap(line, "The variables here have too many values to follow.")
        for words in commands:
            yield from self.read_words(words, line)

    def read_words(self, words: Sequence[str], line: int) -> Iterator[Found]:
        """Read a command that is already split, and the code that it passes with `-c`."""
        yield from read_command(words, line, self._source)
        for index, word in enumerate(words[:-1]):
            if word == "-c" and any(map(_is_python, words[:index])):
                yield from self._read_python(words[index + 1], line)
            elif word in ("-c", "-lc", "-ec") and index and words[index - 1].endswith("sh"):
                yield from self.read(words[index + 1], line)

    def _read_python(self, code: str, line: int) -> Iterator[Found]:
        try:
            for found in read_python(dedent(code), self._source):
                yield replace(found, line=line + found.line - 1)
        except SyntaxError as error:
            yield self._source.gap(line, f"The Python code here cannot be parsed: {error.msg}.")

    def _assign(self, name: str, value: str, line: int) -> None:
        is_array = value.startswith("(")
        words = re.findall(rf"(?:{_QUOTED}|[^\s()])+", value) if is_array else [value]
        values = [each for word in words for each in self._values(word)]
        earlier = self.variables.get(name, []) if self._depth else []
        self.variables[name] = [*earlier, *values] or [""]
        self._unread[name] = line

    def _values(self, word: str) -> list[str]:
        """Take the quotes off a word, and fill in its variables."""
        with suppress(ValueError):
            word = (
                " ".join(shlex.split(word.replace("\\\n", "")))
                if re.search("['\"\\\\]", word)
                else word
            )
        return self._expanded(word)

    def _expanded(self, text: str) -> list[str]:
        choices, position = [], 0
        for variable in _VARIABLE.finditer(text):
            name = variable[1] or variable[2]
            self._unread.pop(name, None)
            known = [each for each in self.variables.get(name, ()) if len(each) < MAX_VALUE_LENGTH]
            choices += [[text[position : variable.start()]], known or [variable[3] or variable[0]]]
            position = variable.end()
        pieces = islice(product(*choices, [text[position:]]), MAX_EXPANSIONS + 1)
        return list(map("".join, pieces))


def _is_python(word: str) -> bool:
    return re.fullmatch(r"(?:.*/)?python[\d.]*", word) is not None
