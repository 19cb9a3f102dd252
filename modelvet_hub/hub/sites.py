"""Which server an address leads to, and whether a redirect to it may be followed."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from modelvet_hub.model.errors import CouldNotCheck


class Site(NamedTuple):
    """The parts of an address that decide who receives a request."""

    scheme: str
    host: str
    port: int


@lru_cache(maxsize=128)  # each request asks several times
def site_of(url: str) -> Site:
    """Read an address as the HTTP library will, so that the token goes where we think it does."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and "\\" not in parts.netloc:
            default_port = 443 if parts.scheme == "https" else 80
            return Site(parts.scheme, parts.hostname, parts.port or default_port)
    except ValueError:
        pass
    raise CouldNotCheck("The Hub's address, or one that it redirects to, is not a web address.")


def redirect_target(url: str, location: str) -> str:
    """The address that a redirect leads to. A step down from https to http is an error."""
    try:
        target = urljoin(url, location)
    except ValueError:
        target = location
    site = site_of(target)
    if site.scheme == "http" and site_of(url).scheme == "https":
        raise CouldNotCheck(f"Refusing a redirect from https down to plain http at {site.host}.")
    return target
