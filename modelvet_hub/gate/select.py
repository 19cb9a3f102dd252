"""The select step: which of the listed files are taken, and which are left out. It is pure."""

from __future__ import annotations

from collections.abc import Mapping

from modelvet_hub.formats.inspection import Role
from modelvet_hub.formats.roles import named_by
from modelvet_hub.formats.table import (
    CODE_FORMATS,
    FORMATS,
    WEIGHT_FORMATS,
    code_format_by_name,
    is_named_weights,
)
from modelvet_hub.gate.evidence import Evidence
from modelvet_hub.gate.resolve import unsafe_path_findings
from modelvet_hub.model.converted_names import is_loader_source
from modelvet_hub.model.errors import Denial, HubDenied
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry, local_name_fault
from modelvet_hub.model.plan import LeftOut, Plan, Reason
from modelvet_hub.model.quants import gguf_models, tag_of
from modelvet_hub.model.repo_layout import Layout, Part
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.weight_names import onnx_model_of
from modelvet_hub.model.wording import human_size, some
from modelvet_hub.policy.judging import may_pass
from modelvet_hub.policy.policy import Policy, denies_by_digest

_REASONS = {Part.COPY: Reason.COPY, Part.CLUTTER: Reason.CLUTTER, Part.EXTRA: Reason.EXTRA}
_EXPORTS = frozenset(row.name for row in FORMATS if row.export)


def select(known: Evidence, policy: Policy) -> Plan:
    """Plan from the listing and from whatever files have been inspected so far."""
    listing, selection = known.listing, known.selection
    paths = _wanted(known)
    if lost := [path for path in paths if path not in listing.entries]:
        return Plan(findings=(known.attestations[0].missing_files(lost),))
    entries = {path: listing.entries[path] for path in paths}
    if selection.exact:
        return Plan(entries)
    layout = _layout(known, entries)
    optional, left_out = _code_files(known, entries, layout, policy)
    if selection.minimal:
        own_files = {name for signed in known.signatures for name in signed.own_files}
        for path in layout.not_minimal():
            if not (path in left_out or path in own_files or selection.spells_out(path)):
                left_out[path] = LeftOut(entries[path], Reason.NOT_MINIMAL)
    taken = {path: entry for path, entry in entries.items() if path not in left_out}
    data, warnings = _external_data(known, taken)
    for path in data:
        taken[path] = listing.entries[path]
        left_out.pop(path, None)
        optional.pop(path, None)
    if not listing.on_disk and (unwritable := _unwritable(taken)):
        return Plan(findings=unwritable)
    return Plan(taken, left_out, optional, warnings)


def may_be_left_out(known: Evidence, plan: Plan) -> dict[str, Entry]:
    """Return the taken files whose content decides whether they are delivered or left out."""
    if known.selection.locked is not None:
        return {}
    layout = _layout(known, {**plan.taken, **{p: out.entry for p, out in plan.left_out.items()}})
    return {
        path: entry
        for path, entry in plan.taken.items()
        if not is_named_weights(path)
        and (layout.part(path) is not Part.NEEDED or _is_spare_export(entry, layout))
    }


def hint_for(known: Evidence, plan: Plan) -> str | None:
    """Say so if the selection is probably not what the caller meant."""
    selection = known.selection
    has_patterns = selection.include or selection.exclude
    if has_patterns and not (plan.taken or plan.findings or known.listing.on_disk):
        return f"No file in {known.repo} matches the patterns."
    if selection.names or selection.include or selection.quant or selection.locked is not None:
        return None
    tags = sorted({tag for stem in gguf_models(plan.taken) if (tag := tag_of(stem))})
    if len(tags) < 2:
        return None
    size = human_size(sum(entry.size for entry in plan.taken.values()))
    usual = "Q4_K_M" if "Q4_K_M" in tags else tags[0]
    return (
        f"{known.repo} holds {len(tags)} quantisations, {size} in all, and you have asked for "
        f"every one. To take one, pull {known.repo}:{usual}, or pass quant= in Python. "
        f"`modelvet-hub show {known.repo}` compares them."
    )


def _wanted(known: Evidence) -> list[str]:
    """List the paths that were asked for, with the files of the repo's signatures."""
    listing, selection = known.listing, known.selection
    # A signed file that is gone is a refusal. Reported as absent, a loader would carry on.
    promised = [signed.pins for signed in known.signatures if not listing.on_disk]
    paths = selection.choose(listing.paths.union(*promised) if promised else listing.paths)
    if not paths and (selection.include or selection.exclude) and not selection.allow_empty:
        raise HubDenied("No file in the repo matches the patterns.", Denial.NO_FILE)
    # These come along so that the signature can be checked again offline.
    own_files = [
        name
        for signed in known.signatures
        for name in signed.own_files
        if not selection.exact and (selection.locked is None or name in selection.locked)
    ]
    return sorted({*paths, *own_files}) if own_files else paths


def _external_data(
    known: Evidence, taken: Mapping[str, Entry]
) -> tuple[list[str], tuple[Finding, ...]]:
    """List the files that hold the tensors of the taken ONNX models, and warn of excluded ones."""
    listed, selection = known.listing.entries, known.selection
    if not selection.external_data:
        return [], ()
    needed: set[str] = set()
    partly_read = set()
    for path in taken.keys() & known.files.keys():
        if seen := known.files[path].inspection:
            named = seen.referenced_from(path)
            needed.update(target for target, role in named.items() if role is Role.DATA)
            if seen.unread:
                partly_read.add(path)
    if partly_read:  # until the download shows the names, go by those that exporters use
        needed.update(path for path in listed if onnx_model_of(path) in partly_read)
    needed.intersection_update(listed)
    wanted = [
        path
        for path in Selection(exclude=selection.exclude).choose(needed)
        if selection.locked is None or path in selection.locked
    ]
    if not (missing := sorted(needed.difference(wanted, taken))):
        return wanted, ()
    message = f"A selected ONNX model will not load without {some(missing)}, which is left out."
    advice = "Do not exclude the model's data. With a lock file, lock the model again."
    return wanted, (Finding("repo.left-out", message, advice=advice),)


def _layout(known: Evidence, entries: Mapping[str, Entry]) -> Layout:
    references = dict(known.listing.references)
    unnamed_weights = set()
    for path, examined in known.files.items():
        if inspection := examined.inspection:
            references[path] = inspection.references
            if inspection.format in WEIGHT_FORMATS and not is_named_weights(path):
                unnamed_weights.add(path)
    return Layout(entries, named_by(references), unnamed_weights)


def _code_files(
    known: Evidence, entries: Mapping[str, Entry], layout: Layout, policy: Policy
) -> tuple[dict[str, Reason], dict[str, LeftOut]]:
    """Find the pickles and the exports that the repo can do without.

    Return those that are read first, and those that would be left out whatever they hold.
    """
    optional: dict[str, Reason] = {}
    left_out: dict[str, LeftOut] = {}
    if known.selection.locked is not None:  # a lock file names exactly what is wanted
        return optional, left_out
    for path, entry in entries.items():
        examined = known.files.get(path)
        seen = examined and examined.inspection
        kind = seen.format if seen else code_format_by_name(entry.name)
        if kind not in CODE_FORMATS or known.selection.spells_out(path):
            continue
        if kind in _EXPORTS:
            if layout.has_other_weights(path):
                optional[path] = Reason.EXPORT
            continue
        if not (reason := _REASONS.get(layout.part(path))):
            continue
        could_pass = known.signatures or may_pass(policy, CODE_FORMATS[kind], known.repo, path)
        # Outside LFS, only reading a file tells whether its digest is banned.
        could_be_banned = denies_by_digest(policy) and not entry.lfs
        converts = known.selection.convert and is_loader_source(path, known.listing.paths)
        # An extra file is read, so that its warning can name the rule to allow.
        if examined or could_pass or could_be_banned or converts or reason is Reason.EXTRA:
            optional[path] = reason
        else:
            left_out[path] = LeftOut(entry, reason, kind)
    return optional, left_out


def _is_spare_export(entry: Entry, layout: Layout) -> bool:
    is_export = any(row.export and row.kind_of(entry.name) for row in FORMATS)
    return is_export and not entry.name.endswith(".json") and layout.has_other_weights(entry.path)


def _unwritable(taken: Mapping[str, Entry]) -> tuple[Finding, ...]:
    return unsafe_path_findings((path, why) for path in taken if (why := local_name_fault(path)))
