"""Evidence: all that the steps have learned about one repo. The decision rests on it alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from modelvet_hub.formats.inspection import Inspection
from modelvet_hub.formats.routing import NameHints
from modelvet_hub.gate.reader import Span
from modelvet_hub.model.attestation import Attestation
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.plan import Plan
from modelvet_hub.model.provenance import Provenance
from modelvet_hub.model.selection import Selection
from modelvet_hub.origins.origin import OpenFile, Origin
from modelvet_hub.origins.stored import StoredOrigin
from modelvet_hub.store.inspections import Inspected
from modelvet_hub.store.store import Store


@dataclass(frozen=True, slots=True)
class Examined:
    """What came of inspecting one file."""

    file: OpenFile
    inspection: Inspection | None = None
    sha256: str | None = None
    spans: Sequence[Span] = ()  # the bytes that the checks were shown
    content: Callable[[], bytes] | None = None  # gives all of a small file, if it was kept
    bytes_read: int = 0
    failure: Exception | None = None
    to_cache: tuple[NameHints, Inspected] | None = None  # to be recorded once it is published
    header: bytes = b""  # the start of a weights file, if an earlier revision may have the rest


@dataclass(frozen=True)
class Evidence:
    """Each step fills in its own part. A part that is still empty was never reached."""

    repo: str
    selection: Selection
    revision: str | None = None
    listing: Listing = field(default_factory=lambda: Listing({}))
    origin: Origin | None = None  # where the listing came from
    findings: tuple[Finding, ...] = ()  # about the repo as a whole
    provenance: Provenance | None = None
    now: datetime | None = None  # for min-age and the expiry of waivers
    attestations: tuple[Attestation, ...] = ()
    plan: Plan = field(default_factory=Plan)
    files: Mapping[str, Examined] = field(default_factory=dict)
    siblings: Mapping[str, Examined] = field(default_factory=dict)  # shards that are not selected
    uninspected: Mapping[str, Entry] = field(default_factory=dict)  # see `Request.listing_only`
    steps_allowed: float = math.inf  # the repo's budget
    steps_spent: float = 0.0  # by the checks of single files
    left_behind: Mapping[str, Path] = field(default_factory=dict)  # left out, yet on disk already
    lacking: tuple[str, ...] = ()  # wanted, but not in the stored copy that stood in for the Hub
    failure: Exception | None = None  # what stopped the steps

    @property
    def signatures(self) -> list[Attestation]:
        return [attestation for attestation in self.attestations if attestation.signer]

    @property
    def judged_as(self) -> str:
        """The repo that waivers are matched against. A signed folder has no other name."""
        return next((signed.repo for signed in self.signatures if signed.repo), self.repo)

    def is_read_from(self, store: Store) -> bool:
        """Tell whether the files were read from this store, and so are where they belong."""
        return isinstance(self.origin, StoredOrigin) and self.origin.store is store

    def ended_by(self, error: Exception) -> Evidence:
        """Add a failure that concerns the whole repo."""
        return replace(self, failure=error)

    def blaming(self, paths: Iterable[str], error: Exception) -> Evidence:
        """Add a failure that concerns these files."""
        failed = {path: replace(self.files[path], failure=error) for path in paths}
        return replace(self, files={**self.files, **failed})
