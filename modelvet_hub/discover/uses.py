"""What the readers find, whether a string names a repo, and the list that is printed."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from modelvet_hub.model.address import DEFAULT_REVISION, Address, is_repo_id, parse_address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.wording import quoted, visible

MAX_PLACES_SHOWN = 10

_HUB_ADDRESS = re.compile(r"hf://|(?:https?://)?(?:huggingface\.co|hf\.co)/")
_DOWNLOAD_ADDRESS = re.compile(
    r"https://(?:huggingface\.co|hf\.co)/(?!datasets/|spaces/)\S+/resolve/[^\s{}]+/[^\s{}/]+"
)
# The Hub no longer makes repos without a publisher. These are the families that it once made.
_OLD_NAME = re.compile(
    r"(?:distil)?gpt2(?:-(?:medium|large|xl))?|openai-gpt|ctrl|t5-(?:small|base|large|3b|11b)"
    r"|(?:albert|bert|camembert|distilbert|distilroberta|roberta|xlm-roberta|xlnet)"
    r"-(?:base|x*large)(?:-[\w-]+)?|xlm-[cm]lm-[\w-]+|transfo-xl-wt103"
)
_USUAL_FOLDER = re.compile(
    r"(?i)(?:(?:saved|trained|pretrained|local|my)[_-]?)?"
    r"(?:models?|checkpoints?|ckpts?|weights|outputs?|out|results?|runs?|logs?|saves?|data|cache"
    r"|tmp|temp|artifacts|experiments|configs?|assets|build|dist|src|path|adapters?|exports?)"
    r"(?:[_-]dir)?/.*|your[_-].*|.*/checkpoint-\d+"
)
_FILE_NAME = re.compile(
    r"(?i).*\.(?:bin|ckpt|gguf|h5|joblib|jsonl?|keras|model|npz|onnx|pb|pkl|pth?|py|safetensors"
    r"|tflite|toml|txt|ya?ml|zip)"
)
# Media types and the models of hosted APIs have the same shape as a repo's name.
_LOOK_ALIKE = re.compile(
    r"(?i)(?:application|audio|font|image|message|multipart|text|video|n|anthropic|azure|bedrock"
    r"|gemini|groq|ollama(?:_chat)?|openrouter|vertex_ai|x-?ai)/.*"
    r"|openai/(?:gpt-\d|o\d|text-|chatgpt|dall-e).*|google/gemini.*"
)


class Takes(Enum):
    """What the place where a string stands would accept, which says how to read the string."""

    REPO = auto()  # only a repo, as `hf_hub_download` does
    REPO_OR_PATH = auto()  # as `from_pretrained` does
    ANYTHING = auto()  # as a config's `model` key does


@dataclass(frozen=True)
class Use:
    """A line that names a repo, and perhaps some of its files."""

    path: str
    line: int
    address: Address
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gap:
    """A place that may use a repo which the list lacks."""

    path: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.reason}"


Found = Use | Gap


@dataclass(frozen=True)
class SourceFile:
    """The file that is being read, and the file or folder that the user named."""

    path: str
    root: Path

    def gap(self, line: int, reason: str) -> Gap:
        return Gap(self.path, line, reason)

    def uses(
        self,
        line: int,
        name: str,
        takes: Takes,
        *,
        revision: str | None = None,
        repo_type: str | None = None,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> Iterator[Found]:
        """Yield the use that a string stands for, or nothing if it names no repo."""
        if not _HUB_ADDRESS.match(name):
            repo = re.split("[@:]", name)[0]
            if takes is not Takes.REPO and self._is_no_repo(repo):
                return
            if takes is not Takes.REPO and "/" not in repo and not is_old_name(repo):
                if takes is Takes.REPO_OR_PATH:
                    yield self.gap(
                        line, f"{quoted(name)} has no publisher, so it is taken for a folder."
                    )
                return
        try:
            address = parse_address(name)
            if revision or repo_type:
                address = address.with_options(revision, repo_type)
        except UsageError as error:
            if takes is not Takes.ANYTHING or revision:
                yield self.gap(line, str(error))
            return
        if address.path:
            is_folder = "/tree/" in name
            include = [glob.escape(address.path) + "/*" * is_folder]
        pinned = None if address.revision == DEFAULT_REVISION else address.revision
        if address.path or address.revision != pinned:
            address = replace(address, revision=pinned, path=None)
        yield Use(self.path, line, address, tuple(include), tuple(exclude))

    def _is_no_repo(self, name: str) -> bool:
        if not is_repo_id(name) or _LOOK_ALIKE.fullmatch(name):
            return True
        if _USUAL_FOLDER.fullmatch(name) or _FILE_NAME.fullmatch(name):
            return True
        # A loader prefers a folder of that name, which it looks for where the program is started.
        starts = (os.path.dirname(self.path), self.root)  # noqa: PTH120
        return "/" in name and any(os.path.exists(os.path.join(s, name)) for s in starts)  # noqa: PTH110, PTH118


def is_old_name(name: str) -> bool:
    """Tell whether this is a repo from before the Hub had publishers, such as `gpt2`."""
    return _OLD_NAME.fullmatch(name) is not None


def is_download_address(text: str) -> bool:
    """Tell whether this is the address that one file of a model is downloaded from."""
    return _DOWNLOAD_ADDRESS.fullmatch(text) is not None


def repo_list(uses: Iterable[Use]) -> str:
    """Write a list that `-r` reads: a line for each request, with its places in the comment."""
    places: dict[str, dict[str, None]] = {}
    for use in uses:
        place = f"{visible(use.path.replace(os.sep, '/'))}:{use.line}"
        places.setdefault(_request(use), {})[place] = None
    lines = []
    for request in sorted(places, key=str.lower):
        shown = list(places[request])[:MAX_PLACES_SHOWN]
        if more := len(places[request]) - len(shown):
            shown.append(f"and {more:,} more")
        lines.append(f"{request}  # {', '.join(shown)}\n")
    return "".join(lines)


def _request(use: Use) -> str:
    address = use.address
    words = [address.name]
    if address.revision:
        words[0] += "@" + re.sub("[%:]", lambda mark: f"%{ord(mark[0]):02X}", address.revision)
    if address.quant:
        words[0] += f":{address.quant}"
    for option, patterns in (("--include", use.include), ("--exclude", use.exclude)):
        # A list has no way to spell these characters, so a wildcard stands for each.
        spelled = (re.sub('["#\\\\\u2018-\u201f]|^-', "?", each) for each in patterns if each)
        words += (f'{option} "{each}"' for each in spelled)
    return visible(" ".join(words))
