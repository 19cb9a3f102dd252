"""Finds the Hub repos that a code base uses. It only reads files, and never runs or imports them.

`walking.py` lists the files. Each kind of file has a reader that yields a `Use` for each repo that
it names, and a `Gap` for each place where it cannot tell. `uses.py` decides what is a repo's name.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from importlib.util import decode_source
from pathlib import Path

import yaml

from modelvet_hub.discover.configs import read_json, read_toml, read_yaml
from modelvet_hub.discover.notebooks import read_notebook
from modelvet_hub.discover.python_code import read_python
from modelvet_hub.discover.shell import read_dockerfile, read_shell
from modelvet_hub.discover.uses import Found, Gap, SourceFile, Use, repo_list
from modelvet_hub.discover.walking import files_under
from modelvet_hub.model.errors import describe

__all__ = ["Gap", "Use", "discover", "repo_list"]

MAX_FILE_BYTES = 64 << 20

_Reader = Callable[[str, SourceFile], Iterator[Found]]
_BY_SUFFIX: dict[str, _Reader] = {
    "py": read_python,
    "pyw": read_python,
    "ipynb": read_notebook,
    "json": read_json,
    "toml": read_toml,
    "yaml": read_yaml,
    "yml": read_yaml,
    **dict.fromkeys(("sh", "bash", "zsh", "sbatch", "slurm"), read_shell),
}
_DOCKERFILE = re.compile(r"(?i)(?:.*\.)?(?:docker|container)file(?:[._-](?!.*(?:md|ignore)$).*)?")
_SHEBANG = re.compile(rb"#!.*?\b(?:(python|uv run)|(?:ba|z|da)?sh\b)")


def discover(paths: Iterable[Path]) -> Iterator[Found]:
    """Read the given files, and the files under the given folders that git does not ignore."""
    for root in paths:
        for file in files_under(root):
            if isinstance(file, Gap):
                yield file
            else:
                yield from _read(SourceFile(file, root))


def _read(source: SourceFile) -> Iterator[Found]:
    try:
        with open(source.path, "rb") as file:  # noqa: PTH123 - a Path for each file is slow
            name = source.path.replace("\\", "/").rpartition("/")[2]
            if not (reader := _reader_for(name, file.peek)):
                if source.path == str(source.root):
                    yield source.gap(1, "This kind of file is not read.")
                return
            if file.seek(0, 2) > MAX_FILE_BYTES:
                yield source.gap(
                    1, f"It was not read, since it is over {MAX_FILE_BYTES >> 20} MiB."
                )
                return
            file.seek(0)
            data = file.read()
        if reader is read_python:
            text = decode_source(data)
        else:
            text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        yield from reader(text, source)
    except UnicodeDecodeError:
        yield source.gap(1, "It cannot be parsed, since it is not UTF-8 text.")
    except OSError as error:
        yield source.gap(1, f"It cannot be read: {describe(error)}.")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        yield source.gap(line, f"It cannot be parsed: {error.problem}.")
    except (SyntaxError, ValueError, yaml.YAMLError) as error:
        reason = str(getattr(error, "msg", error)).rstrip(".")
        yield source.gap(getattr(error, "lineno", 1) or 1, f"It cannot be parsed: {reason}.")
    except (RecursionError, MemoryError):
        yield source.gap(1, "It cannot be parsed, since it is nested too deeply.")


def _reader_for(name: str, peek: Callable[[int], bytes]) -> _Reader | None:
    _, dot, suffix = name.rpartition(".")
    if reader := dot and _BY_SUFFIX.get(suffix.lower()):
        return reader
    if _DOCKERFILE.fullmatch(name):
        return read_dockerfile
    if not dot and (shebang := _SHEBANG.match(peek(1)[:200])):
        return read_python if shebang[1] else read_shell
    return None
