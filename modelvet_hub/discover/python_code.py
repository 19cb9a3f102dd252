"""Finds the calls in Python code that download from the Hub. `LOADERS` is the table of them."""

from __future__ import annotations

import ast
import glob
import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from modelvet_hub.discover.commands import read_command
from modelvet_hub.discover.constants import (
    SCOPES,
    UNKNOWN,
    Scope,
    items,
    keywords_of,
    parse,
    strings,
)
from modelvet_hub.discover.uses import Found, SourceFile, Takes, is_download_address, is_old_name
from modelvet_hub.model.wording import quoted


@dataclass(frozen=True)
class Loader:
    """How a function takes the name of a repo."""

    keywords: tuple[str, ...]
    position: int | None = 0
    takes: Takes = Takes.REPO_OR_PATH
    packages: tuple[str, ...] = ()  # where it must come from, if others use its name too
    publisher: str | None = None  # what it puts before a name that has no slash
    file_position: int | None = None
    others: tuple[str, ...] = ()  # keywords that may each name one more repo


_PRETRAINED = Loader(
    (
        "pretrained_model_name_or_path",
        "pretrained_model_or_path",
        "pretrained_model_name_or_path_or_dict",
        "pretrained_model_link_or_path",
        "model_name_or_path",
        "model_id",
        "model_name",
        "repo_id",
        "identifier",
    )
)
_ADAPTER = Loader(("model_id", "peft_model_id"), position=1)
_ONE_FILE = Loader(("repo_id",), takes=Takes.REPO, file_position=1)
_SNAPSHOT = Loader(("repo_id",), takes=Takes.REPO)
_VLLM = Loader(("model",), packages=("vllm",), others=("tokenizer",))
_SENTENCES = Loader(("model_name_or_path", "model_name"), publisher="sentence-transformers")
_TIMM = Loader(("model_name",), packages=("timm", "open_clip"))
_TRAINER = Loader(("model",), takes=Takes.ANYTHING, packages=("trl",))

LOADERS = {
    "from_pretrained": _PRETRAINED,
    "from_single_file": _PRETRAINED,
    "load_lora_weights": _PRETRAINED,
    "load_ip_adapter": _PRETRAINED,
    "load_textual_inversion": _PRETRAINED,
    "load_adapter": Loader(_ADAPTER.keywords),
    "hf_hub_download": _ONE_FILE,
    "safe_hf_hub_download": _ONE_FILE,
    "cached_file": Loader(("path_or_repo_id",), file_position=1),
    "snapshot_download": _SNAPSHOT,
    "safe_snapshot_download": _SNAPSHOT,
    "pipeline": Loader(("model",), 1, packages=("transformers", "optimum"), others=("tokenizer",)),
    "SentenceTransformer": _SENTENCES,
    **dict.fromkeys(("SparseEncoder", "MultiVectorEncoder"), Loader(_SENTENCES.keywords)),
    "CrossEncoder": Loader(_SENTENCES.keywords, publisher="cross-encoder"),
    "Transformer": Loader(_SENTENCES.keywords, packages=("sentence_transformers",)),
    "HuggingFaceEmbeddings": Loader(("model_name", "model"), None, publisher=_SENTENCES.publisher),
    "HuggingFaceEmbedding": Loader(("model_name",)),
    "from_model_id": Loader(("model_id",)),
    "from_hparams": Loader(("source",)),
    "LLM": _VLLM,
    "EngineArgs": _VLLM,
    "AsyncEngineArgs": _VLLM,
    "Engine": Loader(("model_path",), None, packages=("sglang",)),
    "load": Loader(("path_or_hf_repo",), packages=("mlx_lm", "mlx_vlm")),
    "WhisperModel": Loader(("model_size_or_path",), packages=("faster_whisper",)),
    **dict.fromkeys(("create_model", "create_model_and_transforms"), _TIMM),
    "create_model_from_pretrained": _TIMM,
    **dict.fromkeys(("SFTTrainer", "DPOTrainer", "GRPOTrainer", "RewardTrainer"), _TRAINER),
}
_STARTS_A_PROGRAM = re.compile(r"subprocess\.(?:run|call|check_call|check_output|Popen)|os\.system")
_FILE_KEYWORDS = ("filename", "gguf_file", "weight_name")
_JOINS_MODELS = re.compile(
    r"from_\w+_pretrained|from_pretrained_\w+"
)  # as an encoder and a decoder
# Only the lines that hold one of these are looked at, which spares most of each syntax tree.
_MARKS = [name for name in LOADERS if not any(other in name for other in LOADERS if other != name)]
_MARKS += ["_pretrained(", "name_or_path=", "/resolve/", "subprocess.", "os.system"]
_NEW_NAME = re.compile(r"\w* +as +(\w+)")


def read_python(text: str, source: SourceFile) -> Iterator[Found]:
    return read_tree(parse(text), text, source)


def read_tree(tree: ast.Module, text: str, source: SourceFile) -> Iterator[Found]:
    """Read a parsed module. `text` must have each call on the line that the tree gives it."""
    marks, lines = list(_MARKS), set()
    for mark in filter(text.__contains__, marks):
        line, start = 1, 0
        while (at := text.find(mark, start)) >= 0:
            line += text.count("\n", start, at)
            lines.add(line)
            start = at + len(mark)
            if (renamed := _NEW_NAME.match(text, start)) and renamed[1] not in marks:
                marks.append(renamed[1])
    if lines:
        yield from _visit(tree, Scope(tree, source), sorted(lines))


def _visit(tree: ast.AST, module: Scope, lines: Sequence[int]) -> Iterator[Found]:
    pending = [(tree, module)]
    while pending:
        node, scope = pending.pop()
        if isinstance(node, ast.Call):
            yield from _read_call(node, scope)
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str) and is_download_address(node.value):
                yield from scope.source.uses(node.lineno, node.value, Takes.REPO)
            continue
        elif isinstance(node, ast.Name | ast.Import | ast.ImportFrom):
            continue
        elif isinstance(node, SCOPES):
            scope = scope.inner(node)
        for child in reversed(list(ast.iter_child_nodes(node))):
            if last := getattr(child, "end_lineno", None):
                decorators = getattr(child, "decorator_list", None)
                index = bisect_left(lines, (decorators[0] if decorators else child).lineno)  # type: ignore[union-attr]
                if index == len(lines) or lines[index] > last:
                    continue
            pending.append((child, scope))


def _read_call(call: ast.Call, scope: Scope) -> Iterator[Found]:
    spelled = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    qualified = scope.qualified_name(call.func)
    name = qualified.rpartition(".")[2] or spelled
    if _STARTS_A_PROGRAM.fullmatch(qualified) and call.args:
        words = [each if isinstance(each, str) else "$_" for each in items(call.args[0], scope)]
        yield from read_command(
            words[0].split() if len(words) == 1 else words, call.lineno, scope.source
        )
    if not (loader := LOADERS.get(name)):
        yield from _read_other_call(call, scope, name)
        return
    if loader.packages and qualified.partition(".")[0] not in loader.packages:
        # A snippet may lack its import, and `import *` hides one.
        unbound = isinstance(call.func, ast.Name) and scope.lookup(spelled, 0)[1] == [UNKNOWN]
        if not unbound or name not in ("pipeline", "LLM"):
            return
    if name == "from_pretrained":
        owner = getattr(call.func, "value", None)
        kind = getattr(owner, "id", None) or getattr(owner, "attr", "")
        if kind == "Embedding":  # torch's, which takes a tensor
            return
        if re.match(r"Peft(Mixed)?Model", kind):
            loader = _ADAPTER
    yield from _Call(call, scope, name, loader).found()


def _read_other_call(call: ast.Call, scope: Scope, name: str) -> Iterator[Found]:
    """Read a function that is not in the table, but whose name or keywords give it away."""
    keywords = (each.arg or "" for each in call.keywords)
    loaders = [Loader((word,), None) for word in keywords if word.endswith("name_or_path")]
    if _JOINS_MODELS.fullmatch(name):
        loaders += (Loader((), position) for position in range(len(call.args)))
    for loader in loaders:
        yield from _Call(call, scope, name, loader).found()


class _Call:
    """One call of a loader."""

    def __init__(self, node: ast.Call, scope: Scope, name: str, loader: Loader) -> None:
        self._node, self._scope, self._name, self._loader = node, scope, name, loader
        self._keywords = keywords_of(node, scope)
        self._unknown: list[str] = []

    def found(self) -> Iterator[Found]:
        loader, source, line = self._loader, self._scope.source, self._node.lineno
        argument = self._argument(loader.keywords, loader.position)
        if argument is None:
            if loader.takes is not Takes.ANYTHING:
                yield source.gap(
                    line, f"{self._name}() names no repo here, and may load a default."
                )
            return
        names = self._strings(argument, "repo" if loader.takes is not Takes.ANYTHING else None)
        if loader is _TIMM:
            names = list(self._timm_repos(names))
        if names:
            yield from self._uses(names)
        for other in filter(None, map(self._keywords.get, loader.others)):
            for name in self._strings(other, None):
                if name not in names:
                    yield from source.uses(line, name, Takes.REPO_OR_PATH)
        for unknown in self._unknown:
            yield source.gap(line, f"Cannot work out {unknown} in {self._name}().")

    def _uses(self, names: Sequence[str]) -> Iterator[Found]:
        loader, keywords = self._loader, self._keywords
        revisions = self._strings(keywords.get("revision"), "revision")
        repo_types = self._strings(keywords.get("repo_type"), "repo type")
        include = self._files() or self._patterns("allow_patterns")
        exclude = self._patterns("ignore_patterns")
        for name, revision, kind in product(names, revisions or [""], repo_types or [""]):
            if (
                loader.publisher
                and re.fullmatch(r"\w+-[\w.-]+|LaBSE", name)
                and not is_old_name(name)
            ):
                name = f"{loader.publisher}/{name}"
            yield from self._scope.source.uses(
                self._node.lineno,
                name,
                loader.takes,
                revision=revision,
                repo_type=kind,
                include=include,
                exclude=exclude,
            )

    def _argument(self, keywords: Sequence[str], position: int | None) -> ast.expr | None:
        for keyword in keywords:
            if keyword in self._keywords:
                return self._keywords[keyword]
        arguments = self._node.args
        return arguments[position] if position is not None and position < len(arguments) else None

    def _strings(self, node: ast.expr | None, what: str | None, many: bool = False) -> list[str]:
        """Return the strings that an argument can be. If it can be more, note `what` as unknown."""
        if node is None:
            return []
        values = (items if many else strings)(node, self._scope)
        known = [value for value in values if isinstance(value, str)]
        if UNKNOWN in values and what:
            which = "every value of the" if known else "the"
            self._unknown.append(f"{which} {what} {quoted(ast.unparse(node), 60)}")
            if many:
                return []  # all files, rather than too few
        return known

    def _patterns(self, keyword: str) -> list[str]:
        return self._strings(self._keywords.get(keyword), "patterns", many=True)

    def _files(self) -> list[str]:
        argument = self._argument(_FILE_KEYWORDS, self._loader.file_position)
        if not (names := self._strings(argument, "file", many=True)):
            return []
        before = len(self._unknown)
        folders = self._strings(self._keywords.get("subfolder"), "folder", many=True)
        if len(self._unknown) > before:
            return []
        paths = [posixpath.join(*pair) for pair in product(folders or [""], names)]
        if self._loader is _ONE_FILE:
            return list(map(glob.escape, paths))
        return paths + self._patterns("additional_files")  # llama-cpp-python takes patterns

    def _timm_repos(self, names: Sequence[str]) -> Iterator[str]:
        """Name the repos of timm's models. For a name with no `.tag`, only timm knows which."""
        flag = self._argument(["pretrained"], 1)
        downloads = flag is not None and any(strings(flag, self._scope))
        for name in names:
            if name.startswith(("hf_hub:", "hf-hub:")):
                yield name.partition(":")[2]
            elif downloads and "." in name and ":" not in name:
                yield f"timm/{name.removeprefix('timm/')}"
            elif downloads:
                self._unknown.append(f"which repo holds the weights of {quoted(name)}")
