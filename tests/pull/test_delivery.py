"""`pull` through the real command: what lands where."""

import hashlib
import os
from pathlib import Path

import pytest

from testkit import models
from testkit.hub import Blob
from testkit.machine import outcomes, words

WEIGHTS = models.safetensors(9 << 20)
FILES = {
    "model.safetensors": WEIGHTS,
    "config.json": b'{"model_type": "bert"}',
    "notes/read me #1 %é.md": b"hello",
    "empty.txt": b"",
}


def path_printed(done):
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.splitlines()[-1])


def contents(folder):
    files = [p for p in folder.rglob("*") if p.is_file()]
    named = {p.relative_to(folder).as_posix(): p for p in files}
    return {name: p.read_bytes() for name, p in named.items() if not name.startswith(".cache")}


def test_a_repo_lands_in_the_standard_cache(hub, machine):
    commit = hub.add("org/m", FILES)
    done = machine.cli("pull", "org/m")
    repo = machine.cache / "models--org--m"
    assert done.stdout == f"{repo / 'snapshots' / commit}\n"
    assert contents(path_printed(done)) == FILES
    assert (repo / "refs/main").read_text() == commit
    link = path_printed(done) / "model.safetensors"
    assert str(link.readlink()) == f"../../blobs/{hashlib.sha256(WEIGHTS).hexdigest()}"
    assert not list(repo.glob(".modelvet/staging*/*"))


def test_the_json_report_says_what_was_checked(hub, machine):
    commit = hub.add("org/m", FILES)
    code, report = machine.report("pull", "org/m")
    (repo,) = report["repos"]
    assert (code, report["outcome"], repo["commit"], repo["hashed"]) == (
        0,
        "accepted",
        commit,
        True,
    )
    assert outcomes(report)["model.safetensors"] == "accepted"
    assert outcomes(report)["empty.txt"] == "unverified"
    assert {file["path"]: file["sha256"] for file in repo["files"]} == {
        name: hashlib.sha256(data).hexdigest() for name, data in FILES.items()
    }


def test_one_named_file_prints_its_own_path(hub, machine):
    hub.add("org/m", FILES)
    path = path_printed(done := machine.cli("pull", "org/m", "config.json", "--quiet"))
    assert (path.read_bytes(), done.stderr) == (FILES["config.json"], "")
    assert hub.bytes_sent("model.safetensors") == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--include", "*.json", "--include", "notes/"], {"config.json", "notes/read me #1 %é.md"}),
        (["--exclude", "*.safetensors", "--exclude", "notes/*"], {"config.json", "empty.txt"}),
        (["notes/", "empty.txt"], {"notes/read me #1 %é.md", "empty.txt"}),
    ],
)
def test_selection(hub, machine, arguments, expected):
    hub.add("org/m", FILES)
    assert set(contents(path_printed(machine.cli("pull", "org/m", *arguments)))) == expected


def test_a_quant_tag_takes_all_its_shards(hub, machine):
    shards = {
        f"Q4_K_M/m-Q4_K_M-0000{n + 1}-of-00002.gguf": models.gguf(
            models.split_keys(n, 2, 2), {f"t{n}": (32,)}
        )
        for n in range(2)
    }
    hub.add("org/m", shards | {"m-Q4_K_S.gguf": models.gguf(), "m-Q8_0.gguf": models.gguf()})
    assert contents(path_printed(machine.cli("pull", "org/m:q4_k_m"))) == shards
    unknown = machine.cli("pull", "org/m:Q5_0")
    assert unknown.returncode == 3
    assert "Q4_K_M, Q4_K_S, Q8_0" in words(unknown.stderr)


def test_a_pasted_address_names_a_file_of_a_dataset_on_a_branch(hub, machine):
    commit = hub.add("datasets/org/d", {"a b.csv": b"1,2"}, revision="refs/pr/3")
    url = "https://huggingface.co/datasets/org/d/blob/refs%2Fpr%2F3/a%20b.csv?download=true"
    assert path_printed(machine.cli("pull", url)).read_bytes() == b"1,2"
    assert (machine.cache / "datasets--org--d/refs/refs/pr/3").read_text() == commit


def test_local_dir_holds_real_files_and_follows_the_branch(hub, machine):
    hub.add("org/m", FILES)
    folder = path_printed(machine.cli("pull", "org/m", "--local-dir", "out"))
    assert folder == machine.cwd / "out" and contents(folder) == FILES
    assert not machine.cache.exists()
    hub.add("org/m", FILES | {"config.json": b"{}"})
    hub.log.clear()
    machine.cli("pull", "org/m", "--local-dir", "out")
    assert contents(folder) == FILES | {"config.json": b"{}"}
    assert hub.bytes_sent() == 2


def test_local_dir_is_filled_from_the_cache(hub, machine):
    hub.add("org/m", FILES)
    machine.cli("pull", "org/m")
    hub.log.clear()
    folder = path_printed(machine.cli("pull", "org/m", "--local-dir", "out"))
    assert contents(folder) == FILES and hub.bytes_sent() == 0
    assert not (folder / "model.safetensors").is_symlink()


def test_two_paths_with_the_same_bytes_are_fetched_once(hub, machine):
    twins = {"a.safetensors": WEIGHTS, "b/a.safetensors": WEIGHTS}
    hub.add("org/m", twins)
    assert contents(path_printed(machine.cli("pull", "org/m"))) == twins
    assert hub.bytes_sent() < 1.2 * len(WEIGHTS)
    assert contents(path_printed(machine.cli("pull", "org/m", "--local-dir", "out"))) == twins


def test_a_second_pull_fetches_nothing_unless_forced(hub, machine):
    hub.add("org/m", FILES)
    first = machine.cli("pull", "org/m").stdout
    hub.log.clear()
    assert machine.cli("pull", "org/m").stdout == first
    assert [request.kind for request in hub.log] == ["revision"]
    assert machine.cli("pull", "org/m", "--force-download").stdout == first
    assert hub.bytes_sent() >= len(WEIGHTS)


def test_a_damaged_blob_is_refused_offline_and_fetched_afresh_online(hub, machine):
    hub.add("org/m", FILES)
    weights = path_printed(machine.cli("pull", "org/m")) / "model.safetensors"
    weights.write_bytes(WEIGHTS[:-1] + b"!")
    offline = machine.cli("pull", "org/m", env={"HF_HUB_OFFLINE": "1"})
    assert offline.returncode == 1 and "transfer.digest-mismatch" in offline.stderr
    assert machine.cli("pull", "org/m").returncode == 0
    assert weights.read_bytes() == WEIGHTS


def test_a_receipt_spares_the_hashing_and_scan_hash_ignores_it(hub, machine):
    hub.add("org/m", FILES)
    weights = path_printed(machine.cli("pull", "org/m")) / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(WEIGHTS[:-1] + b"!")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert machine.cli("pull", "org/m", env={"HF_HUB_OFFLINE": "1"}).returncode == 0
    assert machine.cli("scan", "--hash").returncode == 1


def test_a_dry_run_writes_nothing(hub, machine):
    hub.add("org/m", FILES)
    done = machine.cli("pull", "org/m", "--dry-run")
    assert done.returncode == 0 and "Would download 4 files" in done.stdout
    assert not machine.cache.exists() and hub.bytes_sent() < 1 << 20


def test_a_small_file_costs_one_request_and_its_redirect(hub, machine):
    hub.add("org/m", {f"{n}.txt": f"text {n}" for n in range(20)})
    assert machine.cli("pull", "org/m").returncode == 0
    assert len(hub.log) == 2 + 2 * 20


def test_a_large_file_is_resolved_once_for_its_header_and_all_its_parts(hub, machine):
    hub.add("org/m", {"model.safetensors": WEIGHTS})
    assert machine.cli("pull", "org/m").returncode == 0
    assert [request.method for request in hub.log if request.kind == "resolve"] == ["HEAD"]


def test_the_connection_budget_holds_across_files(hub, machine):
    hub.latency = 0.03
    hub.add("org/m", {f"{n}.safetensors": models.safetensors(9 << 20, n) for n in range(4)})
    assert machine.cli("pull", "org/m", "--max-workers", "3").returncode == 0
    assert hub.most_at_once == 3


def test_a_repo_with_sha256_git_ids(hub, machine):
    digest = hashlib.sha256(b"blob 5\0hello").hexdigest()
    hub.add("org/m", {"a.txt": Blob(b"hello", lfs=False, digest=digest)})
    assert contents(path_printed(machine.cli("pull", "org/m"))) == {"a.txt": b"hello"}
    assert machine.cli("scan", "--hash").returncode == 0
