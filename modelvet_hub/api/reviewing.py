"""Works out what an update of the lock file changes, for the person who must approve it.

The lock file gives the earlier files and licence. The earlier findings, templates and settings are
read from the Hub at the locked commit, and are held to the locked digests.
"""

from __future__ import annotations

import difflib
import hashlib
import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from modelvet_core import GgufVerifier
from modelvet_hub import gate
from modelvet_hub.formats.configs.check import MAX_CONFIG_BYTES
from modelvet_hub.formats.gguf.chat_templates import KEEP as TEMPLATE_KEYS
from modelvet_hub.model.address import parse_address
from modelvet_hub.model.attestation import Pin
from modelvet_hub.model.errors import CouldNotCheck, WrongBytes, describe
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.observer import NoticesOnly
from modelvet_hub.model.quants import is_gguf_name
from modelvet_hub.model.reports import FileReport, Outcome, RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import quoted
from modelvet_hub.origins.origin import OpenFile, Query
from modelvet_hub.policy.policy import Policy
from modelvet_hub.report.changes import Change, Difference, FileChange, Kind, Remark, TemplateDiff
from modelvet_hub.system.workers import for_each
from modelvet_hub.trust.lockfile import Lock, LockedRepo

MAX_DIFF_LINES = 2_000  # of one template; a longer one is shown whole, since diffing is quadratic

_Key = tuple[str, str]
_HOLDS_TEMPLATES = re.compile(r"(?i).*(?:\.jinja2?|\.j2|config\.json|chat_template\.json|\.gguf)")
_SHARD = re.compile(r"-\d+-of-\d+")


def review(
    context: gate.Context,
    before: Mapping[_Key, LockedRepo],
    after: Mapping[_Key, LockedRepo],
    reports: Mapping[_Key, Sequence[RepoReport]],
) -> list[Change]:
    """Describe each entry that differs, and each new commit that was kept out of the lock."""
    context = replace(context, observer=NoticesOnly(context.observer))
    changes: dict[_Key, Change] = {}

    def describe_one(key: _Key) -> None:
        if change := _change(context, before.get(key), after.get(key), reports.get(key, ())):
            changes[key] = change

    for_each(describe_one, sorted(before.keys() | after.keys()), context.client.connections)
    return [changes[key] for key in sorted(changes)]


@dataclass
class _Version:
    """One commit of a repo, as far as it is locked or was asked for."""

    context: gate.Context
    repo: str
    commit: str
    pins: Mapping[str, Pin]
    reports: Sequence[RepoReport]

    @cached_property
    def files(self) -> dict[str, FileReport]:
        return {f.path: f for report in self.reports for f in report.files if f.path in self.pins}

    def remarks(self, paths: Collection[str] | None = None) -> dict[Remark, None]:
        """The findings in order, or only those about some files."""
        return {
            Remark(
                finding.rule, file.path if file else None, finding.message, finding.severity
            ): None
            for report in self.reports
            for file, finding in report.all_findings()
            if not finding.rule.startswith("lock.")
            and (not file or file.path in self.pins)
            and (paths is None or (file and file.path in paths))
        }

    def architecture(self) -> str | None:
        """Name the architectures that the weights state. A config's is among its settings."""
        stated = {str(f.summary.get("architecture", "")) for f in self.files.values()}
        return ", ".join(sorted(stated - {""})) or None

    def parameters(self) -> Counter[str]:
        """Count the parameters of each set of weights, under a name that its shards share."""
        counts: Counter[str] = Counter()
        for path, file in self.files.items():
            if isinstance(count := file.summary.get("parameters"), int):
                counts[_SHARD.sub("", path)] += count
        return counts

    @cached_property
    def _listing(self) -> Listing:
        return self.context.hub(parse_address(self.repo)).resolve(Query(self.commit, Selection()))

    def texts(self, path: str) -> tuple[dict[str, str], dict[str, str]]:
        """Read a file's chat templates by name, and the settings of a model's config by key."""
        if path not in self.pins:
            return {}, {}
        origin, listing = self.context.hub(parse_address(self.repo)), self._listing
        if path not in listing.entries:
            raise CouldNotCheck("The Hub no longer lists it.")
        with origin.turn():
            file = origin.open(listing, listing.entries[path])
            if is_gguf_name(path):
                return _gguf_templates(file), {}
            if file.entry.size > MAX_CONFIG_BYTES:
                raise CouldNotCheck(f"It is over {MAX_CONFIG_BYTES >> 20} MiB.")
            data = b"".join(file.stream(0, file.entry.size))
        if self.pins[path].sha256 not in ("", hashlib.sha256(data).hexdigest()):
            raise WrongBytes("The Hub sent other bytes than those that are pinned.")
        if not path.lower().endswith(".json"):
            return {"": data.decode(errors="backslashreplace")}, {}
        document = json.loads(data)
        values = dict(_leaves(document, ""))
        templates = {key: str(value) for key, value in values.items() if "chat_template" in key}
        if posixpath.basename(path) not in ("config.json", "adapter_config.json"):
            return templates, {}
        settings = {key: json.dumps(value) for key, value in values.items() if key not in templates}
        return templates, settings


def _change(
    context: gate.Context,
    old: LockedRepo | None,
    new: LockedRepo | None,
    reports: Sequence[RepoReport],
) -> Change | None:
    if new is None:
        assert old
        return Change(old.manifest.repo, old.revision, Kind.REMOVED, old.commit, None)
    name, latest = new.manifest.repo, next((r for r in reports if r.commit), None)
    if latest is None or latest.commit is None:
        return None
    kind, pins = Kind.UPDATED if old else Kind.ADDED, new.manifest.files
    if latest.commit != new.commit:
        kind = Kind.KEPT_OUT
        taken = (f for r in reports for f in r.files if f.outcome is not Outcome.SKIPPED)
        pins = {file.path: Pin(file.size, file.sha256 or "") for file in taken}
        for path, pin in new.manifest.files.items():
            if pins.get(path) == Pin(pin.size, ""):  # its digest was never learned
                pins[path] = pin
    elif old and (old.commit, old.manifest) == (new.commit, new.manifest):
        return None
    now = _Version(context, name, latest.commit, pins, reports)
    change = Change(name, new.revision, kind, old.commit if old else None, now.commit)
    if kind is Kind.KEPT_OUT and not pins:
        change.unread.append("The check ended before any file was read.")
        if new.license != latest.license:
            change.license = Difference(new.license or "unknown", latest.license)
        change.new_findings += now.remarks()
        return change
    _compare_files(change, old.manifest.files if old else {}, pins)
    if old is None:
        change.license = Difference(None, latest.license) if latest.license else None
        _compare_headers(change, replace(now, pins={}, reports=()), now)
    elif old.commit == now.commit:
        change.new_findings += now.remarks(pins.keys() - old.manifest.files.keys())
    else:
        _compare_commits(change, _earlier(context, old), now, old.license)
    return change


def _earlier(context: gate.Context, entry: LockedRepo) -> _Version:
    """Audit the locked commit again. If today's policy refuses it unread, use the default one."""
    for policy in (context.policy, Policy()):
        bound = replace(context, policy=policy, lock=Lock((entry,)))
        report = gate.vet(bound, gate.Request(context.hub(entry.address))).report
        if report.files or report.outcome is not Outcome.REJECTED:
            break
    return _Version(context, entry.manifest.repo, entry.commit, entry.manifest.files, [report])


def _compare_files(change: Change, old: Mapping[str, Pin], new: Mapping[str, Pin]) -> None:
    for path in sorted(old.keys() | new.keys()):
        before, after = old.get(path), new.get(path)
        if before != after:
            file = FileChange(path, before.size if before else None, after.size if after else None)
            change.files.append(file)
            if after and path.lower().endswith((".py", ".pyc")):
                change.remote_code.append(file)


def _compare_commits(change: Change, old: _Version, new: _Version, license: str | None) -> None:
    (earlier,), now = old.reports, next(each for each in new.reports if each.commit).license
    is_readable = not any(earlier.all_errors()) and bool(earlier.commit)
    license = license or earlier.license
    if not is_readable:
        why = next((error for _, error in earlier.all_errors()), "")
        change.unread.append(
            f"The earlier commit could not be read, so what follows is all of the new one. {why}"
        )
        license = license or "unknown"
        old = replace(old, pins={}, reports=())
    if license != now:
        change.license = Difference(license, now)
    _compare_headers(change, old, new)
    diffs: dict[tuple[str, ...], list[str]] = defaultdict(list)
    templates: tuple[dict[str, str], dict[str, str]] = ({}, {})
    for path in (file.path for file in change.files if _HOLDS_TEMPLATES.fullmatch(file.path)):
        try:
            versions = old.texts(path), new.texts(path)
        except (CouldNotCheck, WrongBytes, ValueError, RecursionError) as error:
            reason = str(error) if isinstance(error, WrongBytes) else describe(error)
            change.unread.append(f"{quoted(path)} could not be compared. {reason}")
            continue
        for side, (found, _) in zip(templates, versions, strict=True):
            side.update({f"{path} {name}".strip(): text for name, text in found.items()})
        before, after = versions[0][1], versions[1][1]
        for key in sorted(before.keys() | after.keys()):
            if before.get(key) != after.get(key):
                change.settings[f"{path} {key}"] = Difference(before.get(key), after.get(key))
    for place, lines in _template_diffs(*templates):
        diffs[lines].append(place)
    change.templates += (TemplateDiff(places, list(lines)) for lines, places in diffs.items())


def _compare_headers(change: Change, old: _Version, new: _Version) -> None:
    if old.architecture() != new.architecture():
        change.architecture = Difference(old.architecture(), new.architecture())
    before, after = old.parameters(), new.parameters()
    if len(before) == len(after) == 1:  # the one model, even if its file was renamed
        before = Counter(dict(zip(after, before.values(), strict=True)))
    for name, count in after.items():
        if before.get(name) != count:
            change.parameters[name] = Difference(before.get(name), count)
    earlier, now = old.remarks(), new.remarks()
    change.new_findings += (remark for remark in now if remark not in earlier)
    change.gone_findings += (remark for remark in earlier if remark not in now)


def _template_diffs(
    old: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Diff the templates place by place. One that moved is compared with what it was before."""
    gone, added = old.keys() - new.keys(), new.keys() - old.keys()
    if len(gone) == len(added) == 1:
        moved = dict(old)
        moved[added.pop()] = moved.pop(gone.pop())
        old = moved
    for place in sorted(old.keys() | new.keys()):
        before, after = _lines(old.get(place)), _lines(new.get(place))
        if max(len(before), len(after)) > MAX_DIFF_LINES and before != after:
            yield place, (*(f"-{line}" for line in before), *(f"+{line}" for line in after))
        elif lines := tuple(difflib.unified_diff(before, after, lineterm="", n=2)):
            yield place, lines[2:]


def _lines(template: str | None) -> list[str]:
    """Split a template into lines. Many are one long line, which is cut after each tag."""
    lines = [] if template is None else template.split("\n")
    cut = (re.split(r"(?<=%\})(?=.)", line) if len(line) > 160 else [line] for line in lines)
    return [piece for pieces in cut for piece in pieces]


def _leaves(value: object, key: str) -> Iterator[tuple[str, object]]:
    """Flatten a JSON value, as in `text_config.hidden_size`. Named templates count as a table."""
    if isinstance(value, list) and key.endswith("chat_template"):
        with suppress(TypeError, KeyError):
            value = {each["name"]: each["template"] for each in value}
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _leaves(member, f"{key}.{name}" if key else name)
    elif value is not None:
        yield key, value


def _gguf_templates(file: OpenFile) -> dict[str, str]:
    size, start = file.entry.size, 0
    verifier = GgufVerifier(size, keep=TEMPLATE_KEYS)
    while not verifier.done and start < size:
        end = min(size, 2 * start + (1 << 20))
        for chunk in file.stream(start, end):
            if not verifier.done:
                verifier.feed(chunk)
        start = end
    if not (verifier.done and (summary := verifier.report.summary)):
        raise CouldNotCheck("Its header is not valid.")
    return {
        entry.key: entry.data.decode(errors="backslashreplace")
        for entry in summary.metadata
        if entry.key.startswith(tuple(TEMPLATE_KEYS)) and entry.count is None
    }
