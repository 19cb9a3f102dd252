"""`allow` approves the bytes that were reviewed, and no others."""

import shlex
import tomllib
from hashlib import sha256
from pathlib import Path

import huggingface_hub as hf
import pytest

from modelvet_hub import ModelRejectedError, safe_hf_hub_download
from modelvet_hub.hub import api_routes
from testkit import models
from testkit.machine import blocked_by, words

RULE = "pickle.code"
FIRST, SECOND = models.CODE_PICKLE, models.CODE_PICKLE.replace(b"inert", b"other")
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def allow(here, *arguments, **options):
    return here.cli("allow", *arguments, "--reason", "Reviewed.", **options)


def waivers():
    return tomllib.loads(Path("modelvet.toml").read_text())["waivers"]


@pytest.mark.parametrize("name", ["m.pkl", "outside-lfs.joblib"])
def test_a_new_card_keeps_an_approval_and_new_bytes_end_it(hub, here, name):
    reviewed = hub.add("org/m", {name: FIRST})
    assert allow(here, RULE, "org/m").returncode == 0
    assert waivers()[0]["sha256"] == sha256(FIRST).hexdigest()
    hub.add("org/m", {name: FIRST, "README.md": "New."})
    assert here.cli("pull", "org/m").returncode == 0
    assert here.cli("pull", "org/m", env=OFFLINE).returncode == 0
    assert here.cli("scan").returncode == 0
    for pushed in ({name: SECOND}, {name: FIRST, "more.pkl": SECOND}):
        hub.add("org/m", pushed)
        code, report = here.report("pull", "org/m")
        assert code == 1 and f"approval of commit {reviewed}" in str(report)


def test_the_same_bytes_in_another_repo_are_not_approved(hub, here):
    for name in ("org/m", "org/other"):
        hub.add(name, {"m.pkl": FIRST})
    allow(here, RULE, "org/m")
    assert here.cli("audit", "org/other").returncode == 1


def test_the_printed_command_approves_what_was_refused_not_what_came_since(hub, here):
    refused = hub.add("org/m", {"m.pkl": FIRST})
    lines = here.cli("pull", "org/m").stderr.splitlines()
    hub.add("org/m", {"m.pkl": SECOND})
    (command,) = (line for line in lines if "modelvet-hub allow" in line)
    assert here.cli(*shlex.split(command)[1:]).returncode == 0
    assert here.cli("audit", "org/m").returncode == 1
    assert here.cli("audit", f"org/m@{refused}").returncode == 0


def test_under_a_lock_file_the_locked_commit_is_the_one_approved(hub, here, policy):
    locked = hub.add("org/m", {"m.pkl": FIRST})
    here.cli("lock", "org/m", "--allow", RULE)
    hub.add("org/m", {"m.pkl": SECOND})
    policy('lockfile = "modelvet.lock"')
    allow(here, RULE, "org/m")
    assert waivers()[0]["commit"] == locked


@pytest.mark.parametrize("scope", [["org/m", "--any-revision"], ["org/*"]])
def test_a_broad_waiver_needs_no_hub_and_holds_for_later_pushes(hub, here, scope):
    assert allow(here, RULE, *scope).returncode == 0 and not hub.log
    hub.add("org/m", {"m.pkl": SECOND})
    assert here.cli("audit", "org/m").returncode == 0


def test_a_file_that_a_whole_pull_leaves_out_is_reviewed_too(hub, here):
    hub.add("org/m", {"model.safetensors": models.safetensors(), "pytorch_model.bin": FIRST})
    allow(here, RULE, "org/m")
    assert here.cli("pull", "org/m", "pytorch_model.bin").returncode == 0


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("policy.publisher", 'allowed-publishers = ["acme"]'),
        ("policy.size", "max-size = 1"),
        ("policy.license", 'allowed-licenses = ["mit"]'),
        ("repo.remote-code", '[severities]\n"repo.remote-code" = "block"'),
    ],
)
def test_a_rule_about_the_whole_repo_is_approved_for_all_but_its_card(
    hub, here, policy, rule, text
):
    policy(text)
    hub.add("org/m", {"m.py": "x = 1"})
    assert blocked_by(here.report("audit", "org/m")[1]) == {rule}
    assert allow(here, rule, "org/m").returncode == 0
    hub.add("org/m", {"m.py": "x = 1", "README.md": "New."})
    for command in (["pull", "org/m"], ["pull", "org/m", "m.py"], ["scan"]):
        assert here.cli(*command).returncode == 0
    assert here.cli("pull", "org/m", env=OFFLINE).returncode == 0
    hub.add("org/m", {"m.py": "x = 2"})
    assert blocked_by(here.report("audit", "org/m")[1]) == {rule}


def test_a_file_of_a_very_large_repo_has_the_approval_by_name_too(hub, here, policy, monkeypatch):
    monkeypatch.setattr(api_routes, "PAGES_FOR_NAMED_FILES", 0)
    policy('allowed-licenses = ["mit"]')
    files = {f"{number}.txt": "a" for number in range(6)}
    hub.add("org/m", files, card={"license": "llama3"})
    allow(here, "policy.license", "org/m")
    hub.add("org/m", {**files, "README.md": "New."})
    assert here.cli("pull", "org/m", "0.txt").returncode == 0
    assert here.cli("pull", "org/m", "0.txt", env=OFFLINE).returncode == 0
    hub.add("org/m", {**files, "README.md": "Newer."})
    hub.log.clear()
    for name in files:
        safe_hf_hub_download("org/m", name)
    assert len(hub.api_requests) <= 4
    hub.add("org/m", {**files, "5.txt": "b"})
    with pytest.raises(ModelRejectedError, match="does not cover this"):
        safe_hf_hub_download("org/m", "0.txt")


def test_a_new_licence_ends_the_approval_of_the_old_one(hub, here, policy):
    policy('allowed-licenses = ["mit"]')
    hub.add("org/m", {"a.txt": "a"}, card={"license": "llama3"})
    allow(here, "policy.license", "org/m")
    hub.add("org/m", {"a.txt": "a", "README.md": "New."})
    hub.repos["org/m"].card = {"license": "cc-by-nc-4.0"}
    assert here.cli("audit", "org/m").returncode == 1


def test_one_refusal_does_not_hide_the_files_of_another(hub, here, policy):
    policy('allowed-publishers = ["acme"]')
    hub.add("org/m", {"m.pkl": FIRST})
    assert allow(here, RULE, "org/m").returncode == 0
    assert blocked_by(here.report("audit", "org/m")[1]) == {"policy.publisher"}


def test_a_cached_repo_is_approved_offline(hub, here):
    hub.add("org/m", {"m.pkl": FIRST})
    hf.snapshot_download("org/m")
    hub.log.clear()
    assert allow(here, RULE, "org/m", env=OFFLINE).returncode == 0 and not hub.log
    assert here.cli("scan").returncode == 0


def test_a_folder_is_approved_by_its_digests_however_it_is_spelled(here):
    Path("mine").mkdir()
    Path("mine/m.pkl").write_bytes(FIRST)
    allow(here, RULE, "mine")
    assert here.cli("scan", here.cwd / "mine").returncode == 0
    Path("mine/m.pkl").write_bytes(SECOND)
    assert here.cli("scan", "mine").returncode == 1


@pytest.mark.parametrize("scope", [["org/m"], ["org/m", "--any-revision"]])
def test_an_approval_holds_for_a_local_folder_that_was_pulled(hub, here, scope):
    hub.add("org/m", {"m.pkl": FIRST})
    here.cli("pull", "org/m", "--local-dir", "org/m", "--allow", RULE)
    allow(here, RULE, *scope)
    assert waivers()[0]["repo"] == "org/m"
    assert here.cli("scan", here.cwd / "org/m").returncode == 0


def test_a_new_expiry_replaces_the_old_one(hub, here):
    hub.add("org/m", {"m.pkl": FIRST})
    allow(here, RULE, "org/m")
    allow(here, RULE, "org/m", "--expires", "2999-01-01")
    assert [str(waiver["expires"]) for waiver in waivers()] == ["2999-01-01"]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["keras.code", "org/m"], 2, "nothing to approve"),
        ([RULE, "org/typo"], 3, "Nothing was approved"),
        ([RULE, "org/m", "--expires", "2001-01-01"], 2, "in the past"),
        ([RULE, "org/m", "--expires", "next week"], 2, "YYYY-MM-DD"),
        ([RULE, "--expires", "2999-01-01"], 2, "needs a repo"),
        ([RULE, "org/m@v2", "--any-revision"], 2, "either"),
        ([RULE, "org/*@v2"], 2, "every revision"),
        (["policy.denied", "org/m"], 2, "cannot be waived"),
    ],
)
def test_what_cannot_be_approved_writes_nothing(hub, here, arguments, code, cause):
    hub.add("org/m", {"m.pkl": FIRST})
    done = allow(here, *arguments)
    assert done.returncode == code and cause in words(done.stderr)
    assert not Path("modelvet.toml").exists()
