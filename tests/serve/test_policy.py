"""The policy and the lock file bind the server as they bind a pull."""

import json

from testkit import models
from testkit.serving import eventually

SMALL = models.safetensors(2000)
NAME = "model.safetensors"


def test_a_refused_repo_is_listed_so_that_each_file_gives_the_reason(hub, serve, tmp_path):
    hub.add("org/m", {NAME: SMALL})
    (policy := tmp_path / "policy.toml").write_text('denied-publishers = ["org"]')
    server = serve("--policy", policy)
    assert server.listed() == {NAME}
    assert "[policy.publisher]" in server.file(NAME).error


def test_a_cached_file_is_judged_by_the_policy_in_force(hub, serve, tmp_path):
    hub.add("org/m", {NAME: SMALL, "pytorch_model.bin": models.CODE_PICKLE})
    (policy := tmp_path / "policy.toml").write_text('[severities]\n"pickle.code" = "warn"')
    lenient = serve("--policy", policy)
    assert "pytorch_model.bin" in lenient.listed()
    answer = lenient.file("pytorch_model.bin")
    assert answer.body == models.CODE_PICKLE
    assert "[pickle.code]" in answer.headers["X-HF-Warning"]
    line = eventually(lambda: lenient.log(path="pytorch_model.bin"))[0]
    assert [(f["rule"], f["severity"]) for f in line["findings"]] == [("pickle.code", "warn")]
    assert serve().file("pytorch_model.bin").status == 403


def test_the_policys_selection_shapes_listings(hub, serve, tmp_path):
    hub.add("org/m", {NAME: SMALL, "notes/a.txt": "a"})
    (policy := tmp_path / "policy.toml").write_text('exclude = ["notes/*"]')
    server = serve("--policy", policy)
    assert server.listed() == {NAME}
    assert server.file("notes/a.txt").body == b"a"


def test_locked(hub, serve, machine):
    commit = hub.add("org/m", {NAME: SMALL, "a.txt": "a", "b.txt": "b"})
    hub.add("org/other", {"a.txt": "a"})
    assert machine.cli("lock", "org/m").returncode == 0
    lock = machine.cwd / "modelvet.lock"
    document = json.loads(lock.read_text())
    del document["repos"][0]["files"]["b.txt"]
    lock.write_text(json.dumps(document))
    hub.add("org/m", {NAME: models.safetensors(seed=1)})

    server = serve("--locked", "--lockfile", lock)
    assert server.file(NAME).body == SMALL
    assert server.listed() == {NAME, "a.txt"}
    branches = server.ask("/api/models/org/m/refs").json()["branches"]
    assert [branch["targetCommit"] for branch in branches] == [commit]
    assert "[lock." in server.file("b.txt").error
    assert server.listed("org/other") == {"a.txt"}  # or its download would succeed, with no files
    assert "[lock.not-locked]" in server.file("a.txt", "org/other").error
    assert server.file("absent.txt").status == 404


def test_a_locked_file_that_is_gone_is_refused_and_not_called_absent(hub, serve, machine):
    commit = hub.add("org/m", {NAME: SMALL, "a.txt": "a"})
    assert machine.cli("lock", "org/m").returncode == 0
    del hub.repos["org/m"].commits[commit][NAME]
    server = serve("--lockfile", machine.cwd / "modelvet.lock")
    assert server.file(NAME, method="HEAD").status == 200
    assert "[lock." in server.file(NAME).error
    assert "[lock." in server.ask("/api/models/org/m").error
