"""Sending requests to the Hub: who gets the token, and which redirects are followed."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

import requests
from urllib3.exceptions import HTTPError

from modelvet_hub.hub import bodies, failures
from modelvet_hub.hub.concurrency import DownloadSlots
from modelvet_hub.hub.connections import MAX_CONNECTIONS, shared_adapter
from modelvet_hub.hub.deadlines import Deadline
from modelvet_hub.hub.retries import Retries, Transient
from modelvet_hub.hub.settings import HubSettings, hub_addresses
from modelvet_hub.hub.sites import Site, redirect_target, site_of
from modelvet_hub.model.errors import CouldNotCheck, Unreachable
from modelvet_hub.model.observer import Observer

USUAL_CONNECTIONS = 8
MAX_REDIRECTS = 10
MAX_REPLY_BYTES = 32 << 20
# An API reply must be complete within this many read timeouts: two minutes by default.
TIMEOUTS_PER_API_REPLY = 12
_SHORT_BODY_BYTES = 4096
# A password, or the secret that ends the address of the private gate of `run`.
_SECRETS_IN_ENDPOINT = re.compile(r"(//)[^/]*@|(//127\.0\.0\.1:\d+)/[0-9a-f]{32}$")


class Client:
    """One command's access to the Hub. Its threads share a budget of connections and a pause.

    `connections` is the user's upper limit on requests at once, if they gave one. Listing and
    inspecting take one of a fixed number of `slots`. The number of `download_slots` adapts.
    """

    def __init__(self, settings: HubSettings, observer: Observer, connections: int | None) -> None:
        self.settings = settings
        self.observer = observer
        self.connections = min(connections or USUAL_CONNECTIONS, MAX_CONNECTIONS)
        self.slots = threading.Semaphore(self.connections)
        self.download_slots = DownloadSlots(connections)
        self.retries = Retries(observer, settings.retry_seconds)
        self.site = site_of(settings.endpoint)
        self.has_token = "authorization" in settings.headers
        self.public_endpoint = _SECRETS_IN_ENDPOINT.sub(r"\1\2", settings.endpoint)
        self._hub_sites = {self.site, *map(site_of, hub_addresses())}
        self._proxies: dict[Site, Mapping[str, str]] = {}

    def is_hub(self, url: str) -> bool:
        """Whether an address is the endpoint's or the Hub's own, and so may get the token."""
        return site_of(url) in self._hub_sites

    def open(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        *,
        form: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        stop_at: Callable[[requests.Response, str], bool] | None = None,
    ) -> requests.Response:
        """Follow redirects to a successful reply, or to the first one that `stop_at` picks.

        The reply's `url` is where it came from or, for a redirect, where it leads.
        """
        with_token = True
        for _ in range(MAX_REDIRECTS + 1):
            # Once a chain has left the Hub, a stranger chooses where it goes.
            with_token = with_token and self.is_hub(url)
            response = self._send(method, url, headers or {}, form, timeout, with_token)
            if 200 <= response.status_code < 300:
                self.retries.answered(site_of(url).host)
                return response
            body = self.release(response)
            if not response.is_redirect:
                raise failures.from_reply(response, body)
            url = redirect_target(url, response.headers["location"])
            if stop_at and stop_at(response, url):
                response.url = url
                return response
        raise CouldNotCheck(f"{self.site.host} redirected more than {MAX_REDIRECTS} times.")

    def release(self, response: requests.Response) -> bytes:
        """Close a reply. If little of it is left, read and return that, to keep the connection."""
        left, timeout = response.raw.length_remaining, self.settings.read_timeout
        try:
            if left is not None and left <= _SHORT_BODY_BYTES:
                return bodies.whole(response, _SHORT_BODY_BYTES + 1, timeout, timeout)
        except Transient:
            pass
        finally:
            response.close()
        return b""

    def json(
        self,
        url: str,
        *,
        form: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        tries: int | None = None,
    ) -> tuple[Any, str | None]:
        """Fetch a JSON document, and return it with the address of its next page."""

        def fetch() -> tuple[Any, str | None]:
            method, silence = "POST" if form else "GET", self.settings.read_timeout
            headers = {"accept-encoding": "gzip"}
            with self.open(method, url, headers, form=form, timeout=timeout) as response:
                seconds = silence * TIMEOUTS_PER_API_REPLY
                data = bodies.whole(response, MAX_REPLY_BYTES + 1, silence, seconds)
            if len(data) > MAX_REPLY_BYTES:
                raise CouldNotCheck(f"The Hub's reply is over {MAX_REPLY_BYTES >> 20} MiB.")
            try:
                return json.loads(data), response.links.get("next", {}).get("url")
            except (ValueError, RecursionError):
                raise NotAnApiReply(
                    f"{self.site.host} did not answer with JSON, as a Hub does. "
                    "Check HF_ENDPOINT, and whether a proxy wants you to log in."
                ) from None

        return self.retries.run(fetch, tries)

    def _send(
        self,
        method: str,
        url: str,
        extra: Mapping[str, str],
        form: Mapping[str, Any] | None,
        timeout: float | None,
        with_token: bool,
    ) -> requests.Response:
        settings, site = self.settings, site_of(url)
        if settings.offline:
            raise Unreachable("The Hub may not be asked in offline mode.")
        self.retries.wait_while_paused()
        headers = settings.headers_for_hub() if with_token else settings.headers_for_others()
        headers |= {"accept-encoding": "identity", **extra}
        if site not in self._proxies:
            self._proxies[site] = settings.proxies or requests.utils.get_environ_proxies(url)
        timeout = timeout or settings.read_timeout
        try:
            request = requests.PreparedRequest()
            request.prepare_method(method)
            request.prepare_headers(headers)
            request.url = url  # requoting would break a signature
            request.prepare_body(form, None)
            if "@" in url:
                request.prepare_auth(None)  # a name and password in the address
            with Deadline(timeout):
                return shared_adapter().send(
                    request, stream=True, timeout=timeout, proxies=dict(self._proxies[site])
                )
        except (OSError, HTTPError, ValueError) as error:
            raise failures.from_connection(error, site.host) from None


class NotAnApiReply(CouldNotCheck):
    """An API route answered with something else, such as a web page."""
