"""Judging a YAML file from the parser's events. Nothing is constructed, and no alias expanded."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import yaml

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.inspection import Candidate, Inspection, Source
from modelvet_hub.formats.sources import Buffered, Unreadable, fits
from modelvet_hub.formats.yaml_configs.names import (
    builds_data,
    is_dangerous,
    is_python_name,
    names_nothing,
)
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import human_size, quoted

MAX_YAML_BYTES = 4 << 20
MAX_NESTING = 100
MAX_EXPANDED_VALUES = 5_000_000  # if every alias were copied out, as OmegaConf does
MAX_FINDINGS = 10

_STEPS_PER_EVENT = 40
# A file with none of these holds nothing that the check looks for, and is not parsed: a tag, an
# anchor, a resolver, one of the keys, or an escape that could spell any of them.
_TAG_OR_ANCHOR = re.compile(rb"[!&](?<![A-Za-z0-9].)(?![ \t])")
_MARKS = (b"${", b"_target_", b"class_path", b"_instantiator", b"\\")
_PLAIN_WORDS = (b"target", b"cls", b"download")  # keys too, but any text may have them
_DOTTED_NAME = re.compile(rb"(?<![\w./])\w[\w.:]*+(?!/)")
_PYTHON_TAG = re.compile(r"tag:yaml\.org,2002:python/(object/apply|object/new|object|name|module):")
_HYPERPYYAML_TAG = re.compile(r"!(new|name|module|apply|applyref):")  # as SpeechBrain uses
_TEXT_TAG = re.compile(r"tag:yaml\.org,2002:(python/)?(str|unicode)")
# Hydra's key, and those of Lightning and jsonargparse.
_TARGET_KEYS = frozenset({"_target_", "class_path", "_class_path", "_instantiator"})
# NeMo and latent-diffusion import these, but other configs use the same words for data.
_LOOSE_TARGET_KEYS = frozenset({"target", "cls"})
_FILE_NAME = re.compile(r".*\.(csv|tsv|txt|json|jsonl|ya?ml|py|md|html|xml|wav|png|jpg|bin|pt)")
_LOOKUPS = frozenset(f"hydra.utils.get_{what}" for what in ("class", "method", "object"))
# Resolvers that turn text into a config or run it, and the arguments with which they are ordinary.
_RESOLVER = re.compile(r"\$\{\s*(oc\.create|oc\.decode|eval|exec|\$\{[^{}]*\})\s*:")
_ENVIRONMENT_VARIABLE = re.compile(r"""[\s'"]*\$\{oc\.env:[\w., -]*\}[\s'"]*\}""")
_ARITHMETIC = re.compile(
    r"""(?:\$\{(?:oc\.env:)?[\w.,\[\] -]*\}|[\s\d.,'"()\[\]+*/%<>=!-]|(?<=\d)e"""
    r"""|\b(?:int|float|round|max|min|len|sum|abs|if|else|and|or|not|True|False|None)\b)*+\}"""
)


def inspect(file: Candidate) -> Inspection:
    source = Buffered(file.source)
    if not _has_marks(source, _MARKS + _PLAIN_WORDS):
        return Inspection("yaml")
    walker = _Walker()
    try:
        if not fits(file.source, MAX_YAML_BYTES):
            raise Unreadable(f"is over the limit of {human_size(MAX_YAML_BYTES)} for YAML files")
        spend(source.size)
        # The parser that is written in Python, since libyaml is native code.
        for event in yaml.parse(source.read(0, source.size), Loader=yaml.SafeLoader):
            spend(_STEPS_PER_EVENT)
            walker.take(event)
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two: a wild escape
        mark = getattr(error, "problem_mark", None)
        if _could_call_code(source):  # another parser may get further than this one
            walker.give_up(
                f"line {mark.line + 1:,} is not valid YAML" if mark else "it is not YAML text"
            )
    except Unreadable as error:
        walker.give_up(f"it {error}")
    return Inspection("yaml", tuple(walker.findings))


def _could_call_code(source: Source) -> bool:
    """Judge a file that does not parse, such as a Helm template, by its words alone.

    With none of the marks, a key and the name under it must both be written out.
    """
    text = source.read(0, source.size).replace(b"\0", b"")
    if _has_marks(source, _MARKS) or (b"download" in text and re.search(rb"\b(names|nc)\b", text)):
        return True
    names = {match[0].decode() for match in _DOTTED_NAME.finditer(text) if b"." in match[0]}
    spend(_STEPS_PER_EVENT * len(names))
    return any(map(_is_dangerous_class, names))


def _has_marks(source: Source, marks: tuple[bytes, ...]) -> bool:
    previous = b""
    for chunk in source.chunks(0, source.size):
        spend(len(chunk) / 128)
        text = previous + chunk.replace(b"\0", b"")  # so that UTF-16 reads too
        if any(mark in text for mark in marks) or _TAG_OR_ANCHOR.search(text):
            return True
        previous = text[-16:]
    return False


@dataclass
class _Node:
    """A scalar, a list or a mapping. Of a mapping, only the keys that matter here are kept."""

    line: int
    text: str | None = None  # None unless it is a scalar
    is_mapping: bool = False
    size: int = 1  # the number of values, with aliases expanded
    key: _Node | None = None  # the key whose value comes next
    entries: int = 0
    targets: list[tuple[str, _Node]] = field(default_factory=list)
    settings: dict[str, _Node] = field(default_factory=dict)


class _Walker:
    """Judges each tag and scalar as it comes, and each mapping at its end."""

    _SETTINGS = ("path", "trust_remote_code", "params", "download", "names", "nc")

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._open: list[_Node] = []
        self._anchors: dict[str, _Node] = {}

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.AliasEvent):
            if (node := self._anchors.get(event.anchor or "")) is None:
                raise Unreadable(f"uses the unknown alias {quoted(event.anchor or '')}")
            self._add(node)
        elif isinstance(event, yaml.ScalarEvent):
            node = self._new_node(event)
            node.text = event.value
            self._check_resolvers(node.line, event.value)
            self._add(node)
        elif isinstance(event, yaml.CollectionStartEvent):
            node = self._new_node(event)
            node.is_mapping = isinstance(event, yaml.MappingStartEvent)
            if _TEXT_TAG.fullmatch(event.tag or ""):  # PyYAML reads `!!str {=: a}` as "a"
                self._refuse(node.line, "disguises text as a mapping")
            if len(self._open) == MAX_NESTING:
                raise Unreadable("is nested too deeply")
            self._open.append(node)
        elif isinstance(event, yaml.CollectionEndEvent):
            node = self._open.pop()
            self._check_mapping(node)
            self._add(node)

    def give_up(self, reason: str) -> None:
        message = f"This file could not be checked: {reason}."
        self.findings.append(Finding("config.unreadable", message))

    def _new_node(self, event: yaml.ScalarEvent | yaml.CollectionStartEvent) -> _Node:
        node = _Node(event.start_mark.line + 1 if event.start_mark else 0)
        if event.anchor:
            self._anchors[event.anchor] = node
        if event.tag:
            self._check_tag(node.line, event.tag)
        return node

    def _add(self, node: _Node) -> None:
        if not self._open:
            return
        parent = self._open[-1]
        parent.size += node.size
        if parent.size > MAX_EXPANDED_VALUES:
            raise Unreadable(f"has aliases that expand to more than {MAX_EXPANDED_VALUES:,} values")
        if parent.is_mapping and parent.key is None:
            parent.key = node
        elif parent.key:
            key, parent.key = parent.key.text or "", None
            parent.entries += 1
            if key in _TARGET_KEYS or key in _LOOSE_TARGET_KEYS:
                parent.targets.append((key, node))
            elif key in self._SETTINGS:
                parent.settings[key] = node

    def _check_tag(self, line: int, tag: str) -> None:
        prefix = _PYTHON_TAG.match(tag) or _HYPERPYYAML_TAG.match(tag)
        if prefix is None:
            return
        name = tag[prefix.end() :]
        if "." not in name and prefix[1] != "module":
            name = f"builtins.{name}"
        if prefix[1] in ("object/apply", "object/new"):  # these call it with any arguments
            if not builds_data(name):
                self._refuse(line, f"has a tag that calls {quoted(name)}")
        elif is_dangerous(name):
            self._refuse(line, f"has a tag that loads {quoted(name)}")

    def _check_resolvers(self, line: int, text: str) -> None:
        at = 0
        while resolver := _RESOLVER.search(text, at):
            ordinary = _ARITHMETIC if resolver[1] == "eval" else _ENVIRONMENT_VARIABLE
            if not (argument := ordinary.match(text, resolver.end())):
                self._refuse(line, f"has the resolver {quoted(resolver[1])} evaluate text")
                return
            at = argument.end()

    def _check_mapping(self, mapping: _Node) -> None:
        settings, is_root = mapping.settings, not self._open
        for key, value in mapping.targets:
            name = value.text
            computed = name is None or "${" in name
            if key in _LOOSE_TARGET_KEYS:
                if name and computed and (is_root or "params" in settings):
                    self._refuse(value.line, f"computes its {quoted(key)} while it loads")
                elif name and _is_dangerous_class(name):
                    self._refuse(value.line, f"makes a loader call {quoted(name)}")
            elif name is None or computed:
                self._refuse(value.line, f"computes its {quoted(key)} while it loads")
            elif name not in ("", "~", "???"):
                self._check_target(mapping, name, value.line)
        script = settings["download"].text if "download" in settings else None
        is_dataset = is_root and ("names" in settings or "nc" in settings)
        if is_dataset and script and not (self.findings or re.fullmatch(r"http\S+", script)):
            message = "Key 'download' holds a script, which Ultralytics runs if the data is absent."
            self.findings.append(Finding("repo.remote-code", message))

    def _check_target(self, mapping: _Node, name: str, line: int) -> None:
        path, trust = map(mapping.settings.get, ("path", "trust_remote_code"))
        if name in _LOOKUPS and mapping.entries == 2 and path and path.text:
            name = path.text  # it only fetches that name, for something else to call
        if is_dangerous(name):
            self._refuse(line, f"makes a loader call {quoted(name)}")
        elif trust and (trust.text or "").lower() not in ("false", "no", "off", "null", "~", "0"):
            self._refuse(trust.line, f"lets {quoted(name)} run a repo's own code")

    def _refuse(self, line: int, action: str) -> None:
        if len(self.findings) < MAX_FINDINGS:
            self.findings.append(Finding("yaml.code", f"Line {line:,} {action}."))


def _is_dangerous_class(text: str) -> bool:
    """Judge the value of a loose key, which may as well be a file's name or a metric's."""
    is_name = "." in text and is_python_name(text) and not _FILE_NAME.fullmatch(text)
    return is_name and is_dangerous(text) and not names_nothing(text)
