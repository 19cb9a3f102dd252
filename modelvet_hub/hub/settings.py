"""How to reach the Hub, taken from huggingface_hub so that every `HF_*` setting holds."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from huggingface_hub import constants, errors, get_token

from modelvet_hub.model.errors import UsageError
from modelvet_hub.version import __version__

RETRY_VARIABLE = "MODELVET_RETRY_SECONDS"
DEFAULT_RETRY_SECONDS = 40.0
_HUB_ADDRESSES = ("https://huggingface.co", "https://hf.co", "https://hub-ci.huggingface.co")
_HEADER_VALUE = re.compile(r"(?:[!-~][ -~]*)?")
_WEB_ADDRESS = re.compile(r"https?://[^/\s]+")
_LONGEST_TIMEOUT = 3600.0  # sockets refuse the huge values that people set to mean "never"


@dataclass(frozen=True)
class HubSettings:
    endpoint: str
    headers: Mapping[str, str] = field(repr=False)  # they hold the token
    offline: bool
    metadata_timeout: float
    read_timeout: float
    proxies: Mapping[str, str] | None = None
    retry_seconds: float = DEFAULT_RETRY_SECONDS  # for how long an outage is waited out
    uses_login: bool = False  # the token is the user's saved one, and was not passed in

    def headers_for_hub(self) -> dict[str, str]:
        """The headers with the token. A saved token is read afresh, since it may be renewed."""
        headers = dict(self.headers)
        if self.uses_login:
            # If renewing fails, the first token may still be good. The Hub will say if it is not.
            with suppress(Exception):
                if (token := get_token()) and _HEADER_VALUE.fullmatch(token):
                    headers["authorization"] = f"Bearer {token}"
        return headers

    def headers_for_others(self) -> dict[str, str]:
        """The headers for a CDN, which gets neither the token nor any that the caller added."""
        return {"user-agent": self.headers["user-agent"]}


def hub_addresses() -> list[str]:
    """The servers that get the token when a mirror redirects to them, as in huggingface_hub 2."""
    return [url for url in (*_HUB_ADDRESSES, constants.ENDPOINT) if _WEB_ADDRESS.match(url)]


def hub_settings(
    *,
    token: bool | str | None = None,
    endpoint: str | None = None,
    offline: bool = False,
    etag_timeout: float | None = None,
    proxies: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    user_agent: str = "",
    retry_seconds: float | None = None,
) -> HubSettings:
    """Combine a caller's arguments with the environment. Raises UsageError for a wrong value."""
    endpoint = (endpoint or constants.ENDPOINT).rstrip("/")
    if not _WEB_ADDRESS.match(endpoint):
        raise UsageError("The Hub endpoint (HF_ENDPOINT) must start with https:// or http://.")
    given = token.strip() or None if isinstance(token, str) else token
    token = _token_to_send(given)
    added = {name.lower(): value for name, value in (headers or {}).items()}
    uses_login = bool(token) and not isinstance(given, str) and "authorization" not in added
    headers = {
        "user-agent": f"{user_agent}; modelvet-hub/{__version__}".strip("; "),
        **({"authorization": f"Bearer {token}"} if token else {}),
        **added,
    }
    for name, value in headers.items():
        # Left to the HTTP library, this would fail with the token in the message.
        if not _HEADER_VALUE.fullmatch(value):
            what = "token" if name == "authorization" else f"{name} header"
            raise UsageError(f"The {what} holds a character that HTTP cannot carry.")
    if etag_timeout is None or constants.HF_HUB_ETAG_TIMEOUT != constants.DEFAULT_ETAG_TIMEOUT:
        etag_timeout = constants.HF_HUB_ETAG_TIMEOUT
    return HubSettings(
        endpoint,
        headers,
        offline or bool(constants.HF_HUB_OFFLINE),
        min(etag_timeout, _LONGEST_TIMEOUT),
        min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _LONGEST_TIMEOUT),
        proxies,
        _retry_seconds() if retry_seconds is None else retry_seconds,
        uses_login,
    )


def _token_to_send(given: bool | str | None) -> str | None:
    """True demands the saved token, False forbids it, and None takes it if there is one.

    `build_hf_headers` would do this, but it asks the Hub about telemetry, even for a local read.
    """
    if isinstance(given, str):
        return given
    if given is False or (given is None and constants.HF_HUB_DISABLE_IMPLICIT_TOKEN):
        return None
    token = get_token()
    if given and not token:
        raise errors.LocalTokenNotFoundError(
            "A token is required (token=True), but none is saved. Run `hf auth login`."
        )
    return token


def _retry_seconds() -> float:
    text = os.environ.get(RETRY_VARIABLE, "").strip()
    if text and not re.fullmatch(r"\d{1,9}(\.\d+)?", text, re.ASCII):
        raise UsageError(f"{RETRY_VARIABLE} must be a number of seconds, such as 40.")
    return float(text) if text else DEFAULT_RETRY_SECONDS
