"""Finds the repos in a Jupyter notebook: in its Python, and in its `!` and `%` magics."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from textwrap import dedent

from modelvet_hub.discover.configs import line_finder
from modelvet_hub.discover.constants import Scope, parse, strings
from modelvet_hub.discover.python_code import read_tree
from modelvet_hub.discover.shell import Script
from modelvet_hub.discover.uses import Found, SourceFile

_SHELL_CELL = re.compile(r"\s*%%(?:bash|sh|script +(?:ba)?sh|shell|system|writefile .*\.sh)\b")
_PYTHON_CELL = re.compile(r"\s*%%(?:time|timeit|capture|prun|python3?|writefile .*\.py)\b")
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:\w[\w, ]{0,200}= *)?(!(?!=)|%%?[a-z]\w*)((?:.*\\\n)*.*)")
_HELP = re.compile(r"(?m)^(?:\?+[\w.]+|[\w.]+\?+|pip .*)$")
_PYTHON_NAME = re.compile(r"\$?\{(\w+)\}|\$(\w+)")


def read_notebook(text: str, source: SourceFile) -> Iterator[Found]:
    """Read the code cells as one program. Lines are reported as those of the notebook's file."""
    cells, file_lines = _code_cells(text)
    for found in _read_cells(cells, source):
        yield replace(found, line=file_lines[min(found.line, len(file_lines)) - 1])


def _code_cells(text: str) -> tuple[list[str], list[int]]:
    """Return each cell's code, and for each line of code the line of the file that holds it."""
    match json.loads(text):
        case {"cells": list(all_cells)}:
            pass
        case _:
            raise ValueError("it is not a notebook of format 4")
    cells, file_lines, line_of = [], [], line_finder(text)
    for cell in all_cells:
        match cell:
            case {"source": str(code) | list(code)}:
                line_of('"source"')
                pieces = [code] if isinstance(code, str) else list(map(str, code))
                spellings = (json.dumps(piece, ensure_ascii=False) for piece in pieces)
                starts = [line_of(re.split(r"[^ -~]", each)[0]) for each in spellings]
                if cell.get("cell_type") == "code" and pieces:
                    cells.append("".join(pieces).replace("\r", ""))
                    for piece, start in zip(pieces, starts, strict=True):
                        file_lines += [start] * piece.count("\n")
                    file_lines.append(starts[-1])
    return cells, file_lines


def _read_cells(cells: list[str], source: SourceFile) -> Iterator[Found]:
    program, python_cells = ast.Module([], []), []
    commands: list[tuple[str, int]] = []
    line = 1
    for cell in cells:
        python = "\n" * cell.count("\n")
        if _SHELL_CELL.match(cell):
            commands.append((cell, line))
        elif _PYTHON_CELL.match(cell) or not cell.lstrip().startswith("%%"):
            try:
                tree, python = _parse_cell(cell, line, commands)
                program.body += ast.increment_lineno(tree, line - 1).body
            except SyntaxError as error:
                at = line + (error.lineno or 1) - 1
                yield source.gap(at, f"This cell cannot be parsed: {error.msg}.")
        python_cells.append(python)
        line += cell.count("\n") + 1
    yield from read_tree(program, "\n".join(python_cells), source)

    script, scope = Script(source), Scope(program, source)
    for command, line in commands:
        # IPython fills in `{name}` and `$name` from Python's variables.
        for name in {braced or plain for braced, plain in _PYTHON_NAME.findall(command)}:
            values = strings(ast.Name(name, lineno=line), scope)
            if all(isinstance(value, str) for value in values):
                script.variables[name] = list(map(str, values))
        yield from script.read(re.sub(r"(?<!\$)\{(\w+)\}", r"${\1}", command), line)
    yield from script.settings()


def _parse_cell(cell: str, line: int, commands: list[tuple[str, int]]) -> tuple[ast.Module, str]:
    """Parse a cell's Python, and add its shell commands to `commands`."""

    def as_python(magic: re.Match[str]) -> str:
        indent, name, rest = magic.groups()
        if name in ("%time", "%timeit", "%prun"):
            return indent + re.sub(r"^(?:\s+-\w ?\d*)*\s*", "", rest)
        if name in ("!", "%sx", "%system", "%run", "%env"):
            command = re.sub(r"^ *(\w+) +", r"\1=", rest) if name == "%env" else rest
            commands.append((command, line + cell.count("\n", 0, magic.start())))
        return f"{indent}pass" + "\n" * rest.count("\n")

    try:
        return parse(cell), cell  # a line of plain Python may start with the % operator
    except SyntaxError:
        python = dedent(_HELP.sub("pass", _MAGIC.sub(as_python, cell)))
        return parse(python), python
