"""The console's pages and forms, in front of a real server."""

import hashlib
import tomllib
from datetime import date

import pytest

from testkit import checkpoints, models
from testkit.console import words_of
from testkit.serving import eventually
from testkit.whoami import add_accounts

NAME = "pytorch_model.bin"
PICKLE = checkpoints.torch_zip()
WEIGHTS = models.safetensors()
MALFORMED = models.gguf().replace(models.gguf_string("llama"), b"\xff" * 7 + b"\0llama")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def refuse(hub, server, operator):
    """Publishes files, asks for the first, and returns its review's address once that shows it."""
    token = add_accounts(hub, "data-team")["data-team"]

    def ask(files, name=None, **options):
        commit, name = hub.add("org/m", files, **options), name or next(iter(files))
        assert server.ask(f"/org/m/resolve/{commit}/{name}", token=token).status == 403
        page = f"/review?repo=org/m&commit={commit}"
        eventually(lambda: name in operator.get(f"/usage.csv?name=org/m@{commit}").body.decode())
        return page

    return ask


def test_empty_pages_say_what_will_fill_them(operator):
    for path, text in {
        "/": "Nothing is waiting",
        "/review?repo=org/m": "no longer waiting",
        "/models": "HF_ENDPOINT",
        "/models?q=x": "No model matches",
        "/model?name=org/m": "Nobody has asked",
        "/policy": "modelvet-hub deny",
        "/traffic?period=year": "No traffic in the last 52 weeks",
    }.items():
        assert text in operator.text(path)


def test_an_approval_holds_the_shown_digest_until_it_is_revoked(server, operator, refuse, policy):
    page = refuse({NAME: PICKLE})
    assert "data-team 1 refusal" in operator.text("/")
    assert sha256(PICKLE) in operator.text(page)
    after = operator.submit(page, "/approve", reason='Read "it".', expires="2999-01-01")
    assert "Approved org/m" in after and "Nothing is waiting" in after
    assert tomllib.loads(policy.read_text())["waivers"] == [
        {
            "rule": "pickle.tensors-only",
            "repo": "org/m",
            "reason": 'Read "it".',
            "expires": date(2999, 1, 1),
            "commit": page[-40:],
            "sha256": sha256(PICKLE),
        }
    ]
    assert policy.read_text().startswith("# Ours.")
    assert server.file(NAME).body == PICKLE
    assert "2999-01-01" in operator.text("/policy")
    (revoking,) = operator.forms("/policy", "/revoke")
    assert "No waivers" in operator.submit("/policy", "/revoke")
    assert server.file(NAME).status == 403
    assert "no such entry" in words_of(operator.post("/revoke", revoking))


def test_a_file_refused_after_the_page_was_shown_is_not_approved(operator, refuse, policy):
    files = {"a.pkl": models.CODE_PICKLE, "b.pkl": models.CODE_PICKLE.replace(b"inert", b"other")}
    (stale,) = operator.forms(refuse(files), "/approve")
    refuse(files, "b.pkl")
    answer = operator.post("/approve", stale | {"reason": "Reviewed."})
    assert answer.status == 409 and "nothing was approved" in words_of(answer)
    assert "waivers" not in policy.read_text()


def test_a_push_after_the_page_was_shown_is_not_approved(server, operator, refuse):
    first = refuse({NAME: PICKLE, "kept.txt": "a", "gone.txt": "b"})
    (form,) = operator.forms(first, "/approve")
    pushed = {NAME: checkpoints.torch_zip(models.CODE_PICKLE), "kept.txt": "a", "new.txt": "c"}
    second = refuse(pushed)
    assert operator.post("/approve", form | {"reason": "Reviewed."}).status == 303
    assert server.ask(f"/org/m/resolve/{first[-40:]}/{NAME}").status == 200
    assert server.ask(f"/org/m/resolve/{second[-40:]}/{NAME}").status == 403
    text = operator.text(second)
    assert f"since the approved commit {first[-40:-33]} New imports: builtins.print" in text
    for row in ("gone.txt removed", "new.txt added", f"{NAME} changed", "1 file stayed the same"):
        assert row in text


def test_a_licence_is_approved_for_the_commit(server, operator, refuse):
    page = refuse({"model.safetensors": WEIGHTS}, card={"license": "cc-by-nc-4.0"})
    assert "Waives policy.license for this commit" in operator.text(page)
    assert "Nothing is waiting" in operator.submit(page, "/approve", reason="For research.")
    assert server.file("model.safetensors").body == WEIGHTS
    refuse({"model.safetensors": models.safetensors(seed=1)})


def test_a_malformed_file_can_only_be_banned_or_dismissed(server, operator, refuse):
    page = refuse({"model.gguf": MALFORMED})
    assert not operator.forms(page, "/approve") and "cannot be approved" in operator.text("/")
    assert "^^ ^^" in operator.text(page)  # the hex dump of the CLI
    assert "Nothing is waiting" in operator.submit(page, "/dismiss")
    server.file("model.gguf")
    eventually(lambda: "2 refusals" in operator.text("/"))


def test_one_approval_covers_each_rule_and_leaves_out_a_malformed_file(server, operator, refuse):
    files = {"a.pkl": models.CODE_PICKLE, "b.pt": PICKLE, "c.gguf": MALFORMED}
    for name in files:
        page = refuse(files, name)
    assert "c.gguf cannot be approved" in operator.text(page)
    operator.submit(page, "/approve", reason="Reviewed.")
    assert [server.file(name).status for name in files] == [200, 200, 403]
    assert "pickle" not in operator.text(page).partition("What changed")[0]


@pytest.mark.parametrize(
    ("action", "typed", "cause"),
    [
        ("/approve", {"reason": " "}, "needs a reason"),
        ("/approve", {"reason": "x", "expires": "2001-01-01"}, "in the past"),
        ("/approve", {"reason": "x", "expires": "soon"}, "YYYY-MM-DD"),
        ("/ban", {"reason": "", "target": "org/m"}, "reason"),
        ("/ban", {"reason": "x", "target": "sha256:abc"}, "64 hex digits"),
    ],
)
def test_a_wrong_form_names_its_cause(operator, refuse, policy, action, typed, cause):
    before = policy.read_text()
    assert cause in operator.submit(refuse({NAME: PICKLE}), action, **typed)
    assert policy.read_text() == before


@pytest.mark.parametrize("target", ["org/m", "org/m@{commit}", "SHA256:{digest}", "org/*"])
def test_a_ban_closes_the_review_until_it_is_revoked(server, operator, refuse, target):
    page = refuse({NAME: PICKLE})
    target = target.format(commit=page[-40:], digest=sha256(PICKLE))
    assert f"Banned {target.lower()}." in operator.submit(page, "/ban", target=target, reason="No.")
    assert "policy.denied" in server.file(NAME).error
    assert "Nothing is waiting" in operator.text("/")
    assert "No bans" in operator.submit("/policy", "/revoke")
    assert "pickle.tensors-only" in operator.text("/")


def test_models_in_use_are_searched_and_charted(hub, server, operator):
    token = add_accounts(hub, "data-team")["data-team"]
    hub.add("org/m", {"model.safetensors": WEIGHTS}, card={"license": "mit"})
    hub.add("org/other", {"notes.txt": "notes"})
    for _ in range(3):
        server.file("model.safetensors", token=token)
    server.file("notes.txt", "org/other")
    eventually(lambda: "Deliveries 4 Cache hits 50%" in operator.text("/traffic"))
    assert "2 from the cache, 2 from the Hub, 0 refused" in operator.text("/traffic?period=day")
    for search in ("ORG/M", "data-te", "MIT", f"sha256:{sha256(WEIGHTS)[:8]}"):
        text = operator.text(f"/models?q={search}")
        assert "org/m mit data-team" in text and "org/other" not in text
    for name in ("org/m", f"sha256:{sha256(WEIGHTS)}"):
        text = operator.text(f"/model?name={name}")
        assert all(part in text for part in ("data-team", "Licence: mit", sha256(WEIGHTS)))
    operator.submit("/policy", "/ban", target=sha256(WEIGHTS), reason="Reported.")
    assert "org/m banned" in operator.text("/models")
    assert "model.safetensors banned" in operator.text("/model?name=org/m")


def test_a_broken_edit_shows_on_every_page_until_it_is_mended(operator, policy):
    good = policy.read_text()
    policy.write_text("version = = 1")
    eventually(lambda: "last good policy still holds" in operator.text("/models"))
    assert policy.name in operator.submit("/policy", "/ban", target="org/m", reason="No.")
    assert policy.read_text() == "version = = 1"
    policy.write_text(good)
    eventually(lambda: "last good policy" not in operator.text("/"))


def test_text_from_repos_and_clients_stays_text(hub, server, operator):
    markup = '"><img src=x>\u202e'
    token = add_accounts(hub, markup)[markup]
    files = {f"{markup}.pkl": models.CODE_PICKLE, f"{markup}.txt": "notes"}
    commit = hub.add("org/m", files, card={"license": markup})
    for suffix in ("txt", "pkl"):
        server.file(f"%22%3E%3Cimg%20src=x%3E%E2%80%AE.{suffix}", token=token)
    eventually(lambda: "1 refusal" in operator.text("/"))
    operator.submit("/policy", "/ban", target="org/other", reason=markup)
    for path in (
        *("/", f"/review?repo=org/m&commit={commit}", "/models", "/model?name=org/m", "/policy"),
        *(f"/{page}=%22%3E%3Cimg%20src=x%3E%E2%80%AE" for page in ("models?q", "model?name")),
    ):
        page = operator.get(path).body.decode()
        assert r"&#34;&gt;&lt;img src=x&gt;\u202e" in page, path
        assert "<img src=x" not in page and "\u202e" not in page, path
