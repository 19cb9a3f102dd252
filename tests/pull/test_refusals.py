"""`pull` through the real command: what is refused, and how that is explained."""

import re

import pytest

from testkit import models
from testkit.checkpoints import torch_zip
from testkit.hub import Blob
from testkit.machine import blocked_by, findings, outcomes, words

GOOD = models.safetensors(5 << 20)
CUT = models.gguf()[:-100]


def vocabulary(tokens):
    return {"general.architecture": "llama", "tokenizer.ggml.merges": ["x" * 32] * tokens}


@pytest.mark.parametrize("tokens", [0, 7_000, 40_000, 400_000])
def test_a_truncated_40_gb_file_is_refused_after_its_header(hub, machine, tokens):
    header, _ = models.gguf_header(vocabulary(tokens), {"big": (1 << 17, 1 << 17)})
    hub.add("org/m", {"m.gguf": Blob(header, size=40 * 10**9, digest="ab" * 32)})
    code, report = machine.report("pull", "org/m")
    assert (code, [finding["code"] for finding in findings(report)]) == (1, [311])
    asked = sum(r.range[1] - r.range[0] for r in hub.log if r.path)
    assert len(header) - 32 <= report["repos"][0]["files"][0]["bytes_read"] <= asked
    assert asked < 2 * len(header) + (1 << 20)
    assert len(hub.log) <= 8
    assert not machine.cache.exists()


def test_one_bad_file_stops_the_pull_before_any_weights_move(hub, machine):
    hub.add("org/m", {"a.safetensors": GOOD, "z.gguf": CUT})
    code, report = machine.report("pull", "org/m", "--local-dir", "out")
    assert (code, outcomes(report)) == (1, {"a.safetensors": "accepted", "z.gguf": "rejected"})
    assert hub.bytes_sent() < 1 << 20
    assert not (machine.cwd / "out").exists()


def test_the_refusal_explains_itself_in_80_columns(hub, machine):
    hub.add("org/m", {"m.gguf": CUT, "v.gguf": b"GGUF\x09" + CUT[5:]})
    done = machine.cli("pull", "org/m")
    assert (done.returncode, done.stdout) == (1, "")
    for part in ("m.gguf", "gguf.tensor-data-extent, code 311", "What to do:", "Read "):
        assert part in words(done.stderr)
    assert f"{len(CUT):,}" in done.stderr
    row, carets = re.search(r"(.*47 47 55 46 09.*)\n(.*)", done.stderr).groups()
    assert row[carets.index("^") : len(carets)] == "09 00 00 00"
    assert all(len(line) <= 80 and line == line.rstrip() for line in done.stderr.splitlines())
    assert "\x1b" not in done.stderr and "safe " not in done.stderr


@pytest.mark.parametrize("name", ["M.GGUF", "weights.dat", "README.md"])
def test_a_format_is_found_by_name_in_any_case_and_by_content(hub, machine, name):
    hub.add("org/m", {name: CUT})
    assert blocked_by(machine.report("pull", "org/m")[1]) == {"gguf.tensor-data-extent"}


def test_a_pickle_beside_weights_is_skipped_and_otherwise_judged(hub, machine):
    files = {"model.safetensors": GOOD, "pytorch_model.bin": torch_zip()}
    commit = hub.add("org/m", files | {"rust_model.ot": torch_zip()})
    code, report = machine.report("pull", "org/m")
    assert code == 0 and blocked_by(report) == set()
    assert outcomes(report)["pytorch_model.bin"] == "skipped"
    assert outcomes(report)["rust_model.ot"] == "skipped"
    assert not [path for path in machine.published() if path.endswith((".bin", ".ot"))]
    assert hub.bytes_sent("pytorch_model.bin") == 0
    assert outcomes(machine.report("audit", "org/m", "--allow", "pickle.code")[1]) == dict.fromkeys(
        hub.repos["org/m"].commits[commit], "accepted"
    )
    assert "Skipped 'pytorch_model.bin'" in words(machine.cli("pull", "org/m").stderr)
    for arguments in (["model.safetensors", "pytorch_model.bin"], ["--include", "*.bin"]):
        assert blocked_by(machine.report("pull", "org/m", *arguments)[1]) == {"pickle.tensors-only"}


def test_a_pickle_that_is_its_folders_only_weights_blocks_until_allowed(hub, machine):
    hub.add("org/m", {"model.safetensors": GOOD, "head/model.pkl": models.CODE_PICKLE})
    assert blocked_by(machine.report("pull", "org/m")[1]) == {"pickle.code"}
    assert machine.cli("pull", "org/m", "--allow", "pickle.tensors-only").returncode == 1
    code, report = machine.report("pull", "org/m", "--allow", "pickle.code")
    assert (code, [finding["waiver"] for finding in findings(report)]) == (0, ["allowed"])
    assert any(path.endswith("head/model.pkl") for path in machine.published())


def test_waiving_extra_dimensions_leaves_the_rest_checked(hub, machine):
    five = models.gguf(tensors={"t": (32, 1, 1, 1, 2)})
    hub.add("org/m", {"good.gguf": five, "cut.gguf": five[:-40]})
    assert blocked_by(machine.report("pull", "org/m", "good.gguf")[1]) == {"gguf.extra-dims"}
    waiver = ("--allow", "gguf.extra-dims")
    assert machine.cli("pull", "org/m", "good.gguf", *waiver).returncode == 0
    assert machine.cli("pull", "org/m", "cut.gguf", *waiver).returncode == 1
    assert machine.cli("pull", "org/m", "good.gguf", "--strict", *waiver).returncode == 1


def test_a_cached_file_is_checked_again_and_refused_but_not_deleted(hub, machine):
    hub.add("org/m", {"m.safetensors": models.safetensors(name='quoted "key"')})
    assert machine.cli("pull", "org/m").returncode == 0
    before = machine.published()
    for env in ({}, {"HF_HUB_OFFLINE": "1"}):
        done = machine.cli("pull", "org/m", "--strict", env=env)
        assert done.returncode == 1 and "To remove only what was refused" in words(done.stderr)
    assert machine.published() == before


def test_shards_are_checked_against_the_listing(hub, machine):
    shards = {
        f"m-0000{n + 1}-of-00002.gguf": models.gguf(models.split_keys(n, 2, 2), {f"t{n}": (32,)})
        for n in range(2)
    }
    first = next(iter(shards))
    hub.add("org/whole", shards)
    hub.add("org/half", {first: shards[first]})
    assert machine.cli("pull", "org/whole", first).returncode == 0
    assert machine.cli("pull", "org/whole", first, env={"HF_HUB_OFFLINE": "1"}).returncode == 0
    assert machine.cli("pull", "org/whole", env={"HF_HUB_OFFLINE": "1"}).returncode == 3
    assert machine.cli("pull", "org/half", first).returncode == 1


@pytest.mark.parametrize(
    "path",
    [
        "../up",
        "/etc/x",
        "a/../../up",
        "..\\up",
        "C:/x",
        ".git/hooks/x",
        "ok",
    ],
)
def test_a_listed_path_cannot_leave_its_folder(hub, machine, path):
    hub.add("org/m", {path: b"x", "ok/file": b"y"})
    code, report = machine.report("pull", "org/m", "--local-dir", "out/in")
    assert (code, blocked_by(report)) == (1, {"repo.unsafe-path"})
    assert not (machine.cwd / "out").exists()


def test_an_etag_or_commit_that_is_a_path_never_touches_the_disk(hub, machine):
    hub.add("org/etag", {"m.safetensors": Blob(GOOD, digest="../../../escaped")})
    hub.add("org/commit", {"a.txt": b"x"})
    repo = hub.repos["org/commit"]
    repo.commits["../escaped"], repo.refs["main"] = repo.commits[repo.refs["main"]], "../escaped"
    for name in ("org/etag", "org/commit"):
        done = machine.cli("pull", name)
        assert done.returncode == 3 and "which is not one" in words(done.stderr)
    assert not machine.home.exists()


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["not a repo"], 2, "not a repo name"),
        (["https://example.invalid/org/m"], 2, "HF_ENDPOINT"),
        (["org/m", "--revision", "../x"], 2, "not a branch"),
        (["org/m@a", "--revision", "b"], 2, "Two revisions"),
        (["org/m", "--repo-type", "modle"], 2, "repo type"),
        (["org/m", "--allow", "pickle.cod"], 2, "Did you mean pickle.code?"),
        (["org/m", "--allow", "gguf.tensor-data-extent"], 2, "cannot be waived"),
        (["org/m", "--max-workers", "0"], 2, "--max-workers"),
        (["org/m", "--token", "hf_se\ncret"], 2, "token holds a character"),
        (["org/m", "--policy", "~no-such-user/p.toml"], 2, "Cannot read the policy"),
        (["org/m", "--locked"], 2, "no lock file"),
        (["org/missing"], 3, "not found"),
        (["org/m@nope"], 3, "no such branch"),
        (["org/m", "confg.json"], 3, "Did you mean 'config.json'?"),
        (["org/m", "--include", "*.nothing"], 3, "matches"),
        (["org/gated"], 3, "is gated"),
    ],
)
def test_bad_input_gets_one_clear_message(hub, machine, arguments, code, cause):
    hub.add("org/m", {"config.json": "{}"})
    hub.add("org/gated", {"m.safetensors": GOOD, "config.json": "{}"}, token="t", gated=True)
    done = machine.cli("pull", *arguments)
    assert (done.returncode, done.stdout) == (code, "")
    assert words(done.stderr).count(cause) == 1
    assert "Traceback" not in done.stderr and "cret" not in done.stderr
    assert not machine.cache.exists()


def test_an_unreachable_hub_is_could_not_check(hub, machine):
    hub.__exit__()
    done = machine.cli("pull", "org/m", "--quiet")
    assert done.returncode == 3 and "could not reach 127.0.0.1" in words(done.stderr)
    assert not machine.cache.exists()


def test_a_repo_cannot_forge_the_records_of_a_local_dir(hub, machine):
    forged = ".cache/huggingface/download/other.txt.metadata"
    hub.add("org/m", {forged: b"forged", "a.txt": b"a"})
    done = machine.cli("pull", "org/m", "--local-dir", "out")
    assert done.returncode == 0 and "Leaving out" in done.stderr
    assert (machine.cwd / "out/a.txt").exists() and not (machine.cwd / "out" / forged).exists()


def test_the_way_round_a_refused_pickle_in_its_own_folder_is_named(hub, machine):
    hub.add("org/m", {"model.safetensors": GOOD, "head/weights.pth": torch_zip()})
    advice = "--exclude head/weights.pth"
    assert advice in words(machine.cli("pull", "org/m").stderr)
    assert machine.cli("pull", "org/m", *advice.split()).returncode == 0
