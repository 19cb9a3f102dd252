"""Each fault ends in the right bytes, or in a clear error with nothing published."""

import email.utils
import ssl
import time
from pathlib import Path

import pytest
import trustme
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError

from modelvet_hub import (
    ModelRejectedError,
    audit,
    safe_hf_hub_download,
    safe_snapshot_download,
)
from modelvet_hub.hub import api_routes, client
from testkit import faults, models
from testkit.faults import on
from testkit.hub import Hub, Reply
from testkit.machine import Machine, blocked_by, words

WEIGHTS = models.safetensors(9 << 20)
FILES = {"m.safetensors": WEIGHTS, "config.json": b'{"a": 1}'}
FLIPPED = WEIGHTS[:-9] + b"\xff" + WEIGHTS[-8:]


@pytest.fixture(autouse=True)
def served(hub, here, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 2)
    hub.add("org/m", FILES)


def assert_delivered(folder):
    assert {name: (Path(folder) / name).read_bytes() for name in FILES} == FILES


def expire(hub):
    def change(request, reply):
        hub.epoch += 1

    return change


SURVIVABLE = {
    "cut once": lambda hub: on("cdn", faults.cut(1000), times=1, after=1),
    "cut in the header": lambda hub: on("cdn", faults.cut(10), times=1),
    "cut always, after some progress": lambda hub: on("cdn", faults.cut(300_000)),
    "cut listing": lambda hub: on("tree", faults.cut(10), times=1),
    "stalled": lambda hub: on("cdn", faults.stall(hub), times=1, after=1),
    "trickle": lambda hub: on("cdn", faults.trickle(hub), times=1, after=1),
    "overrun": lambda hub: on("cdn", faults.overrun(declared=True)),
    "overrun with no length": lambda hub: on("cdn", faults.overrun(declared=False)),
    "503 from the CDN": lambda hub: on("cdn", faults.status(503), times=3),
    "500 from the API": lambda hub: on("revision", faults.status(500), times=2),
    "502 on resolve": lambda hub: on("resolve", faults.status(502), times=2),
    "403 once": lambda hub: on("cdn", faults.status(403), times=1, after=1),
    "expired URL": lambda hub: on("cdn", expire(hub), times=1),
    "416 once": lambda hub: on("cdn", faults.status(416), times=1, after=1),
    "Range ignored": lambda hub: on("cdn", faults.serve(WEIGHTS, ranges=False)),
    "Range ignored once": lambda hub: on("cdn", faults.serve(WEIGHTS, False), times=1, after=2),
    "Range required": lambda hub: on("cdn", faults.status(400), when=lambda r: not r.range),
    "no Content-Range": lambda hub: on("cdn", faults.header("Content-Range", None)),
    "no Content-Length": lambda hub: on("cdn", faults.header("Content-Length", None)),
    "no commit header": lambda hub: on("resolve", faults.header("X-Repo-Commit", None)),
    "wrong range once": lambda hub: on("cdn", faults.header("Content-Range", "bytes 7-9/10"), 1),
    "gzip": lambda hub: on("cdn", faults.gzipped(WEIGHTS)),
}


@pytest.mark.parametrize("fault", SURVIVABLE)
def test_the_right_bytes_arrive_despite(hub, fault):
    hub.faults.append(SURVIVABLE[fault](hub))
    assert_delivered(safe_snapshot_download("org/m"))


def loop(request, reply):
    return Reply(302, {"Location": request.url})


PAGE = faults.serve(b"<html>Sign in</html>", False, {"Content-Type": "text/html"})
FATAL = {
    "cut always": (lambda hub: on("cdn", faults.cut(10), after=1), "after 5 tries"),
    # With no byte at all: a few that came late would rightly be called a trickle.
    "stalled always": (lambda hub: on("cdn", faults.stall(hub, keep=0), after=1), "timed out"),
    "trickle always": (lambda hub: on("cdn", faults.trickle(hub), after=1), "trickle"),
    "500 always": (lambda hub: on("cdn", faults.status(500), after=1), "HTTP 500"),
    "403 always": (lambda hub: on("cdn", faults.status(403)), "HTTP 403"),
    "416 always": (lambda hub: on("cdn", faults.status(416)), "HTTP 416"),
    "429 always": (lambda hub: on("tree", faults.status(429, {"Retry-After": "0"})), "rate limit"),
    "429 for a day": (lambda hub: on("tree", faults.status(429, {"Retry-After": "86400"})), "wait"),
    "wrong range": (lambda hub: on("cdn", faults.header("Content-Range", "bytes 7-9/10")), "range"),
    "redirect loop": (lambda hub: on("resolve", loop), "redirected more than"),
    "redirect to a file": (
        lambda hub: on("resolve", faults.status(302, {"Location": "file:///m"})),
        "not a web address",
    ),
    "a portal's page for a file": (lambda hub: on("cdn", PAGE), "HTML page"),
    "a portal's page for the API": (lambda hub: on("revision", PAGE), "JSON"),
    "a listing of nonsense": (lambda hub: on("tree", faults.serve(b"[1]")), "no file or folder"),
}


@pytest.mark.parametrize("fault", FATAL)
def test_a_clear_error_and_nothing_published_after(hub, here, monkeypatch, fault):
    make, cause = FATAL[fault]
    if fault.startswith(("stalled", "trickle")):
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.5)
    hub.faults.append(make(hub))
    with pytest.raises(OSError, match=cause) as caught:
        safe_snapshot_download("org/m")
    # Once a file is known to exist, loaders must not be told that it was not found.
    listed = any(request.kind == "resolve" for request in hub.log)
    assert caught.type is (ConnectionError if listed else LocalEntryNotFoundError)
    assert "Signature" not in str(caught.value)
    assert here.published() == [] and len(hub.log) < 80


@pytest.mark.parametrize(
    "fault",
    [
        on("cdn", faults.serve(FLIPPED)),
        on("cdn", faults.serve(WEIGHTS + b"more")),
        on("file", faults.serve(b'{"a": 2}')),
    ],
    ids=["one wrong byte", "another size", "a small file"],
)
def test_wrong_bytes_are_refused_and_the_ref_stays(hub, here, fault):
    old = hub.add("org/m", {"old.txt": b"old"})
    safe_snapshot_download("org/m")
    before = here.published()
    hub.add("org/m", FILES)
    hub.faults.append(fault)
    with pytest.raises(ModelRejectedError) as caught:
        safe_snapshot_download("org/m")
    assert blocked_by(caught.value.report.to_dict()) == {"transfer.digest-mismatch"}
    assert here.published() == before
    assert (here.cache / "models--org--m/refs/main").read_text() == old
    assert not list(here.cache.glob("*/.modelvet/staging*/*"))


def test_a_good_header_first_and_the_listed_bad_file_after(hub, here):
    hub.add("org/m", {"m.safetensors": b"\xff" * 8 + WEIGHTS[8:]})
    hub.faults.append(on("cdn", faults.serve(WEIGHTS), times=1))
    with pytest.raises(ModelRejectedError, match="to be inspected"):
        safe_snapshot_download("org/m")
    assert not list(here.cache.glob("models--*"))


def test_a_harmless_side_file_first_and_the_listed_one_after(hub, here):
    padding = " " * 400_000
    hub.add("org/m", {"tokenizer_config.json": padding + '{"chat_template": "{{ a.__class__ }}"}'})
    harmless = (padding + '{"chat_template": "{{ a.something }}"}').encode()
    hub.faults.append(on("file", faults.serve(harmless), when=lambda r: r.range[0] > 0))
    with pytest.raises(ModelRejectedError) as caught:
        safe_snapshot_download("org/m")
    assert blocked_by(caught.value.report.to_dict()) == {"transfer.digest-mismatch"}
    assert here.published() == []


def test_a_branch_that_moves_mid_pull_changes_nothing(hub, here):
    commit = hub.repos["org/m"].refs["main"]

    def move(request, reply):
        hub.add("org/m", {"m.safetensors": FLIPPED, "config.json": b"{}"})

    hub.faults.append(on("revision", move))
    assert_delivered(folder := safe_snapshot_download("org/m"))
    assert Path(folder).name == (here.cache / "models--org--m/refs/main").read_text() == commit


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"Retry-After": "1"},
        lambda: {"RateLimit": '"api";r=0;t=0'},
        lambda: {"Retry-After": email.utils.formatdate(time.time() + 2.5, usegmt=True)},
    ],
    ids=["seconds", "RateLimit", "date"],
)
def test_a_rate_limit_is_waited_out_visibly(hub, caplog, headers):
    reopens = []

    def limit(request, reply):
        reopens.append(time.monotonic() + 0.9)
        return Reply(429, headers()) if time.monotonic() < reopens[0] else None

    hub.faults.append(on("tree", limit))
    assert_delivered(safe_snapshot_download("org/m"))
    assert len(reopens) == 2 and "rate limit" in caplog.text


def test_a_mirror_with_a_path_prefix_no_redirects_and_foreign_page_links(hub):
    with Hub(prefix="/artifactory/hf") as mirror:
        mirror.redirects, mirror.page_size = False, 1
        mirror.add("org/m", FILES)

        def link_elsewhere(request, reply):
            if "Link" in reply.headers:
                reply.headers["Link"] = reply.headers["Link"].replace(mirror.endpoint, hub.endpoint)

        mirror.faults.append(on("tree", link_elsewhere))
        assert_delivered(safe_snapshot_download("org/m", endpoint=mirror.endpoint, token="secret"))
    assert hub.log == []


def hand_over(to):
    return lambda request, _: Reply(308, {"Location": to.endpoint + request.url})


def test_a_mirror_that_hands_over_to_the_hub_passes_the_token_on(hub):
    hub.add("org/private", FILES, token="secret")
    with Hub() as mirror:
        mirror.faults.append(hand_over(hub))
        options = {"endpoint": mirror.endpoint, "token": "secret"}
        assert_delivered(safe_snapshot_download("org/private", **options))
    assert not [r for r in hub.log if r.kind == "cdn" and "authorization" in r.headers]


def test_the_token_stays_behind_once_a_redirect_leaves_the_hub(hub):
    with Hub() as mirror, Hub() as stranger:
        mirror.faults.append(hand_over(stranger))
        stranger.faults.append(hand_over(hub))
        assert_delivered(safe_snapshot_download("org/m", endpoint=mirror.endpoint, token="secret"))
    assert not [request for request in stranger.log + hub.log if "authorization" in request.headers]


def test_a_redirect_is_followed_to_the_letter(hub):
    safe_snapshot_download("org/m")
    assert all("?etag=%22" in request.url for request in hub.log if request.kind == "file")
    assert {r.url.rpartition("&")[2] for r in hub.log if r.kind == "cdn"} == {"Signature=s%7Eg~"}


def test_a_renamed_repo_is_followed(hub):
    hub.renamed["old/name"] = "org/m"
    assert_delivered(safe_snapshot_download("old/name"))


def test_the_token_goes_to_the_hub_alone_and_netrc_cannot_replace_it(hub, machine):
    hub.add("org/gated", FILES, token="hf_secret", gated=True)
    netrc = machine.cwd / "netrc"
    netrc.write_text("default login me password other\n")
    hub.faults.append(on("cdn", faults.status(500), times=1))
    done = machine.cli("pull", "org/gated", env={"HF_TOKEN": "hf_secret", "NETRC": str(netrc)})
    assert_delivered(done.stdout.strip())
    for request in hub.log:
        expected = None if request.kind == "cdn" else "Bearer hf_secret"
        assert request.headers.get("authorization") == expected
        assert (
            request.kind in ("revision", "tree") or request.headers["accept-encoding"] == "identity"
        )
    assert "Trying again" in done.stderr and "hf_secret" not in done.stderr


def test_a_token_that_the_server_echoes_is_not_shown(hub, machine):
    hub.faults.append(on("revision", faults.status(403, {"X-Error-Message": "bad hf_secret"})))
    done = machine.cli("pull", "org/m", "--token", "hf_secret", "--format", "json")
    assert done.returncode == 3 and "bad [token]" in done.stdout


def test_a_proxy_from_the_environment_is_used(hub, machine):
    with Hub() as proxy:
        proxy.add("org/proxied", FILES)
        proxy.redirects = False
        done = machine.cli("pull", "org/proxied", env={"http_proxy": proxy.endpoint})
    assert_delivered(done.stdout.strip())
    assert hub.log == []


def test_tls_trusts_ssl_cert_file_and_never_steps_down_to_http(hub, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trusting = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    with Hub(tls=context) as secure:
        secure.add("org/m", FILES)
        machine = Machine(tmp_path, secure.endpoint)
        untrusted = machine.cli("pull", "org/m")
        assert untrusted.returncode == 3 and "certificate" in untrusted.stderr
        secure.cdn, cdn = hub.cdn, secure.cdn
        stepped_down = machine.cli("pull", "org/m", env=trusting)
        assert stepped_down.returncode == 3 and "down to plain http" in words(stepped_down.stderr)
        assert hub.log == []
        secure.cdn = cdn
        assert_delivered(machine.cli("pull", "org/m", env=trusting).stdout.strip())


def test_listings_past_a_cap_are_errors(hub, monkeypatch):
    hub.add("org/many", {f"{n}.txt": b"x" for n in range(30)})
    hub.page_size = 2
    for module, cap, cause in (
        (api_routes, "MAX_PAGES", "10 pages"),
        (api_routes, "MAX_FILES", "10 files"),
        (client, "MAX_REPLY_BYTES", "reply is over"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(module, cap, 10)
            assert cause in audit("org/many").repos[0].error


def test_a_listing_that_never_ends_is_cut_off(hub):
    def another_page(request, reply):
        link = f'<{hub.endpoint}/again?cursor={len(hub.log)}>; rel="next"'
        return Reply(200, {"Link": link}, b"[]")

    hub.faults.append(on("tree", another_page))
    assert f"{api_routes.MAX_PAGES} pages" in audit("org/m").repos[0].error


def test_one_file_of_a_huge_repo_does_not_need_the_whole_listing(hub):
    hub.add("org/huge", {f"{n}.txt": "" for n in range(5001)} | {"m.safetensors": WEIGHTS})
    hub.log.clear()
    assert Path(safe_hf_hub_download("org/huge", "m.safetensors")).read_bytes() == WEIGHTS
    assert [request.kind for request in hub.api_requests] == ["revision", "paths-info"]
    assert Path(safe_hf_hub_download("org/huge", "7.txt")).exists() and len(hub.api_requests) == 2
