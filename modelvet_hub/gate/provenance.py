"""The provenance step: learning a commit's names, licence and age, if the policy judges them."""

from __future__ import annotations

import re
from contextlib import closing, suppress
from dataclasses import replace

from modelvet_core import GgufVerifier
from modelvet_hub.formats.gguf.metadata import name_in
from modelvet_hub.gate.commit_age import commit_ages
from modelvet_hub.gate.context import Context, Request
from modelvet_hub.hub.api_routes import card_license
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.listing import CARD, Entry, Listing, license_ids, license_text
from modelvet_hub.model.provenance import Provenance
from modelvet_hub.origins.hub import HubOrigin
from modelvet_hub.origins.origin import Origin
from modelvet_hub.policy.admission import judges_licenses
from modelvet_hub.policy.policy import denials_of
from modelvet_hub.store.on_disk import repos_with
from modelvet_hub.system.memo import Memo

MAX_CARD_BYTES = 1 << 20  # read of the model card, to find its front matter
MAX_GGUF_FILES = 3  # read for their licence, where the card gives none
_FIRST_READ_BYTES = 256 << 10
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*$", re.DOTALL | re.MULTILINE)
# A key at the left margin, with the indented lines and list items that follow it.
_LICENSE_KEYS = re.compile(r"""^["']?license(?:_name)?["']?[ \t]*:.*\n(?:[ \t#-].*\n|\n)*""", re.M)
_MAX_LICENSE_KEYS_LENGTH = 8192
# A loader asks for one file after another. A ban must soon follow a tag that is moved.
_POINTS_AT: Memo[bool] = Memo(seconds=10)


def trace(
    context: Context, request: Request, origin: Origin, listing: Listing, revision: str
) -> tuple[Listing, Provenance]:
    """Return the listing with its licence filled in, and the rest of the commit's provenance.

    `origin` is the one that gave the listing, which may be a copy on disk. Nothing is read or
    requested unless the policy has bans, lists of licences or `min-age`.
    """
    policy, address = context.policy, origin.address
    hub = request.origin
    online = isinstance(hub, HubOrigin) and not hub.offline
    current = replace(listing, repo_type=address.repo_type) if address else listing
    names = [name for name in (address and address.name, current.current_name) if name]
    if policy.denials and listing.commit and not names:
        # Another client's local folder records its commit, but not the repo.
        names = repos_with(listing.commit, context.cache_root)
    found = Provenance(tuple(dict.fromkeys(names)))
    banned_refs = {
        denial.ref
        for denial in denials_of(policy)
        if denial.ref and denial.covers_repo(names, listing.hub_id)
    }
    if banned_refs:
        refs = [
            ref
            for ref in sorted(banned_refs)
            if _points_at(context, hub, ref, listing.commit, online and not listing.on_disk)
        ]
        found = replace(found, refs=tuple(refs) if listing.commit else ())
    if judges_licenses(policy) and not listing.licenses:
        is_part = bool(names) and listing.on_disk and listing.endpoint is None
        found = replace(found, card_unknown=is_part and CARD not in listing.entries)
        listing = _with_license(origin, listing)
    if policy.min_age and address and listing.commit:
        ages = commit_ages(context, address, revision, listing, online=online)
        found = replace(found, history=ages)
    return listing, found


def _points_at(
    context: Context, origin: Origin, ref: str, commit: str | None, online: bool
) -> bool:
    """Tell whether a branch or tag points at a commit, as the Hub or else the cache has it."""
    if online:
        key = context.client.public_endpoint, origin.name, ref, commit
        return _POINTS_AT.once(key, lambda: origin.commit_of(ref) == commit)
    cached = context.store(origin.address).listing(ref) if origin.address else None
    return cached is not None and cached.commit == commit


def _with_license(origin: Origin, listing: Listing) -> Listing:
    """Read the licence from the card's own text or, failing that, from a GGUF file."""
    listing = replace(listing, known_contents=listing.contents)  # it must not vary with the policy
    if listing.partial:
        listing = origin.extended(listing, [CARD])
    if card := listing.entries.get(CARD):
        licenses, name = license_in_card(origin, listing, card)
        if licenses:
            text = license_text(licenses, name)
            return replace(listing, license=text, licenses=licenses, license_name=name)
    # Only the first file of a split model has the metadata, and a projector's may be left blank.
    models = [entry for entry in listing.entries.values() if entry.name.lower().endswith(".gguf")]
    models.sort(key=lambda entry: ("mmproj" in entry.name.lower(), entry.path))
    for entry in models[:MAX_GGUF_FILES]:
        if licenses := license_ids(_license_in_gguf(origin, listing, entry)):
            return replace(listing, licenses=licenses, license_file=entry.path)
    return listing


def license_in_card(
    origin: Origin, listing: Listing, entry: Entry
) -> tuple[tuple[str, ...], str | None]:
    """Read the licence ids, and the name beside "other", from a model card's front matter."""
    import yaml  # slow to import, and the Hub's own reading of the card nearly always does

    with origin.turn():
        file = origin.open(listing, entry)
        data = b"".join(file.stream(0, min(entry.size, MAX_CARD_BYTES))) if entry.size else b""
    front = _FRONT_MATTER.match(re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", "replace")))
    if not front:
        return (), None
    # Only these keys are parsed, so the size and the tricks of the rest do not matter.
    keys = "".join(_LICENSE_KEYS.findall(front[1]))
    if len(keys) <= _MAX_LICENSE_KEYS_LENGTH:
        with suppress(yaml.YAMLError, RecursionError):
            return card_license(dict(yaml.load(keys, yaml.BaseLoader) or {}))
    raise CouldNotCheck(f"The licence at the top of {CARD} is not written as plain YAML.")


def _license_in_gguf(origin: Origin, listing: Listing, entry: Entry) -> str | None:
    verifier, start = GgufVerifier(entry.size, keep={"general.license": 256}), 0
    with origin.turn():
        file = origin.open(listing, entry)
        while not verifier.done:
            end = min(entry.size, max(4 * start, _FIRST_READ_BYTES))
            with closing(file.stream(start, end)) as chunks:
                for chunk in chunks:
                    verifier.feed(chunk)
            start = end
    summary = verifier.report.summary
    return (
        name_in({item.key: item for item in summary.metadata}, "general.license")
        if summary
        else None
    )
