"""Which files can be delivered as safetensors, and what that does to their findings.

The inspect step notes in each pickle's facts whether it could be converted, whatever the policy,
so that a refusal can offer conversion. The decide step asks `Conversions` for the rest.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from modelvet_core import Profile
from modelvet_hub.formats.budget import Budget
from modelvet_hub.formats.inspection import HEAD_BYTES, Inspection, Role, Source
from modelvet_hub.formats.sources import OutOfRequests
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.model.conversion import Conversion, Converted
from modelvet_hub.model.converted_names import (
    converted_name,
    is_loader_source,
    usual_name,
    usual_names,
)
from modelvet_hub.model.errors import Denial, HubDenied
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry, path_fault
from modelvet_hub.model.plan import Reason
from modelvet_hub.model.reports import FileReport, Outcome
from modelvet_hub.model.wording import quoted

_TENSORS_ONLY = "pickle.tensors-only"
# A pickle has "sizes" if it can be converted, "done" if it has been, and otherwise "reason".
# A converted file has "source".
_FACTS = "convert"
_SOURCE_IN_HEADER = re.compile(rb'"modelvet\.source_sha256":"([0-9a-f]{64})"')
_MAX_REPLAYED_BYTES = 4 << 20


class NotConverted(HubDenied):
    """A converted name was asked for, and its source passes but cannot be converted."""


class Replaying:
    """A source that answers a repeated read from memory, so that it costs no request."""

    def __init__(self, source: Source) -> None:
        self._source, self._room = source, 0 if source.cheap else _MAX_REPLAYED_BYTES
        self._reads: dict[tuple[int, int], bytes] = {}
        self.size, self.head, self.cheap = source.size, source.head, source.cheap

    def read(self, offset: int, length: int) -> bytes:
        if (data := self._reads.get((offset, length))) is None:
            data = self._source.read(offset, length)
            self._room -= len(data)
            if self._room >= 0:
                self._reads[offset, length] = data
        return data

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        return self._source.chunks(start, end)


def with_conversion_facts(inspection: Inspection, source: Source, profile: Profile) -> Inspection:
    """Add to a tensors-only pickle's inspection how large it converts, or why it does not.

    A converted file's inspection gets the digest of its source.
    """
    if inspection.format == "safetensors":
        named = _SOURCE_IN_HEADER.search(source.head[:HEAD_BYTES])
        return _with_facts(inspection, {"source": named[1].decode()}) if named else inspection
    if [finding.rule for finding in inspection.findings] != [_TENSORS_ONLY] or inspection.unread:
        return inspection
    if inspection.format != "pickle":
        return _with_facts(inspection, {"reason": "is an archive with a checkpoint inside"})
    # Imported here, as the checks are, so that a repo without pickles does not wait for it.
    from modelvet_hub.convert.checkpoint import read_checkpoint
    from modelvet_hub.convert.values import Unconvertible
    from modelvet_hub.convert.writer import checked_sizes

    try:
        # This repeats the work of the pickle's check, which the repo's budget has paid for.
        with Budget(math.inf).in_force():
            facts: dict[str, object] = {"sizes": checked_sizes(read_checkpoint(source), profile)}
    except Unconvertible as reason:
        facts = {"reason": str(reason)}
    except OutOfRequests:
        facts = {"reason": "has too large a header"}
    return _with_facts(inspection, facts)


def _with_facts(inspection: Inspection, facts: dict[str, object]) -> Inspection:
    return replace(inspection, facts={**inspection.facts, _FACTS: facts})


def related_digests(examined: Examined | None) -> Iterator[str]:
    """Yield the digest of what a file was converted to or from. A ban on that covers the file."""
    if examined and examined.file.conversion:
        yield str(examined.file.conversion.result.etag)
    if examined and (source := _facts_of(examined).get("source")):
        yield source


def inspection_of_source(conversion: Conversion) -> Inspection:
    """Stand in for the inspection of a file that was converted earlier, and is not here to read."""
    if shards := conversion.shards:
        references = dict.fromkeys(shards, Role.WEIGHTS)
        return Inspection("index", facts={"index": shards}, references=references)
    finding = Finding(_TENSORS_ONLY, "This file is a pickle that only rebuilds tensors.")
    return Inspection("pickle", (finding,), facts={_FACTS: {"done": True}})


def shards_to_read(evidence: Evidence) -> set[str]:
    """Find the unselected shards that decide whether a selected index can be converted."""
    indexes = _indexes(evidence) if _is_asked_for(evidence) else {}
    return {shard for shards in indexes.values() for shard in shards} - evidence.plan.taken.keys()


class Conversions:
    """The conversions that are possible among a plan's files. They are made only if asked for."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._is_on = evidence, _is_asked_for(evidence)
        self._paths = evidence.listing.all_paths
        self._reasons: dict[str, str] = {}
        self.possible: dict[str, Converted] = {}
        for path in evidence.plan.taken:
            self._add_file(path, evidence.files[path])
        self._fit_siblings = {
            path
            for path, sibling in evidence.siblings.items()
            if _facts_of(sibling).keys() & {"sizes", "done"} and path not in evidence.plan.left_out
        }
        for path, shards in _indexes(evidence).items():
            self._add_index(path, shards)
        self.planned = self.possible if self._is_on else {}

    def findings(self, path: str, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Say of a file that it is converted, or why it is not. Other findings pass through."""
        if path in self.planned:
            yield Finding("convert.converted", self._message(path))
        for finding in findings:
            if self._is_on and (reason := self._reason(path, finding)):
                message = f"{finding.message} It cannot be converted, because it {reason}."
                yield replace(finding, message=message)
            elif finding.rule != _TENSORS_ONLY or path not in self.planned:
                yield finding

    def size(self, entry: Entry) -> int:
        """Return the room that a file takes: its own size, or its conversion's if that is more."""
        planned = self.planned.get(entry.path)
        return max(entry.size, (planned and planned.size) or 0)

    def add_to(self, file: FileReport) -> None:
        """Note in a file's report what it is converted to, or that it could be."""
        if self._is_on and file.outcome is not Outcome.SKIPPED:
            file.converted = self.planned.get(file.path)
            if (done := self._evidence.files[file.path].file.conversion) and not done.staged:
                file.local_path = str(done.file)
        elif not (self._is_on or self._evidence.selection.exact):
            is_kept_out = file.outcome in (Outcome.REJECTED, Outcome.SKIPPED)
            file.convertible = is_kept_out and file.path in self.possible

    def absent(self) -> NotConverted | None:
        """Return the error for a converted name that was asked for, if no file gets that name."""
        evidence = self._evidence
        if not (self._is_on and evidence.selection.names):
            return None
        for path, name in usual_names(evidence.listing.paths).items():
            is_made = path in self.planned and self.planned[path].path == name
            if name in evidence.selection.names and path in evidence.plan.taken and not is_made:
                message = f"There is no file {quoted(name)}: {quoted(path)} cannot be converted."
                return NotConverted(message, Denial.NO_FILE)
        return None

    def _add_file(self, path: str, examined: Examined) -> None:
        facts = _facts_of(examined)
        if done := examined.file.conversion:
            self.possible[path] = Converted(done.result.path, done.result.size, done.result.etag)
        elif "reason" in facts:
            self._reasons[path] = facts["reason"]
        elif "sizes" in facts and not self._is_spare(path):
            from modelvet_hub.convert.writer import converted_size

            name, (header, data) = converted_name(path, self._paths), facts["sizes"]
            if name in self._paths or path_fault(name):
                self._reasons[path] = f"cannot be given the name {quoted(name)}"
            else:
                self.possible[path] = Converted(name, converted_size(header, data, path))

    def _is_spare(self, path: str) -> bool:
        """Tell a pickle that the model does without, and that no loader would ask for."""
        is_spare = self._evidence.plan.optional.get(path) in (Reason.COPY, Reason.CLUTTER)
        return is_spare and not is_loader_source(path, self._paths)

    def _add_index(self, path: str, shards: list[str]) -> None:
        """Convert an index with all its shards, or none of them: a loader cannot mix the two."""
        names, evidence = usual_names(self._paths), self._evidence
        files, fit = evidence.files, self._fit_siblings
        unfit = [s for s in shards if s not in names or not (s in self.possible or s in fit)]
        if not unfit:
            self.possible[path] = Converted(names[path])
        elif read := [shard for shard in unfit if shard in files and not files[shard].failure]:
            for shard in shards:
                if shard in self.possible and not files[shard].file.conversion:
                    del self.possible[shard]
                    self._reasons[shard] = f"belongs with {quoted(read[0])}, which cannot be"

    def _reason(self, path: str, finding: Finding) -> str | None:
        if finding.rule != "pickle.code":
            return self._reasons.get(path) if finding.rule == _TENSORS_ONLY else None
        if "torch._utils._rebuild_sparse_tensor" in finding.imports:
            return "holds sparse tensors"
        return "does more than rebuild tensors"

    def _message(self, path: str) -> str:
        result, source = self.planned[path], self._evidence.files[path].sha256
        if not result.sha256:
            return f"It converts to {quoted(result.path)}, which is delivered in its place."
        return (
            f"It was converted to {quoted(result.path)}, which is delivered in its place. "
            f"Its sha256 is {source}, and the result's is {result.sha256}."
        )


def _facts_of(examined: Examined) -> dict[str, Any]:
    return examined.inspection.facts.get(_FACTS, {}) if examined.inspection else {}


def _is_asked_for(evidence: Evidence) -> bool:
    # Files that are judged where they lie, as by `scan`, stay what they are.
    return evidence.selection.convert and not evidence.selection.exact


def _indexes(evidence: Evidence) -> dict[str, list[str]]:
    """Find the selected indexes that may be converted and are not yet, with their shards."""
    indexes = {}
    for path in evidence.plan.taken:
        examined = evidence.files[path]
        seen = examined.inspection
        if seen and seen.facts.get("index") and not (seen.findings or examined.file.conversion):
            indexes[path] = list(seen.referenced_from(path))
    names = usual_names(evidence.listing.all_paths) if any(map(usual_name, indexes)) else {}
    return {path: shards for path, shards in indexes.items() if path in names}
