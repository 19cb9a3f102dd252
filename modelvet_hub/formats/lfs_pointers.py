"""Git LFS pointers: the few lines of text that a clone holds in place of a large file."""

import re

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.inspection import Candidate, Inspection
from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.rule import Rule
from modelvet_hub.model.wording import counted, human_size

RULE = Rule(
    "repo.lfs-pointer",
    "Git LFS pointer in place of a file",
    "A clone that was made without Git LFS holds a short text in place of each large file. A "
    "loader fails on it, and the real file has not been checked.",
    "In a git clone, run `git lfs pull`. If the Hub itself holds the pointer, the publisher has "
    "to upload the real file.",
    Severity.WARN,
    waivable=True,
)
_POINTER = re.compile(rb"(\xef\xbb\xbf)?\s*version https://(git-lfs|hawser)\.github\.com/spec/")


def by_content(head: bytes) -> bool:
    return bool(_POINTER.match(head))


FORMAT = Format("lfs-pointer", __name__, by_content=by_content, rules=(RULE,))


def inspect(file: Candidate) -> Inspection | None:
    if {"gguf", "safetensors"} & dict(file.hints.kinds).keys():
        return None  # their own checks refuse it, in these same words
    message = f"This file is {describe(file.head, file.source.size)}."
    return Inspection("unknown", (Finding(RULE.id, message),))


def describe(head: bytes, size: int) -> str:
    target = re.search(rb"^size (\d{1,18})\r?$", head, re.MULTILINE)
    real = f"a file of {human_size(int(target[1]))}" if target else "the real file"
    return f"a Git LFS pointer, {counted(size, 'byte')} of text that stand in for {real}"
