"""`export` and `import`: what crosses the gap, and what a damaged or edited archive cannot do."""

import hashlib
import io
import json
import os
import subprocess
import tarfile

import pytest

from modelvet_hub.store import archive as layout
from testkit import models
from testkit.checkpoints import torch_zip
from testkit.machine import Machine, blocked_by, outcomes

WEIGHTS = models.safetensors(300_000)
SPOILT = WEIGHTS[:-8] + b"spoilt!!"
CARD = "---\nlicense: cc-by-nc-4.0\n---\n"
A = {"model.safetensors": WEIGHTS, "config.json": "{}", "README.md": CARD, "empty": ""}
B = {"model.safetensors": WEIGHTS, "sub/only-b.txt": "only in b"}


def blob(data):
    return "blobs/" + hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


@pytest.fixture
def tar(hub, machine):
    hub.add("org/a", A, card={"license": "cc-by-nc-4.0"})
    hub.add("org/b", B, revision="v2")
    machine.cli("lock", "org/a", "org/b@v2")
    assert machine.cli("export", "--locked", "-o", "set.tar").returncode == 0
    return machine.cwd / "set.tar"


@pytest.fixture
def far(hub, tmp_path):
    """The machine beyond the gap."""
    return Machine(tmp_path / "far", hub.endpoint)


def edit(tar, change, *headers):
    """Pack the tar again, after `change` has had its members and its index."""
    with tarfile.open(tar) as packed:
        members = {each.name: packed.extractfile(each).read() for each in packed}
    index = json.loads(members[layout.INDEX])
    change(members, index)
    members[layout.INDEX] = json.dumps(index).encode()
    with tarfile.open(tar, "w") as packed:
        for name, data in members.items():
            header = tarfile.TarInfo(f"./{name}")
            header.size, header.mtime = len(data), 1.5  # which takes an extended header
            packed.addfile(header, io.BytesIO(data))
        for header in headers:
            packed.addfile(header)


def replace_file(path, new):
    """An edit that swaps a file of org/a, and mends every digest and size to match."""

    def change(members, index):
        members[blob(new)] = new
        lock, sha256 = json.loads(members["modelvet.lock"]), blob(new)[6:]
        lock["repos"][0]["files"][path] = {"size": len(new), "sha256": sha256}
        members["modelvet.lock"] = json.dumps(lock).encode()
        files = [row for row in index["repos"][0]["files"] if row[0] != path]
        index["repos"][0]["files"] = [*files, [path, len(new), sha256, True]]

    return change


def repos_in(machine):
    return {path.split("/")[0].removeprefix("models--org--") for path in machine.published()}


def records(machine):
    files = [*machine.cache.glob("*/.modelvet/listings/*"), *machine.cache.glob("*/trees/*")]
    documents = {str(f.relative_to(machine.cache)): json.loads(f.read_text()) for f in files}
    for document in documents.values():
        if isinstance(document["files"], list):
            document["files"].sort()
    return documents


def test_the_tar_is_plain_repeatable_and_holds_each_blob_once(machine, tar):
    listed = subprocess.run(["tar", "tf", tar], capture_output=True, text=True, check=True)
    blobs = {blob(data) for data in (A | B).values()}
    names = listed.stdout.split()
    assert names[:2] == [layout.INDEX, "modelvet.lock"] and sorted(names[2:]) == sorted(blobs)
    offline = {"HF_HUB_OFFLINE": "1"}
    piped = machine.spawn("export", "--locked", "-o", "-", env=offline, encoding=None)
    assert piped.stdout == tar.read_bytes()


def test_an_import_leaves_what_a_pull_leaves_and_asks_no_hub(hub, machine, far, tar):
    hub.log.clear()
    assert far.cli("import", tar).returncode == 0
    assert not hub.log
    assert far.published() == machine.published() and records(far) == records(machine)
    assert far.cli("import", tar, "--lockfile", machine.cwd / "modelvet.lock").returncode == 0
    assert far.cli("pull", "org/b@v2", env={"HF_HUB_OFFLINE": "1"}).returncode == 0
    assert (
        far.cli("export", "org/a", "-o", "again.tar", env={"HF_HUB_OFFLINE": "1"}).returncode == 0
    )


def test_pipes_at_both_ends(machine, far, tar):
    os.mkfifo(pipe := machine.cwd / "pipe")
    with subprocess.Popen(["cp", pipe, "copy.tar"], cwd=machine.cwd):
        assert machine.cli("export", "--locked", "-o", pipe).returncode == 0
    with subprocess.Popen(["cp", "copy.tar", pipe], cwd=machine.cwd):
        assert far.cli("import", pipe).returncode == 0
    assert far.published() == machine.published() and not list(far.cache.glob(".*.tmp"))


def test_standard_input_and_a_dataset(hub, machine, far):
    hub.add("datasets/org/d", {"rows.csv": "a,b"})
    assert machine.cli("export", "datasets/org/d", "-o", "d.tar").returncode == 0
    text = (machine.cwd / "d.tar").read_text()
    assert far.cli("import", "-", input=text).returncode == 0
    assert far.published() == machine.published() != []


def test_a_selection_carries_what_the_checks_read_but_delivers_only_itself(hub, machine, far):
    quants = {f"m-{tag}.gguf": models.gguf(seed=tag) for tag in ("Q4_0", "Q8_0", "F16")}
    configs = {"config.json": '{"configuration_files": ["c.json"]}', "c.json": '{"a": 1}'}
    hub.add("org/g", quants | configs)
    assert machine.cli("export", "org/g:Q4_0", "org/g:Q8_0", "-o", "g.tar").returncode == 0
    with tarfile.open(machine.cwd / "g.tar") as packed:
        assert blob(quants["m-F16.gguf"]) not in packed.getnames()
    code, report = far.report("import", machine.cwd / "g.tar")
    assert (code, list(outcomes(report))) == (0, ["m-Q4_0.gguf", "m-Q8_0.gguf"])
    done = machine.cli("export", "org/g:Q4_0", "-o", "x.tar", env={"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 3 and "An import needs" in done.stderr


def test_an_import_meets_a_signature_and_a_split_that_the_selection_left_out(hub, machine, far):
    names = [f"m-0000{n}-of-00002.gguf" for n in (1, 2)]
    shards = {
        name: models.gguf(models.split_keys(n, 2, 2), {f"t{n}": (32,)})
        for n, name in enumerate(names)
    }
    hub.add("org/s", shards | {"model.sig": "{}"})
    assert machine.cli("export", "org/s", "--include", names[0], "-o", "s.tar").returncode == 0
    with tarfile.open(machine.cwd / "s.tar") as packed:
        assert {blob("{}"), blob(shards[names[1]])} < set(packed.getnames())
    code, report = far.report("import", machine.cwd / "s.tar")
    assert (code, list(outcomes(report))) == (0, names[:1])


def test_one_refusal_or_a_spoilt_cache_leaves_no_archive(hub, machine, tar):
    before = tar.read_bytes()
    hub.add("org/bad", {"m.gguf": b"junk"})
    assert machine.cli("export", "org/a", "org/bad", "-o", tar).returncode == 1
    (cached,) = machine.cache.glob(f"*--a/{blob(WEIGHTS)}")
    status = cached.stat()
    cached.write_bytes(SPOILT)
    os.utime(cached, ns=(status.st_atime_ns, status.st_mtime_ns))  # as a failing disk does it
    done = machine.cli("export", "--locked", "-o", tar)
    assert done.returncode == 3 and "no longer the file" in done.stderr
    assert tar.read_bytes() == before and not list(machine.cwd.glob(".*.tmp"))
    assert machine.cli("export", "--locked", "-o", ".").returncode == 2


@pytest.mark.parametrize(
    ("change", "code", "landed"),
    [
        (lambda m, _: m.update({blob("only in b"): b"only in x"}), 1, {"a"}),
        (lambda m, _: m.update({blob("only in b"): b"longer than that"}), 1, {"a"}),
        (lambda m, _: m.update({blob(WEIGHTS): SPOILT}), 1, set()),
        (lambda m, _: m.pop(blob("{}")), 3, {"b"}),
        (lambda _, i: i["repos"][0]["files"].append(["../x", 0, None, False]), 1, {"b"}),
        (lambda _, i: i["repos"][0]["files"].pop(), 1, {"b"}),
        (replace_file("model.safetensors", models.CODE_PICKLE), 1, {"b"}),
        (lambda _, i: i["repos"][0]["metadata"].update(licenses=3, hub_id=[]), 0, {"a", "b"}),
        (lambda _, i: i["repos"][0]["files"].append(["x", 1, "../etag", False]), 2, set()),
        (lambda _, i: i["repos"][0].update(commit="b" * 40), 2, set()),
        (lambda _, i: i["repos"].pop(), 2, set()),
        (lambda _, i: i.update(version=2), 2, set()),
        (lambda _, i: i.clear(), 2, set()),
        (lambda m, _: m.pop("modelvet.lock"), 2, set()),
    ],
    ids=range(14),
)
def test_an_edited_archive(far, tar, change, code, landed):
    edit(tar, change)
    assert (far.cli("import", tar).returncode, repos_in(far)) == (code, landed)


def test_names_in_the_archives_lock_cannot_leave_the_cache(far, tar):
    original = tar.read_bytes()
    for old in (b'"v2"', b'"org/b"'):
        tar.write_bytes(original.replace(old, b'"' + b"../../"[: len(old) - 2] + b'"'))
        assert (far.cli("import", tar).returncode, far.published()) == (2, [])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../outside", tarfile.REGTYPE),
        ("blobs/link", tarfile.SYMTYPE),
        ("modelvet.lock", tarfile.REGTYPE),
    ],
)
def test_a_member_that_no_export_holds_refuses_the_archive(far, tar, name, kind):
    header = tarfile.TarInfo(name)
    header.type = kind
    edit(tar, lambda *_: None, header)
    code, report = far.report("import", tar)
    assert (code, blocked_by(report), far.published()) == (1, {"repo.unsafe-path"}, [])


def test_an_archive_that_is_cut_short_or_is_none(far, tar, monkeypatch):
    whole = tar.read_bytes()
    tar.write_bytes(whole[: whole.index(b"only in b") + 4])
    assert (far.cli("import", tar).returncode, repos_in(far)) == (3, {"a"})
    for limit in ("MAX_RECORD_BYTES", "MAX_MEMBERS"):
        with monkeypatch.context() as patch:
            patch.setattr(layout, limit, 2)
            assert "over" in far.cli("import", tar).stderr
    tar.write_bytes(b"\x1f\x8b" + whole)
    assert "not compressed" in far.cli("import", tar).stderr
    assert far.cli("import", "absent.tar").returncode == 2


def test_the_importers_lock_binds(hub, machine, far, tar):
    lock = ("--lockfile", machine.cwd / "modelvet.lock")
    hub.add("org/a", A | {"README.md": "later"})
    machine.cli("export", "org/a", "-o", "later.tar")
    assert blocked_by(far.report("import", machine.cwd / "later.tar", *lock)[1]) == {
        "lock.not-locked"
    }
    machine.cli("export", "org/b@v2", "--include", "sub/*", "-o", "part.tar")
    done = far.cli("import", machine.cwd / "part.tar", *lock)
    assert done.returncode == 3 and "also pins 'org/a'" in done.stderr and not far.published()
    edit(tar, replace_file("config.json", b'{"a": 1}'))
    assert blocked_by(far.report("import", tar, *lock)[1]) == {"lock.changed-file"}
    assert repos_in(far) == {"b"}


def test_the_importers_policy_binds_and_the_card_outweighs_the_listing(far, tar):
    (far.cwd / "modelvet.toml").write_text('allowed-licenses = ["mit"]')
    for_mit = {"license": "mit", "licenses": ["mit"]}
    edit(tar, lambda _, index: [repo["metadata"].update(for_mit) for repo in index["repos"]])
    assert blocked_by(far.report("import", tar)[1]) == {"policy.license"}
    assert repos_in(far) == {"b"}


@pytest.mark.parametrize("path", ["config.json", "added.json"])
def test_an_archive_cannot_rewrite_a_commit_that_the_cache_holds(machine, tar, path):
    before = machine.published(), records(machine)
    edit(tar, replace_file(path, b'{"a": 1}'))
    assert blocked_by(machine.report("import", tar)[1]) == {"transfer.digest-mismatch"}
    assert (machine.published(), records(machine)) == before


def test_version_1_as_written_by_hand_is_imported(far):
    entry = {"repo": "org/tiny", "revision": "main", "commit": "c" * 40}
    pins = {"a.txt": {"size": 3, "sha256": blob("abc").removeprefix("blobs/")}}
    listed = [["a.txt", 3, "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f", False]]
    listing = {"partial": False, "metadata": {"license": "mit"}, "files": listed, "extras": {}}
    members = {
        "modelvet-export.json": json.dumps({"version": 1, "repos": [entry | listing]}),
        "modelvet.lock": json.dumps({"version": 1, "repos": [entry | {"files": pins}]}),
        blob("abc"): "abc",
    }
    (far.cwd / "blobs").mkdir()
    for name, text in members.items():
        (far.cwd / name).write_text(text)
    subprocess.run(["tar", "cf", "v1.tar", *members], cwd=far.cwd, check=True)
    assert far.cli("import", "v1.tar").returncode == 0
    assert (far.cache / f"models--org--tiny/snapshots/{'c' * 40}/a.txt").read_text() == "abc"


@pytest.mark.parametrize("flags", [["--convert"], []], ids=["flag", "policy"])
def test_a_converted_model_crosses_with_no_waiver_and_no_pickle_in_a_cache(
    hub, machine, far, flags
):
    hub.add("org/m", {"config.json": "{}", "pytorch_model.bin": torch_zip()})
    for each in () if flags else (machine, far):
        (each.cwd / "modelvet.toml").write_text("convert = true")
    export, offline = ("export", "org/m", "-o", far.cwd / "set.tar"), {"HF_HUB_OFFLINE": "1"}
    assert machine.cli(*export, *flags).returncode == 0
    assert far.cli("import", "set.tar", *flags).returncode == 0
    assert far.cli("pull", "org/m", "model.safetensors", *flags, env=offline).returncode == 0
    assert not any(".bin" in path for path in machine.published() + far.published())
    assert "only the conversion" in machine.cli(*export, *flags, env=offline).stderr


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--exclude", "README.md"], 3)])
def test_an_import_is_whole_without_the_pickles_that_were_left_out(hub, machine, far, flags, code):
    hub.add("org/m", A | {"optimizer.pt": torch_zip()})
    machine.cli("lock", "org/m", *flags)
    machine.cli("export", "--locked", "-o", far.cwd / "set.tar")
    assert far.cli("import", "set.tar").returncode == 0
    assert far.cli("pull", "org/m", env={"HF_HUB_OFFLINE": "1"}).returncode == code
