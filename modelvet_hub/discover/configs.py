"""Finds the repos in YAML, JSON and TOML: under the usual keys, and in the commands of CI jobs."""

from __future__ import annotations

import glob
import json
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import yaml

from modelvet_hub.discover.commands import is_model_key, read_value
from modelvet_hub.discover.shell import Script, fill_in_defaults
from modelvet_hub.discover.uses import Found, SourceFile, Takes

_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_YAML_DEPTH = 200
_COMMAND_KEYS = ("setup", "before_script", "script", "run", "commands", "after_script")
_WORDS_KEYS = ("entrypoint", "command", "cmd", "args")
# Under a model's key, these hold the name, as in `model: {name: org/model}`.
_NAME_KEYS = {"name", "id", "path", "repo", "repository", "source", "uri", "base", "default"}


class _Scalar(str):
    """A string that knows the line of the file on which it starts."""

    line: int


def _scalar(text: str, line: int) -> _Scalar:
    string = _Scalar(text)
    string.line = line
    return string


def read_yaml(text: str, source: SourceFile) -> Iterator[Found]:
    """Only the parser's events are used, so no tag builds an object and no alias is copied."""
    anchors: dict[str, object] = {}
    stack: list[list[Any]] = [[]]
    open_anchors = []
    for event in yaml.parse(text, _YAML_LOADER):
        value: object
        if isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > _MAX_YAML_DEPTH:
                raise RecursionError
            stack.append([])
            open_anchors.append(event.anchor)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            value, anchor = stack.pop(), open_anchors.pop()
            if isinstance(event, yaml.MappingEndEvent):
                pairs = zip(value[::2], value[1::2], strict=True)
                value = {key: item for key, item in pairs if isinstance(key, str)}
        elif isinstance(event, yaml.ScalarEvent):
            line = event.start_mark.line + 1 + (event.style in ("|", ">"))  # type: ignore[union-attr]
            is_null = not event.style and event.value in ("", "~", "null")
            value, anchor = None if is_null else _scalar(event.value, line), event.anchor
        elif isinstance(event, yaml.AliasEvent):
            value, anchor = anchors.get(str(event.anchor)), None
        else:
            continue
        if anchor:
            anchors[anchor] = value
        stack[-1].append(value)
    return _Config(source, text).read(stack[0])


def read_json(text: str, source: SourceFile) -> Iterator[Found]:
    return _Config(source, text, is_json=True).read(json.loads(text) if text.strip() else None)


def read_toml(text: str, source: SourceFile) -> Iterator[Found]:
    return _Config(source, re.sub(r"(?m)^[ \t]*#.*", "", text)).read(tomllib.loads(text))


def line_finder(text: str) -> Callable[[str], int]:
    """Return a function that finds the line of a spelling, at or after the one last found."""
    position, line = 0, 1

    def line_of(spelling: str) -> int:
        nonlocal position, line
        if (at := text.find(spelling, position)) >= 0:
            line += text.count("\n", position, at)
            position = at + 1
        elif (at := text.rfind(spelling, 0, position + len(spelling))) >= 0:
            return line - text.count("\n", at, position)
        return line

    return line_of


class _Config:
    """Walks one parsed file."""

    def __init__(self, source: SourceFile, text: str, is_json: bool = False) -> None:
        self._source, self._is_json = source, is_json
        self._find = line_finder(text)
        self._script = Script(source)
        self._seen: set[tuple[int, bool]] = set()
        self._commands: list[tuple[str | list[str], int]] = []

    def read(self, document: object) -> Iterator[Found]:
        yield from self._walk(document, False)
        # Commands come last, since the variables that they use may be set further down.
        for command, line in self._commands:
            if isinstance(command, str):
                yield from self._script.read(command, line)
            else:
                yield from self._script.read_words(command, line)
        yield from self._script.settings()

    def _walk(self, value: object, is_model: bool) -> Iterator[Found]:
        if isinstance(value, str):
            yield from self._name(value, {}) if is_model else ()
        elif isinstance(value, dict | list) and (id(value), is_model) not in self._seen:
            self._seen.add((id(value), is_model))
            if isinstance(value, dict):
                yield from self._mapping(value, is_model)
            else:
                for item in value:
                    yield from self._walk(item, is_model)

    def _mapping(self, mapping: dict[str, Any], is_model: bool) -> Iterator[Found]:
        match mapping:
            case {"name": str(name), "value": str(value)}:  # a variable, in Kubernetes
                mapping = {name: value}
        commands: dict[str, list[_Scalar] | _Scalar] = {}
        for key, value in mapping.items():
            if key in _COMMAND_KEYS or key in _WORDS_KEYS:
                if isinstance(value, list):
                    commands[key] = [_scalar(v, self._line(v)) for v in value if isinstance(v, str)]
                elif isinstance(value, str):
                    commands[key] = _scalar(value, self._line(value))
            if isinstance(value, dict | list):
                if key == "environment" and isinstance(value, list):
                    self._commands += [(v, self._line(v)) for v in value if isinstance(v, str)]
                yield from self._walk(value, is_model_key(key))
            elif isinstance(value, str):
                if key.isupper():
                    self._script.variables[key] = [fill_in_defaults(value)]
                if is_model_key(key) or (is_model and key in _NAME_KEYS):
                    yield from self._name(value, mapping, key)
                elif is_model and "/" in value and re.search("(?i)embed|rank|chat|llm|text", key):
                    yield from self._name(value, {})
        self._note_commands(commands)

    def _note_commands(self, commands: dict[str, list[_Scalar] | _Scalar]) -> None:
        """Keep the commands for later. A container's `command` and `args` make one together."""
        words: list[_Scalar] = []
        for key in (*_WORDS_KEYS, *_COMMAND_KEYS):
            value = commands.get(key, [])
            if isinstance(value, str):
                self._commands.append((value, value.line))
            elif key in _WORDS_KEYS:
                words += value
            else:
                self._commands += ((command, command.line) for command in value)
        if words:
            named = next((word for word in words if "/" in word.lstrip("/")), words[0])
            self._commands.append((list(map(fill_in_defaults, words)), named.line))

    def _name(self, value: str, siblings: dict[str, Any], key: str = "") -> Iterator[Found]:
        def sibling(*names: str) -> str | None:
            found = (siblings.get(name) for name in names)
            return next((str(each) for each in found if isinstance(each, str)), None)

        stem = re.sub(r"(?i)_(id|name|name_or_path|path|repo)$", "", key)
        is_main = not re.search("(?i)tokenizer|adapter|vae", key)
        general = ("revision", "model_revision", "REVISION") if is_main else ()
        revision = sibling(f"{stem}_revision", f"{stem}_REVISION", *general)
        file = sibling("filename", "hf_file", "gguf_file")
        takes = Takes.REPO_OR_PATH if key.lower().endswith("name_or_path") else Takes.ANYTHING
        include = [glob.escape(file)] if file else []
        name, kind = fill_in_defaults(value), sibling("repo_type")
        for found in read_value(name, 0, self._source, takes, revision, kind, include):
            yield replace(found, line=self._line(value))

    def _line(self, value: str) -> int:
        """JSON's and TOML's parsers give no positions, so the text is searched for the value."""
        if isinstance(value, _Scalar):
            return value.line
        spelling = re.split(r'[^ -~]|["\\]', value)[0]  # up to what may have been escaped
        return self._find(f'"{value}"' if spelling == value and self._is_json else spelling)
