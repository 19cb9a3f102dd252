"""The console's HTTP side: listening, the routes, and the forms that edit the policy."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from aiohttp import web
from aiohttp.typedefs import Handler

from modelvet_hub.api import policy_edits
from modelvet_hub.console import access, pages, reviews
from modelvet_hub.model.errors import CouldNotCheck, UsageError, describe
from modelvet_hub.policy.denial import Denial
from modelvet_hub.policy.policy import Policy
from modelvet_hub.usage import output, queries
from modelvet_hub.usage.database import database_path, opened
from modelvet_hub.usage.queries import Subject

_MAX_FORM_BYTES = 64 << 10
_STATIC = Path(__file__).parent / "static"
_PAGES: dict[str, pages.Page] = {
    "/": pages.overview,
    "/review": pages.review,
    "/models": pages.models,
    "/model": pages.model,
    "/policy": pages.decisions,
    "/traffic": pages.traffic,
}

Form = Mapping[str, str]


class FollowedPolicy(Protocol):
    """The policy that a running server follows."""

    @property
    def policy(self) -> Policy: ...

    @property
    def path(self) -> Path | None:
        """The file that approvals and bans are written to."""

    @property
    def error(self) -> str | None:
        """Why the file's last edit was not taken."""

    async def reload(self) -> object: ...


@asynccontextmanager
async def console_running(port: int, cache_root: Path, live: FollowedPolicy) -> AsyncIterator[str]:
    """Serve the console on loopback while the block lasts. Yield its address, with the secret."""
    console = _Console(database_path(cache_root), live)
    # aiohttp's own messages could quote the secret, and would break the log's one format.
    silent = logging.Logger("modelvet_hub.console", logging.CRITICAL)
    runner = web.AppRunner(console.app, access_log=None, logger=silent, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise UsageError(f"The console cannot use port {port}: {error.strerror}.") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/?secret={console.access.secret}"
    finally:
        await runner.cleanup()


class _Console:
    def __init__(self, database: Path, live: FollowedPolicy) -> None:
        self._database, self._live = database, live
        self._notices: dict[str, str] = {}  # what a form did, for the page that follows it
        self.access = access.Access()
        self.app = web.Application(middlewares=[self._guard], client_max_size=_MAX_FORM_BYTES)
        self.app.on_response_prepare.append(_add_headers)
        self.app.add_routes(
            [
                *(web.get(path, partial(self._page, page)) for path, page in _PAGES.items()),
                web.get("/usage.csv", self._csv),
                web.static("/static", _STATIC),
                web.post("/approve", partial(self._submit, self._approve, "/")),
                web.post("/dismiss", partial(self._submit, self._dismiss, "/")),
                web.post("/ban", partial(self._submit, self._ban, "/policy")),
                web.post("/revoke", partial(self._submit, self._revoke, "/policy")),
            ]
        )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Let only the operator's own requests through, and turn failures into pages."""
        if not access.is_addressed_to_loopback(request):
            return web.Response(status=403, text="The console answers only to 127.0.0.1.")
        if request.method == "GET" and self.access.has_secret(request):
            response = _redirect("/")  # which takes the secret out of the address bar
            self.access.sign_in(request, response)
            return response
        # The page that asks for the secret needs the style sheet.
        is_static = isinstance(request.match_info.route.resource, web.StaticResource)
        if not (is_static or self.access.is_signed_in(request)):
            return _html("sign_in.html", {"tried": "secret" in request.query}, 403)
        try:
            if request.method in ("GET", "HEAD") or await self.access.is_own_form(request):
                return await handler(request)
            return _failure(403, "The form did not come from this console. Load its page again.")
        except web.HTTPClientError as error:
            return _failure(error.status, f"{error.reason}.")
        except ValueError as error:  # a UsageError, or a form that is not valid text
            return _failure(400, describe(error))
        except Exception as error:
            return _failure(503 if isinstance(error, CouldNotCheck) else 500, describe(error))

    async def _page(self, page: pages.Page, request: web.Request) -> web.Response:
        live = self._live
        frame = {
            "token": self.access.form_token,
            "notice": self._notices.pop(request.query.get("notice", ""), None),
            "policy_path": live.path and str(live.path),
            "policy_error": live.error,
        }

        def build(policy: Policy) -> web.Response:
            with opened(self._database) as database:
                values = page(database, policy, request.query)
                if "waiting" not in values:  # every page shows their number
                    values["waiting"] = reviews.waiting(database, policy, Subject())
            return _html(f"{page.__name__}.html", frame | values)

        return await asyncio.to_thread(build, live.policy)

    async def _csv(self, request: web.Request) -> web.Response:
        def build(subject: Subject) -> str:
            with opened(self._database) as database:
                return output.as_csv(queries.uses(database, subject))

        text = await asyncio.to_thread(build, Subject.parse(request.query.get("name", "")))
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return web.Response(text=text, content_type="text/csv", headers=headers)

    async def _submit(
        self, action: Callable[[Form], str], next_page: str, request: web.Request
    ) -> web.Response:
        """Carry out a form, put the changed policy in force, and go on to the next page."""
        sent = await request.post()
        form = {name: value.strip() for name, value in sent.items() if isinstance(value, str)}
        notice = await asyncio.to_thread(action, form)
        await self._live.reload()
        self._notices[key := secrets.token_hex(4)] = notice
        return _redirect(f"{next_page}?notice={key}")

    def _approve(self, form: Form) -> str:
        repo, commit = form.get("repo", ""), form.get("commit", "")
        with opened(self._database) as database:
            review = reviews.find(database, self._live.policy, repo, commit)
            contents = queries.commit(database, repo, commit).contents
        if not (review and review.approvals and review.fingerprint == form.get("shown")):
            raise web.HTTPConflict(
                reason="What waits for review has changed since that page was shown, so nothing "
                "was approved. Open the review again"
            )
        for rule, sha256s in review.approvals.items():
            policy_edits.approve(
                self._policy_file(),
                rule,
                review.repo,
                reason=form.get("reason", ""),
                commit=commit or None,
                sha256s=sha256s,
                contents=contents,
                expires=form.get("expires"),
            )
        return f"Approved {review.repo} at {commit[:7]}. Those who asked for it can try again."

    def _dismiss(self, form: Form) -> str:
        with opened(self._database) as database:
            queries.dismiss(database, form.get("repo", ""), form.get("commit", ""))
        return "Dismissed. It stays refused, and comes back here if somebody asks for it again."

    def _ban(self, form: Form) -> str:
        target, reason = form.get("target", ""), form.get("reason", "")
        digest = queries.typed_digest(target)
        ban = Denial.parse({"sha256" if digest else "repo": digest or target, "reason": reason})
        with opened(self._database) as database:
            hub_id = queries.hub_id(database, ban.repo or "")
        is_new = policy_edits.ban(
            self._policy_file(),
            reason=reason,
            repo=ban.repo,
            revision=ban.revision,
            sha256=ban.sha256,
            hub_id=hub_id,
        )
        return f"Banned {ban.subject}." if is_new else f"{ban.subject} was banned already."

    def _revoke(self, form: Form) -> str:
        if policy_edits.revoke(self._policy_file(), form.get("id", "")):
            return f"Revoked {form.get('what', 'it')}."
        raise UsageError(
            "The policy file has no such entry. It was removed already, or it comes from an "
            "option that the server was started with."
        )

    def _policy_file(self) -> Path:
        if self._live.path is None:
            raise UsageError("The server has no policy file. Start it with --policy FILE.")
        return self._live.path


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(access.HEADERS)


def _html(template: str, values: pages.Values, status: int = 200) -> web.Response:
    return web.Response(
        text=pages.render(template, values), status=status, content_type="text/html"
    )


def _failure(status: int, message: str) -> web.Response:
    return _html("failure.html", {"message": message}, status)


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
