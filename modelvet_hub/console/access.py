"""Who may use the console: a browser that was given the secret, acting from the console's pages.

| Threat | Check |
|---|---|
| Another user of this machine | The secret, which a cookie stands for after the first visit |
| A page that points its own name at 127.0.0.1 | The Host header must name loopback |
| A page that submits a form to the console | The Origin header, and a token in each form |
| A page that frames the console, or markup in a repo's text | The content security policy |
"""

from __future__ import annotations

import hmac
import re
import secrets

from aiohttp import web

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, forms would send "Origin: null"
    "Cache-Control": "no-store",
}
# Any port, since an SSH tunnel may end at another one.
_LOOPBACK = re.compile(r"(?i)(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")


class Access:
    """The secrets of one run of the console."""

    def __init__(self) -> None:
        self.secret, self.form_token, self._session = (secrets.token_hex(16) for _ in range(3))

    def sign_in(self, request: web.Request, response: web.StreamResponse) -> None:
        response.set_cookie(_cookie_name(request), self._session, httponly=True, samesite="Lax")

    def has_secret(self, request: web.Request) -> bool:
        """Tell whether the query holds the secret, or the whole address that was printed."""
        return _same(request.query.get("secret", "").rpartition("=")[2].strip(), self.secret)

    def is_signed_in(self, request: web.Request) -> bool:
        return _same(request.cookies.get(_cookie_name(request)), self._session)

    async def is_own_form(self, request: web.Request) -> bool:
        own_origin = f"http://{request.host}"
        if request.headers.get("Origin", own_origin) != own_origin:
            return False
        return _same((await request.post()).get("token"), self.form_token)


def is_addressed_to_loopback(request: web.Request) -> bool:
    return bool(_LOOPBACK.fullmatch(request.headers.get("Host", "")))


def _cookie_name(request: web.Request) -> str:
    """Browsers share cookies between ports, and each replica's console needs its own."""
    return f"modelvet-console-{request.url.port}"


def _same(given: object, right: str) -> bool:
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, right)
