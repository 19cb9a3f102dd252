"""Sending somebody else's request to the Hub once, and returning the reply whatever it says."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import requests
from urllib3.exceptions import HTTPError

from modelvet_hub.hub import bodies, failures
from modelvet_hub.hub.client import MAX_REPLY_BYTES
from modelvet_hub.hub.connections import shared_adapter
from modelvet_hub.hub.deadlines import Deadline
from modelvet_hub.hub.retries import Transient
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.hub.sites import site_of
from modelvet_hub.model.errors import CouldNotCheck, Unreachable


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]  # the case of a name does not matter
    body: bytes
    next_page: str | None


def forward(
    settings: HubSettings,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | Iterable[bytes],
    seconds: float,
) -> Reply:
    """Send these headers and none from `settings`, so no token but the sender's own.

    A redirect is returned and not followed. A body in pieces is streamed, with the Content-Length
    in `headers` if there is one. Raises Unreachable if there is no reply within `seconds`.
    """
    if settings.offline:
        raise Unreachable("The server is offline, and only the Hub can answer this.")
    proxies = settings.proxies or requests.utils.get_environ_proxies(url)
    try:
        try:
            request = requests.Request(method, url, dict(headers), data=body).prepare()
            request.url = url  # requoting would break a signature
            if "Content-Length" in request.headers:
                request.headers.pop("Transfer-Encoding", None)
            with Deadline(seconds):
                response = shared_adapter().send(
                    request, stream=True, timeout=seconds, proxies=dict(proxies)
                )
        except (OSError, HTTPError, ValueError) as error:
            raise failures.from_connection(error, site_of(url).host) from None
        with response:
            data = bodies.whole(response, MAX_REPLY_BYTES + 1, seconds, seconds)
    except Transient as error:
        raise Unreachable(f"The Hub did not answer: {error}.") from None
    if len(data) > MAX_REPLY_BYTES:
        raise CouldNotCheck(f"The Hub's reply is over {MAX_REPLY_BYTES >> 20} MiB.")
    next_page = response.links.get("next", {}).get("url")
    return Reply(response.status_code, response.headers, data, next_page)
