"""A running server follows its policy and its lock file."""

import hashlib
import signal

import pytest

from modelvet_hub.serve.reloading import PolicyFiles
from testkit import models
from testkit.serving import MIB, Valve, eventually, read_rest

NAME = "model.safetensors"
PICKLE = "pytorch_model.bin"
FILES = {NAME: models.safetensors(), PICKLE: models.CODE_PICKLE}
LENIENT = 'allow = ["pickle.code"]'
NOBODY = 'denied-publishers = ["org"]'
QUICK = {"POLICY_POLL_SECONDS": 0.02, "POLICY_SETTLE_SECONDS": 0.1}


@pytest.fixture
def policy(tmp_path):
    (path := tmp_path / "policy.toml").write_text("# nothing yet")
    return path


def after(edit, *servers, result="ok"):
    """Make an edit, and wait until each server has logged it. No request is repeated."""
    counts = [len(server.log(event="policy", result=result)) for server in servers]
    edit()
    for server, count in zip(servers, counts, strict=True):
        eventually(lambda s=server, n=count: len(s.log(event="policy", result=result)) > n)


def test_no_verdict_outlives_its_policy_on_any_replica(hub, serve, policy):
    hub.add("org/m", FILES)
    replicas = serve("--policy", policy, limits=QUICK), serve("--policy", policy)

    def answers():
        return [(r.file(NAME).status, r.file(PICKLE).status, r.listed()) for r in replicas]

    assert answers() == [(200, 403, {NAME})] * 2
    after(lambda: policy.write_text(LENIENT), *replicas)
    assert [answer[:2] for answer in answers()] == [(200, 200)] * 2
    after(lambda: policy.write_text(f'exclude = ["*.safetensors"]\n{LENIENT}'), *replicas)
    assert all(NAME not in replica.listed() for replica in replicas)
    (saved := policy.with_name("saved")).write_text(NOBODY)
    after(lambda: saved.replace(policy), *replicas)
    assert all("[policy.publisher]" in replica.file(NAME).error for replica in replicas)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda path: path.write_text("allow = ["), "Cannot read the policy"),
        (lambda path: path.write_text("alow = []"), "alow"),
        (lambda path: path.write_text('lockfile = "absent.lock"'), "lock file"),
        (lambda path: path.unlink(), "policy.toml"),
    ],
)
def test_a_broken_edit_keeps_the_last_good_policy_and_says_so(hub, serve, policy, edit, cause):
    hub.add("org/m", FILES)
    policy.write_text(NOBODY)
    server = serve("--policy", policy, limits=QUICK)
    after(lambda: edit(policy), server, result="broken")
    assert server.file(NAME).status == 403
    assert server.metric("modelvet_policy_broken") == 1
    assert cause in server.log(event="policy", result="broken")[0]["text"]
    after(lambda: policy.write_text(LENIENT), server)
    assert server.file(NAME).status == 200
    assert server.metric("modelvet_policy_broken") == 0


def test_a_policy_that_is_being_written_never_holds(hub, serve, policy, monkeypatch):
    def read_and_finish_writing(files, observer):
        found = read(files, observer)
        if not policy.read_text():
            policy.write_text(f"{NOBODY}\n{LENIENT}")
        return found

    hub.add("org/m", FILES)
    policy.write_text(NOBODY)
    server, read = serve("--policy", policy, limits=QUICK), PolicyFiles.read
    monkeypatch.setattr(PolicyFiles, "read", read_and_finish_writing)
    after(lambda: policy.write_text(""), server)
    assert server.file(NAME).status == 403
    assert len(server.log(event="policy")) == 1


def test_the_lock_file_is_followed_and_flags_stay(hub, serve, machine):
    hub.add("org/m", FILES)
    hub.add("org/other", {PICKLE: models.CODE_PICKLE})
    assert machine.cli("lock", "org/m").returncode == 0
    flags = ("--allow", "pickle.code")
    server = serve("--lockfile", machine.cwd / "modelvet.lock", *flags, limits=QUICK)
    assert "[lock.not-locked]" in server.file(PICKLE, "org/other").error
    after(lambda: machine.cli("lock", "org/other", *flags), server)
    assert server.file(PICKLE, "org/other").status == 200


def test_a_download_under_way_goes_on_and_is_not_made_twice(hub, serve, policy):
    large = models.safetensors(6 * MIB)
    hub.add("org/m", {NAME: large})
    valve, server = Valve(hub, 3 * MIB), serve("--policy", policy, limits=QUICK)
    reply = server.open(f"/org/m/resolve/main/{NAME}")
    head = reply.read(MIB)
    after(lambda: policy.write_text(LENIENT), server)
    valve.opened.set()
    assert server.file(NAME).body == head + reply.read() == large
    assert hub.bytes_sent(NAME) < 1.2 * len(large)


def test_a_download_from_before_a_ban_gives_nothing_to_a_later_client(hub, serve, policy):
    hub.add("org/m", {NAME: models.safetensors(6 * MIB)})
    valve, server = Valve(hub, 3 * MIB), serve("--policy", policy, limits=QUICK)
    reply = server.open(f"/org/m/resolve/main/{NAME}")
    after(lambda: policy.write_text(NOBODY), server)
    assert server.file(NAME).status == 403
    valve.opened.set()
    reply.read()
    assert server.file(NAME).status == 403


@pytest.mark.parametrize("by_digest", [False, True])
def test_a_ban_breaks_off_a_reply_under_way(hub, serve, policy, by_digest):
    hub.add("org/m", {NAME: (large := models.safetensors(6 * MIB))})
    valve, server = Valve(hub, 3 * MIB), serve("--policy", policy, limits=QUICK)
    reply = server.open(f"/org/m/resolve/main/{NAME}")
    subject = f'sha256 = "{hashlib.sha256(large).hexdigest()}"' if by_digest else 'repo = "org/m"'
    after(lambda: policy.write_text(f'[[denials]]\n{subject}\nreason = "Reported."'), server)
    valve.opened.set()
    assert not read_rest(reply).complete
    assert "Reported" in server.file(NAME, part=f"{3 * MIB}-").error


def test_a_policy_that_appears_later_is_found_and_one_that_vanishes_still_holds(hub, serve):
    hub.add("org/m", FILES)
    server = serve(limits=QUICK, child=True)
    assert server.file(NAME).status == 200
    found = server.machine.cwd / "modelvet.toml"
    after(lambda: found.write_text(NOBODY), server)
    assert server.file(NAME).status == 403
    after(found.unlink, server, result="broken")
    assert server.file(NAME).status == 403


def test_sighup_reloads_at_once(hub, serve, policy):
    hub.add("org/m", FILES)
    server = serve("--policy", policy, limits={"POLICY_POLL_SECONDS": 3600}, child=True)
    policy.write_text(NOBODY)
    after(lambda: server.process.send_signal(signal.SIGHUP), server)
    assert server.file(NAME).status == 403
