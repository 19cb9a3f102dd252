"""Asking the Hub, with each client's own token, what that client may have.

The cache is shared, so having a file says nothing of who may read it. The Hub is asked about the
revision, and again about the file, because anyone can list a gated repo. Only an outage lets a
record stand in for the Hub, and only for a repo that the Hub has shown to a client with no token.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

from modelvet_hub.hub.api_routes import api_url, resolve_revision
from modelvet_hub.hub.file_headers import ask_about_file
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied, Unreachable
from modelvet_hub.model.listing import Entry, Listing, is_hex_id
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy.policy import waivers_of
from modelvet_hub.serve import limits, recalls
from modelvet_hub.serve.offline import OfflineGate
from modelvet_hub.serve.refusals import BadRequest
from modelvet_hub.serve.repo_gate import OutageGate, RepoGate, ServerGate, try_twice
from modelvet_hub.serve.shared_calls import SharedCalls

T = TypeVar("T")


@dataclass(frozen=True)
class Visit:
    """One commit of a repo, which the Hub lets one client see."""

    gate: RepoGate  # it holds the client's token
    resolved: Listing  # the commit, with no files yet
    caller: bytes = field(repr=False)  # tells the clients with different tokens apart
    is_public: bool = False  # any client may have this commit, even while the Hub is down
    expired_waivers: int = 0

    @property
    def hub_is_down(self) -> bool:
        return self.gate.settings.offline

    @property
    def commit(self) -> str:
        return str(self.resolved.commit)

    @cached_property
    def key(self) -> Hashable:
        """What a verdict depends on. Two branches at one commit may be locked differently."""
        locked = self.gate.locked and self.gate.locked.revision
        return self.gate.address.name, self.commit, locked, self.expired_waivers, self.hub_is_down


class Access:
    """`settings` hold a token only if the operator lends it to the clients that send none."""

    def __init__(self, settings: HubSettings, gate: ServerGate) -> None:
        self._settings, self._gate = settings, gate
        self.policy = gate.policy
        # Kept apart, so that slow listings and inspections do not use up the access checks' turns.
        self._checks = SharedCalls(limits.MAX_LOOKUPS)
        self._questions = SharedCalls(limits.MAX_LOOKUPS)

    async def visit(self, address: Address, headers: Mapping[str, str]) -> Visit:
        """Resolve a revision for the client that sent these headers."""
        settings = self._settings
        if authorization := headers.get("Authorization"):
            if not re.fullmatch(r"[!-~][ -~]*", authorization):
                raise BadRequest(400, "The token holds a character that HTTP cannot carry.")
            settings = _authorized(settings, authorization)
        caller = hashlib.sha256(settings.headers.get("authorization", "").encode()).digest()
        repo = Address(address.repo, address.repo_type, address.revision)
        return await self._checks.call(
            (caller, repo),
            lambda: _visit(self._gate, repo, settings, caller),
            limits.ACCESS_SECONDS,
        )

    def forget(self, repo: Address) -> None:
        """Ask the Hub afresh about a repo that a client has just changed."""
        name = repo.name.lower()
        self._checks.forget(lambda key: isinstance(key[1], Address) and key[1].name.lower() == name)

    async def listing(self, visit: Visit, names: Sequence[str] = ()) -> Listing:
        """List the commit's files. In a very large repo, list only `names` if there are any."""

        def fetch() -> Listing:
            return visit.gate.listing(visit.resolved, names)

        listing = await self.ask(visit, "listing", fetch)
        if listing.partial and not (names and listing.paths.issuperset(names)):
            listing = await self.ask(visit, ("listing", *names), fetch)
        return listing

    async def readable(self, visit: Visit, entry: Entry) -> Entry:
        """Raise HubDenied unless the client may read the file. Fill in a digest that was hidden."""
        check = partial(_require_file, visit, entry)
        if visit.is_public and entry.etag:  # then one file can answer for all the others
            await self._checks.call((visit.caller, visit.key), check, limits.ACCESS_SECONDS)
            return entry
        key = visit.caller, visit.key, entry
        return await self._checks.call(key, check, limits.ACCESS_SECONDS)

    async def require_repo(self, visit: Visit) -> None:
        """Raise HubDenied if the repo is gated, and the client may not read its files."""
        if visit.resolved.gated:
            client = visit.gate.client()
            url = api_url(client, visit.gate.address, "auth-check")
            await self.ask(
                visit,
                "auth-check",
                lambda: client.retries.run(lambda: client.open("GET", url).close(), 1),
            )

    async def ask(self, visit: Visit, question: Hashable, work: Callable[[], T]) -> T:
        """Run work that uses a client's token. Only clients with that token share the answer."""
        key = (visit.caller, visit.key, question)
        return await self._questions.call(key, work, limits.ACCESS_SECONDS)


def _authorized(settings: HubSettings, authorization: str | None) -> HubSettings:
    headers = {name: value for name, value in settings.headers.items() if name != "authorization"}
    if authorization:
        headers["authorization"] = authorization
    return replace(settings, headers=headers, uses_login=False)


def _visit(shared: ServerGate, repo: Address, settings: HubSettings, caller: bytes) -> Visit:
    gate = (OfflineGate if settings.offline else RepoGate)(shared, repo, settings)
    # A ban must hold also when the Hub has taken the repo down, as it does with a malicious one.
    recalls.require_not_banned(gate, Listing({}))
    try:
        gate, resolved = _resolve(gate)
    except HubDenied as error:
        if error.denial in (Denial.NO_REPO, Denial.DISABLED):
            recalls.require_nothing_banned_was_delivered(gate)
        raise
    recalls.require_not_banned(gate, resolved)
    # Without the Hub that is settled already, even if eviction has just taken the record.
    is_public = gate.settings.offline or gate.records.public.get(str(resolved.commit)) is not None
    expired = sum(waiver.has_expired() for waiver in waivers_of(gate.shared.policy))
    return Visit(gate, resolved, caller, is_public, expired)


def _resolve(gate: RepoGate) -> tuple[RepoGate, Listing]:
    """Ask the Hub for the revision's commit, and return it with the gate that can serve it."""
    if isinstance(gate, OfflineGate):
        return gate, gate.resolve()
    revision, public = gate.revision, gate.records.public
    anonymous = "authorization" not in gate.settings.headers
    commit, _, canonical_repo = (public.get(revision) or "").partition(" ")
    ask = partial(resolve_revision, gate.client(), gate.address, revision, 1)
    try:
        resolved = ask() if commit else try_twice(ask)
    except Unreachable:
        if not is_hex_id(commit):
            raise
        recorded = Listing({}, commit, canonical_repo or None, repo_type=gate.address.repo_type)
        saved = gate.store.saved.get(commit)
        return OutageGate(gate), recorded.with_metadata(saved.listing.metadata() if saved else {})
    except HubDenied as error:
        if error.denial is Denial.NO_REVISION:
            public.remove(revision)
        elif anonymous:
            public.clear()
        elif public.exist():  # either the token is bad, or the repo is public no longer
            _ask_anonymously(gate)
        raise
    if anonymous or resolved.gated:
        _note(gate, resolved)
    elif resolved.private:
        # With a token, a repo also counts as private where a mirror does not say either way.
        if public.exist():
            public.clear()
            _ask_anonymously(gate)
    elif public.get(revision) != _record(resolved):
        _ask_anonymously(gate)
    return gate, resolved


def _ask_anonymously(gate: RepoGate) -> None:
    """Learn whether a repo is public by asking for it with no token."""
    client = RepoGate(gate.shared, gate.address, _authorized(gate.settings, None)).client()
    try:
        _note(gate, resolve_revision(client, gate.address, gate.revision, 1))
    except CouldNotCheck as error:
        if isinstance(error, HubDenied) and error.denial is not Denial.NO_REVISION:
            gate.records.public.clear()


def _note(gate: RepoGate, resolved: Listing) -> None:
    """Record that a repo is public, unless the Hub has called it gated or private."""
    if resolved.gated or resolved.private:
        gate.records.public.clear()
        return
    with suppress(OSError):  # on a full disk, the files that are here can still be served
        for revision in {gate.revision, str(resolved.commit)}:
            gate.records.public.put(revision, _record(resolved))


def _record(resolved: Listing) -> str:
    """The name after a rename is kept, because the policy judges that publisher too."""
    return f"{resolved.commit} {resolved.canonical_repo or ''}"


def _require_file(visit: Visit, entry: Entry) -> Entry:
    gate, described = visit.gate, None
    ask = partial(ask_about_file, gate.client(), gate.address, visit.commit, entry.path, 1)
    try:
        described = ask() if visit.is_public else try_twice(ask)
    except Unreachable:
        if not visit.is_public:
            raise
    if entry.etag:
        return entry
    if not (described and described.entry):
        raise CouldNotCheck(f"The Hub gives no digest for {quoted(entry.path)}.")
    return replace(entry, etag=described.entry.etag)
