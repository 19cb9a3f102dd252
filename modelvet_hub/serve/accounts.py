"""Finding the Hub account behind a client's token, for the log and the usage database.

The Hub limits `whoami-v2` strictly, so each token is asked about once. The answer is remembered in
memory, under the token's digest. No token is kept.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace

from modelvet_hub.hub.client import Client
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.errors import CouldNotCheck, HubDenied
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.wording import visible
from modelvet_hub.serve.shared_calls import SharedCalls

MAX_REMEMBERED = 10_000
ASK_AGAIN_SECONDS = 30.0  # after the Hub failed to answer
_AT_ONCE = 8
_MAX_NAME_LENGTH = 100


class Accounts:
    """Each method takes a request's Authorization header. An unknown account is the empty text."""

    def __init__(self, settings: HubSettings) -> None:
        self._settings = settings
        self._names: dict[bytes, str] = {}
        self._questions = SharedCalls(_AT_ONCE)

    def remembered(self, authorization: str) -> str | None:
        """Return the account's name, or None if the Hub has to be asked."""
        if not re.fullmatch(r"[!-~][ -~]*", authorization):
            return ""  # there is no token, or none that HTTP can carry
        return self._names.get(_digest(authorization))

    async def ask(self, authorization: str) -> str:
        key = _digest(authorization)
        name = await self._questions.call(
            key, lambda: self._whoami(authorization), ASK_AGAIN_SECONDS
        )
        if name is not None:
            self._names[key] = name
            if len(self._names) > MAX_REMEMBERED:
                del self._names[next(iter(self._names))]
        return name or ""

    def _whoami(self, authorization: str) -> str | None:
        """Return None if the Hub gave no answer that will hold."""
        headers = {**self._settings.headers, "authorization": authorization}
        settings = replace(self._settings, headers=headers, uses_login=False, retry_seconds=0)
        url, client = f"{settings.endpoint}/api/whoami-v2", Client(settings, Observer(), None)
        try:
            answer, _ = client.json(url, timeout=settings.metadata_timeout, tries=1)
        except HubDenied:  # the token is bad, or a mirror has no such route
            return ""
        except CouldNotCheck:
            return None
        name = answer.get("name") if isinstance(answer, dict) else None
        return visible(name[:_MAX_NAME_LENGTH]) if isinstance(name, str) else ""


def _digest(authorization: str) -> bytes:
    return hashlib.sha256(authorization.encode()).digest()
