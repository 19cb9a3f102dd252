"""The process's connection pool, trusting the certificates that any version of `hf` would."""

from __future__ import annotations

import os
import ssl
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import certifi
from requests.adapters import HTTPAdapter

MAX_CONNECTIONS = 128
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class _Adapter(HTTPAdapter):
    """Used without a Session, so that netrc, cookies and redirects never act on their own."""

    def __init__(self, bundles: frozenset[str]) -> None:
        super().__init__(pool_maxsize=MAX_CONNECTIONS)
        self._bundles = bundles
        self._context: ssl.SSLContext | None = None
        self._context_lock = threading.Lock()

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        if host["scheme"] == "https":
            with self._context_lock:
                self._context = self._context or _tls_context(self._bundles)
            pool["ssl_context"] = self._context
        return host, pool

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The context verifies; the default would parse a bundle again for each connection."""


def shared_adapter() -> HTTPAdapter:
    bundles = frozenset(filter(None, map(os.environ.get, _CA_VARIABLES)))
    return _adapter(os.getpid(), bundles)


@lru_cache(maxsize=1)
def _adapter(pid: int, bundles: frozenset[str]) -> HTTPAdapter:
    """The pid is in the key because a forked child must not share its parent's sockets."""
    return _Adapter(bundles)


def _tls_context(bundles: frozenset[str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not bundles:
        context.load_default_certs()
    for bundle in bundles or [certifi.where()]:
        try:
            context.load_verify_locations(
                **{"capath" if Path(bundle).is_dir() else "cafile": bundle}
            )
        except OSError as error:
            raise ssl.SSLCertVerificationError(f"cannot load the certificates {bundle}") from error
    return context
