"""What a caller hands the gate: one `Context` for all its repos, and a `Request` for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path

from modelvet_hub.hub.client import Client
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.address import Address
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.selection import Selection
from modelvet_hub.origins.hub import HubOrigin
from modelvet_hub.origins.origin import Origin
from modelvet_hub.origins.stored import StoredOrigin
from modelvet_hub.policy.policy import Policy
from modelvet_hub.store.cache import CacheStore, cache_root
from modelvet_hub.store.conversions import ConvertingCache, ConvertingLocalDir
from modelvet_hub.store.local_dir import LocalDirStore
from modelvet_hub.store.store import Store
from modelvet_hub.trust.lockfile import Lock


@dataclass(frozen=True, kw_only=True)
class Context:
    """The settings, policy, HTTP client, store and clock that the gate works with.

    Each command and each call builds one and passes it in. A copy made with `dataclasses.replace`
    gets a client of its own.
    """

    settings: HubSettings
    policy: Policy
    lock: Lock | None = None
    observer: Observer = field(default_factory=Observer)
    cache_root: Path = field(default_factory=cache_root)
    max_connections: int | None = None  # None adapts them to the link
    clock: Callable[[], datetime] = field(default_factory=lambda: partial(datetime.now, UTC))

    @cached_property
    def client(self) -> Client:
        return Client(self.settings, self.observer, self.max_connections)

    def with_policy(self, policy: Policy) -> Context:
        """Return a context with another policy, which shares this one's client."""
        if policy is self.policy:
            return self
        other = replace(self, policy=policy)
        vars(other)["client"] = self.client
        return other

    def store(self, address: Address, local_dir: Path | None = None) -> Store:
        """Return the place for a repo's files: its folder in the cache, or else `local_dir`."""
        source = f"{self.client.public_endpoint}/{address.name}"
        if self.policy.convert:
            converting = ConvertingCache(self.cache_root, address, source)
            return ConvertingLocalDir(local_dir, converting, source) if local_dir else converting
        cache = CacheStore(self.cache_root, address, source)
        return cache if local_dir is None else LocalDirStore(local_dir, cache, source)

    def hub(
        self,
        address: Address,
        store: Store | None = None,
        *,
        fresh: bool = False,
        resolved: Listing | None = None,
    ) -> HubOrigin:
        """Return a repo on the Hub as an origin. `HubOrigin` describes the arguments."""
        return HubOrigin(self.client, address, store, fresh=fresh, resolved=resolved)


@dataclass(frozen=True)
class Request:
    """One repo to check."""

    origin: Origin
    selection: Selection = field(default_factory=Selection)
    store: Store | None = None  # where the files will be delivered, if they will be
    stand_in: StoredOrigin | None = None  # may take the origin's place
    all_sha256: bool = False  # learn every file's sha256, as a lock file or a signature needs
    listing_only: bool = False  # inspect only what decides which files are left out
    warn_if_moved: bool = False  # ask whether a locked branch has moved on, at one more request
