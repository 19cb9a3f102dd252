import json
import threading
import time

import pytest

from modelvet_hub import Policy, audit
from modelvet_hub.store import inspections
from testkit import models
from testkit.faults import on
from testkit.hub import Reply
from testkit.machine import blocked_by, outcomes, words

GOOD = {"m.safetensors": models.safetensors(3 << 20), "config.json": "{}"}


@pytest.fixture(autouse=True)
def served(hub):
    hub.add("org/good", GOOD | {"extra.pkl": models.CODE_PICKLE})
    hub.add("org/bad", {"m.gguf": b"<!DOCTYPE html><html>"})
    hub.add("org/pickle", {"m.pkl": models.CODE_PICKLE})
    hub.add("org/gated", GOOD, token="secret", gated=True)


def rows(report):
    return [(repo["repo"], repo["outcome"]) for repo in report["repos"]]


def test_an_audit_tells_what_a_pull_would_do_without_the_weights(hub, machine):
    done = machine.cli("audit", "org/good")
    assert done.returncode == 0 and "Weights were not hashed" in words(done.stdout)
    assert hub.bytes_sent() < 1 << 20 and not machine.cache.exists()
    for name in ("org/good", "org/bad", "org/pickle", "org/gated"):
        (audit_code, audited), (pull_code, pulled) = (
            machine.report(c, name) for c in ("audit", "pull")
        )
        assert (audit_code, outcomes(audited)) == (pull_code, outcomes(pulled))


def test_a_failing_repo_is_a_row_and_a_refusal_wins_the_exit_code(machine):
    names = ["org/gated", "org/none", "org/good"]
    code, report = machine.report("audit", *names)
    assert code == 3 and rows(report) == list(
        zip(names, ["error", "error", "accepted"], strict=True)
    )
    assert "gated" in report["repos"][0]["error"]
    assert machine.cli("audit", *names, "org/bad").returncode == 1


def test_a_list_as_people_save_it(machine):
    text = (
        "\ufeff# models\r\n\r\n  org/pickle\t# legacy\r\nhttps://huggingface.co/org/good/tree/main\r\n"
        "hf://org/good\r\nORG/pickle@main\r\nhf.co/org/bad/ \r\n"
    )
    expected = [("org/pickle", "rejected"), ("org/good", "accepted"), ("org/bad", "rejected")]
    (machine.cwd / "models.txt").write_bytes(text.encode())
    assert rows(machine.report("audit", "-r", "models.txt")[1]) == expected
    assert rows(machine.report("audit", "-r", "-", input=text)[1]) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"org/good\n\norg/a org/b\n", "models.txt, line 3: 'org/a org/b' is not a repo name"),
        (b"# nothing\n", "names no repo"),
        ("org/good\n".encode("utf-16"), "not UTF-8"),
        (b"#" * (9 << 20), "over 8 MiB"),
    ],
    ids=["bad line", "empty", "UTF-16", "huge"],
)
def test_a_bad_list_is_wrong_usage(hub, machine, content, cause):
    (machine.cwd / "models.txt").write_bytes(content)
    done = machine.cli("audit", "-r", "models.txt")
    assert done.returncode == 2 and cause in done.stderr and hub.log == []


def test_nothing_to_audit_is_never_a_pass(machine, here):
    assert machine.cli("audit").returncode == machine.cli("audit", "-r", "absent").returncode == 2
    with pytest.raises(ValueError):
        audit([])


def test_unchanged_small_files_are_not_read_again_but_are_judged_again(hub, here):
    names = ["org/good", "org/pickle", "org/bad"]
    first = audit(names)
    hub.log.clear()
    again = audit(names)
    for before, after in zip(first.repos, again.repos, strict=True):
        assert [file.findings for file in before.files] == [file.findings for file in after.files]
    assert audit("org/pickle", policy=Policy(allow=["pickle.code"])).outcome == "accepted"
    # Only a file that was read whole is remembered, so the weights' header is read every time.
    assert {request.path for request in hub.log if request.path} == {"m.safetensors"}


def test_memory_is_not_shared_across_names_profiles_or_checker_versions(hub, here, monkeypatch):
    hub.add("org/text", {"m.txt": b"<!DOCTYPE html><html>"})
    hub.add("org/keys", {"m.safetensors": models.safetensors(name='"')})
    assert [repo.outcome for repo in audit(["org/text", "org/keys"]).repos] == ["accepted"] * 2
    assert audit("org/bad").outcome == "rejected"
    assert audit("org/keys", policy=Policy(profile="strict")).outcome == "rejected"
    hub.log.clear()
    monkeypatch.setattr(inspections, "checker_version", lambda: "newer")
    audit("org/keys")
    assert hub.bytes_sent() > 0


def test_a_pull_does_not_rely_on_what_an_audit_remembered(machine):
    machine.cli("audit", "org/bad")
    (memory,) = [path for path in (machine.home / "assets").rglob("*") if path.is_file()]
    stored = json.loads(memory.read_text())
    stored["inspection"]["findings"] = []
    memory.write_text(json.dumps(stored))
    assert machine.cli("audit", "org/bad").returncode == 0
    assert machine.cli("pull", "org/bad").returncode == 1
    memory.write_text("damaged")
    assert machine.cli("audit", "org/bad").returncode == 1


def test_shards_partition_a_list_and_stay_put_when_it_changes(hub, machine):
    names = [f"org/m{n}" for n in range(12)]
    for name in names:
        hub.add(name, {"a.txt": "a"})

    def part(index, repos):
        return {
            name for name, _ in rows(machine.report("audit", *repos, "--shard", f"{index}/3")[1])
        }

    parts = [part(index, names) for index in (1, 2, 3)]
    assert sorted(name for found in parts for name in found) == sorted(names) and all(parts)
    assert part(1, names[:0:-1]) == parts[0] - {names[0]}
    assert machine.cli("audit", *names, "--shard", "0/3").returncode == 2


def test_all_workers_share_one_rate_limit_pause(hub, here):
    names = [f"org/m{n}" for n in range(20)]
    for name in names:
        hub.add(name, {"a.txt": name})
    hub.latency = 0.1
    lock, limited, reopens = threading.Lock(), [], []

    def limit(request, reply):
        with lock:
            reopens.append(time.monotonic() + 1.9)
            if len(reopens) == 1:
                return Reply(429, {"Retry-After": "2"})
            if time.monotonic() < reopens[0]:
                limited.append(request)
        return None

    hub.faults.append(limit)
    assert audit(names, jobs=4).outcome == "accepted"
    # Without a shared pause, the three other workers would send some fifty requests meanwhile.
    assert len(limited) <= 12 and hub.most_at_once <= 4


def test_a_refusal_is_not_hidden_by_another_files_error(hub, here):
    hub.add("org/both", {"a.safetensors": GOOD["m.safetensors"], "b.gguf": b"junk"})
    failing = on("cdn", lambda *_: Reply(500), when=lambda request: request.path == "a.safetensors")
    hub.faults.append(failing)
    report = audit("org/both").to_dict()
    assert outcomes(report) == {"a.safetensors": "error", "b.gguf": "rejected"}
    assert report["outcome"] == "rejected" and blocked_by(report)
