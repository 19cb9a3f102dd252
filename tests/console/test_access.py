"""Who may see the console's pages and send its forms."""

import psutil
import pytest

from testkit.console import Operator
from testkit.serving import NotStarted, Served

PAGES = ("/", "/review", "/models", "/model?name=a/b", "/policy", "/traffic", "/usage.csv?name=a")
BAN = {"target": "org/m", "reason": "Reported."}


def test_every_page_needs_the_secret(server, operator):
    secret = server.console.partition("=")[2]
    wrong_cookie = {"Cookie": operator.cookie[:-1] + "\xe9"}
    for path in PAGES:
        assert operator.get(path).status == 200
        assert operator.ask(path).status == operator.ask(path, headers=wrong_cookie).status == 403
    for wrong in ("", secret[:-1], "%C3%A9"):
        answer = operator.ask(f"/?secret={wrong}")
        assert answer.status == 403 and "Set-Cookie" not in answer.headers
    assert operator.ask("/static/console.css").status == 200
    assert operator.ask("/static/../server.py").status >= 400
    cookie = operator.ask(f"/?secret={secret}").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and secret not in cookie
    assert secret not in server.log_file.read_text()


def test_a_rebound_name_gets_nothing_even_with_the_secret(server, operator):
    for host in ("pages.example", "127.0.0.1.pages.example", f"localhost.x:{operator.port}"):
        answer = operator.get("/?" + server.console.partition("?")[2], Host=host)
        assert answer.status == 403 and "Set-Cookie" not in answer.headers
    assert operator.get("/", Host=f"localhost:{operator.port}").status == 200


def test_only_the_consoles_own_forms_change_the_policy(operator, policy):
    before, (form,) = policy.read_text(), operator.forms("/policy", "/ban")
    for answer in (
        operator.post("/ban", BAN),
        operator.post("/ban", BAN | {"token": "0" * 32}),
        operator.post("/ban", BAN | form, Cookie=""),
        operator.post("/ban", BAN | form, Origin="http://pages.example"),
        operator.post("/ban", BAN | form, Origin="http://127.0.0.1:1"),
        operator.post("/ban", BAN | form, Origin="null"),
    ):
        assert answer.status == 403
    assert operator.get(f"/ban?target=org/m&reason=x&token={form['token']}").status == 405
    assert operator.post("/ban", BAN | form | {"reason": "x" * 70_000}).status == 413
    assert policy.read_text() == before
    assert operator.post("/ban", BAN | form).status == 303
    assert "Reported." in policy.read_text()


def test_no_page_can_be_framed_or_run_a_script(operator):
    for answer in (operator.get("/"), operator.ask("/"), operator.get("/absent")):
        rules = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in rules and "frame-ancestors 'none'" in rules


def test_it_is_off_by_default_and_has_its_own_port_on_loopback(tmp_path, hub, server, operator):
    def listening():
        return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    assert ("127.0.0.1", operator.port) in (before := listening())
    assert server.ask("/models").status == 404
    with Served(tmp_path, hub.endpoint) as plain:
        assert listening() - before == {("127.0.0.1", plain.port)}
    with pytest.raises(NotStarted, match=r"Exit code 2.*The console cannot use port"):
        Served(tmp_path, hub.endpoint, "--console-port", operator.port)
    with Served(tmp_path, hub.endpoint, "--console-port", 0) as other:
        assert Operator(other.console).get("/", Cookie=operator.cookie).status == 403
