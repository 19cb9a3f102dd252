"""Reading the repos to audit or lock, from arguments and from the lists that people keep for CI."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from modelvet_hub.model.address import Address, parse_address
from modelvet_hub.model.errors import UsageError, describe
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import quoted
from modelvet_hub.trust.lockfile import Lock

MAX_LIST_BYTES = 8 << 20
_MAX_FAULTS_SHOWN = 10
_COMMENT = re.compile(r"(^|\s)#.*")
_START_OF_OPTIONS = re.compile(r"\s(?=--)")
# As `discover` writes it: the first place that uses the repo, and perhaps more after a comma.
_PLACE_IN_COMMENT = re.compile(r"\s#\s+(\S.{0,1023}?):([1-9]\d{0,8})(?:,|\s*$)")
_EVERYTHING = Selection()


@dataclass(frozen=True)
class Target:
    """One repo to check, and the files of it that are wanted."""

    address: Address
    selection: Selection
    origin: tuple[str, int] | None = None  # the line that uses the repo, or else the list's own

    @property
    def part(self) -> str | None:
        """The quantisation tag or the path in the address, which reports show beside the repo."""
        return self.address.quant or self.address.path

    @property
    def key(self) -> tuple[Address, object]:
        """A value that is equal for two spellings of the same request."""
        address, selection = self.address, self.selection
        quant = address.quant and address.quant.upper()
        return (
            replace(address, repo=address.repo.lower(), revision=address.ref, quant=quant),
            (frozenset(selection.include), frozenset(selection.exclude), selection.minimal),
        )


def gather(
    arguments: Iterable[str], lists: Sequence[str], endpoint: str, for_all: Selection = _EVERYTHING
) -> list[Target]:
    """Read the arguments and then the lists' lines, in order and without repeats.

    The patterns and `minimal` of `for_all` are added to those of every target.
    """
    parse = partial(_parse_target, endpoint=endpoint, for_all=for_all)
    targets = list(map(parse, arguments))
    for name in lists:
        listed = list(_read_list(name, parse))
        if not listed:
            raise UsageError(f"The list {_title(name)} names no repo, so nothing can be checked.")
        targets += listed
    if not targets:
        raise UsageError("Name at least one repo, or a list of them with -r.")
    unique: dict[object, Target] = {}
    for target in targets:
        first = unique.setdefault(target.key, target)
        unique[target.key] = replace(first, origin=first.origin or target.origin)
    return list(unique.values())


def gather_set(
    arguments: Sequence[str],
    lists: Sequence[str],
    endpoint: str,
    for_all: Selection,
    lock: Lock | None,
) -> list[Target]:
    """Like `gather`. Where no repo and no list is named, a lock stands for all its entries."""
    if arguments or lists or lock is None:
        return gather(arguments, lists, endpoint, for_all)
    if not lock.repos:
        raise UsageError("The lock file pins no repo.")
    return [Target(entry.address, for_all) for entry in lock.repos]


def shard(targets: Iterable[Target], spec: str) -> list[Target]:
    """Keep the targets of shard `I/N`.

    A repo's shard depends on its name alone, so editing the list moves no other repo.
    """
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", spec)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError("--shard takes I/N with I from 1 to N, such as 2/4.")
    index, count = int(match[1]) - 1, int(match[2])
    return [
        target
        for target in targets
        if int.from_bytes(hashlib.sha256(target.key[0].name.encode()).digest()) % count == index
    ]


def _parse_target(text: str, endpoint: str, for_all: Selection) -> Target:
    """Read an address and the options that may follow it."""
    address_text, *rest = _START_OF_OPTIONS.split(text.strip(), maxsplit=1)
    address = parse_address(address_text, endpoint)
    patterns = {"--include": [*for_all.include], "--exclude": [*for_all.exclude]}
    minimal = for_all.minimal
    words = iter(_split_options(rest[0]) if rest else ())
    for word in words:
        option, equals, value = word.partition("=")
        if word == "--minimal":
            minimal = True
        elif option in patterns:
            value = value if equals else next(words, "")
            if not value or value.startswith("--"):
                raise UsageError(f'{option} needs a pattern, such as "onnx/*".')
            patterns[option].append(value)
        else:
            raise UsageError(
                f"{quoted(word)} cannot follow a repo. These can, each as often as needed: "
                "--include GLOB, --exclude GLOB and --minimal."
            )
    include, exclude = patterns.values()
    return Target(address, Selection.of(address, (), include, exclude, minimal))


def _split_options(text: str) -> list[str]:
    # A pattern that kept such marks would match nothing, and exclude nothing, in silence.
    if mark := re.search(r"[\u2018-\u201f\\]", text):
        raise UsageError(f'Patterns take plain quotes (") and forward slashes, not {mark[0]}.')
    try:
        return shlex.split(text)
    except ValueError:
        raise UsageError("A quotation mark is not closed.") from None


def _read_list(name: str, parse: Callable[[str], Target]) -> Iterator[Target]:
    faults = []
    for number, line in enumerate(re.split(r"\r\n?|\n", _text_of(name)), start=1):
        if text := _COMMENT.sub("", line.lstrip("\ufeff")).strip():
            try:
                yield replace(parse(text), origin=_origin(line, name, number))
            except UsageError as error:
                faults.append(f"{_title(name)}, line {number}: {error}")
                if len(faults) == _MAX_FAULTS_SHOWN:
                    break
    if faults:
        raise UsageError("\n".join(faults))


def _origin(line: str, name: str, number: int) -> tuple[str, int] | None:
    """Give the place that a line's comment names, if that file is there, and else the line."""
    if place := _PLACE_IN_COMMENT.search(line):
        for path in (Path(place[1]), Path(name).parent / place[1]):
            if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a name too long
                return str(path), int(place[2])
    return None if name == "-" else (name, number)


def _text_of(name: str) -> str:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            data = file.read(MAX_LIST_BYTES + 1)
        if len(data) > MAX_LIST_BYTES:
            raise UsageError(f"The list {_title(name)} is over {MAX_LIST_BYTES >> 20} MiB.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read the list: {describe(error)}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The list {_title(name)} is not UTF-8 text. Save it as UTF-8.") from None


def _title(name: str) -> str:
    return "standard input" if name == "-" else name
