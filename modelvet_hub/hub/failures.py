"""What an error reply or a broken connection means. No message holds a token or a signed URL."""

from __future__ import annotations

import json
import re
import ssl
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from requests import Response
from requests.exceptions import InvalidProxyURL, InvalidSchema
from urllib3.exceptions import ProxySchemeUnknown

from modelvet_hub.hub.retries import Outage, RateLimited
from modelvet_hub.hub.sites import site_of
from modelvet_hub.model.errors import Denial, HubDenied, RefusedByServer, Unreachable
from modelvet_hub.model.wording import quoted, visible

MAX_REASON_LENGTH = 400

_NEEDS_TOKEN = "pass a token with access (`hf auth login`, HF_TOKEN or --token)"
_DENIALS = {
    "RepoNotFound": (Denial.NO_REPO, f"The repo was not found. If it is private, {_NEEDS_TOKEN}."),
    "RevisionNotFound": (Denial.NO_REVISION, "The repo has no such branch, tag or commit."),
    "EntryNotFound": (Denial.NO_FILE, "The Hub does not have the file."),
    "GatedRepo": (
        Denial.GATED,
        f"The repo is gated. Ask for access on its page, and {_NEEDS_TOKEN}.",
    ),
    "EgressLimitReached": (Denial.EGRESS_LIMIT, "The Hub's limit on downloads has been reached."),
}
# The Hub has no error code for this case, so huggingface_hub also knows it by these words.
_DISABLED = "Access to this resource is disabled."
# 501 means that the server has no such route, which no wait will change.
_PASSING_STATUSES = {408, 429, *range(500, 1000)} - {501}
_PUBLIC_HEADERS = ("x-error-code", "x-request-id", "x-repo-commit")


def from_reply(response: Response, body: bytes) -> Exception:
    """The exception for a reply that is neither a success nor a redirect."""
    status, headers, host = response.status_code, response.headers, site_of(response.url).host
    code, reason = headers.get("x-error-code"), _reason(response, body)
    if code == "ModelRejected" or "x-modelvet-refused" in headers:
        return _refusal(body, reason, host)
    if code != "EgressLimitReached" and status in _PASSING_STATUSES:
        aside = f' ("{reason}")' if reason else ""
        if status == 429:
            cause = f"the Hub's rate limit was reached{aside}"
            return RateLimited(cause, host, _rate_limit_wait(response))
        return Outage(f"{host} answered HTTP {status}{aside}", host, _retry_after(response))
    if code in _DENIALS:
        denial, message = _DENIALS[code]
    elif reason == _DISABLED:
        denial, message = Denial.DISABLED, "The repo has been disabled."
    elif status == 401:
        denial, message = _DENIALS["RepoNotFound"]
    else:
        meaning = {403: " (access refused)", 404: " (not found)"}.get(status, "")
        denial, message = Denial.OTHER, f"{host} answered HTTP {status}{meaning}."
    if reason and reason not in (code, _DISABLED):
        message += f' The Hub says: "{reason}"'
    public = {name: headers[name] for name in _PUBLIC_HEADERS if name in headers}
    return HubDenied(message, denial, status, public, reason)


def from_connection(error: Exception, host: str) -> Exception:
    """The exception for a request that got no reply. Waiting cannot mend a wrong setting."""
    if isinstance(error, InvalidSchema):  # requests raises it when PySocks is missing
        return Unreachable(
            "The proxy is a SOCKS proxy, which needs one more package: pip install pysocks"
        )
    if isinstance(_root_cause(error), InvalidProxyURL | ProxySchemeUnknown):
        return Unreachable(
            "The proxy's address (HTTPS_PROXY, HTTP_PROXY or ALL_PROXY) must name a host and "
            "start with http://, https:// or socks5://."
        )
    cause = cause_in_words(error)
    if isinstance(_root_cause(error), ssl.SSLCertVerificationError):
        return Unreachable(
            f"The certificate of {host} could not be verified: {cause}. "
            "A private authority goes in the system's trust store or in SSL_CERT_FILE."
        )
    return Outage(f"could not reach {host}: {cause}", host)


def cause_in_words(error: BaseException) -> str:
    """Say why a connection failed. The libraries' own messages quote the URL and its signature."""
    cause = _root_cause(error)
    if isinstance(cause, TimeoutError):
        return "it timed out"
    if _is_system_error(cause):
        return visible(str(getattr(cause, "strerror", None) or cause)[:MAX_REASON_LENGTH])
    return f"the reply was broken ({type(cause).__name__})"


def _refusal(body: bytes, reason: str, host: str) -> RefusedByServer:
    """Read the refusal of a modelvet-hub server. A reply to HEAD has only the header's text."""
    reasons, contact = [], None
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        document = json.loads(body)
        for found in document["findings"]:
            where = f"{quoted(str(found['path']))}: " if found["path"] else ""
            reasons.append((str(found["rule"]), where + _inert(found["message"])))
        contact = _inert(document["contact"]) if document["contact"] else None
    rule = re.search(r"\[([\w-]+\.[\w-]+)\]", reason)
    return RefusedByServer(reasons or [(rule[1] if rule else "", reason)], host, contact)


def _inert(text: object) -> str:
    return visible(str(text).strip()[:MAX_REASON_LENGTH])


def _reason(response: Response, body: bytes) -> str:
    """The server's own explanation, as inert text and without the token, should it echo that."""
    reason = response.headers.get("x-error-message") or _error_in(body)
    sent = str(response.request.headers.get("authorization", ""))
    if token := sent.rpartition(" ")[2]:
        reason = reason.replace(token, "[token]")
    return _inert(reason)


def _error_in(body: bytes) -> str:
    try:
        error = json.loads(body)["error"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return error if isinstance(error, str) else ""


def _root_cause(error: BaseException) -> BaseException:
    while (inner := error.__cause__ or error.__context__) and not _is_system_error(error):
        error = inner
    return error


def _is_system_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and not type(error).__module__.startswith("requests")


def _rate_limit_wait(response: Response) -> float | None:
    if match := re.search(r"r=0\s*;\s*t=(\d{1,9})", response.headers.get("ratelimit", "")):
        return int(match[1]) + 1
    return _retry_after(response)


def _retry_after(response: Response) -> float | None:
    """The Retry-After header in seconds. It may be a number or a date."""
    after = response.headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d{1,9}(\.\d+)?", after):
        return float(after)
    date = parsedate_tz(after)
    return max(0.0, mktime_tz(date) - time.time()) if date and date[0] <= 9999 else None
