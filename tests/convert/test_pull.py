"""Conversion through the commands and the drop-ins, against a Hub on loopback."""

import hashlib
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from huggingface_hub.errors import EntryNotFoundError
from safetensors import safe_open
from safetensors.numpy import load_file, save

from modelvet_hub import ModelRejectedError, Policy, safe_hf_hub_download, safe_snapshot_download
from modelvet_hub.convert import writer
from testkit import checkpoints
from testkit.hub import Blob
from testkit.machine import blocked_by, findings, outcomes, words
from testkit.tensors import Data, Rebuilt, same_tensors, saved, sharded, view, weights

TENSORS = weights(rows=50_000)  # large enough to be kept in staging for a later run
PICKLE = saved(TENSORS)
DIGEST = hashlib.sha256(PICKLE).hexdigest()
MODEL = {"config.json": b"{}", "pytorch_model.bin": PICKLE}
WITH_EPOCH = saved({"state_dict": weights(), "epoch": 3})
CODE = checkpoints.torch_zip(b"\x80\x02cbuiltins\nprint\n)R.", tensors=0)
OFFLINE = {"HF_HUB_OFFLINE": "1"}
PLACES = pytest.mark.parametrize("place", [(), ("--local-dir", "model")], ids=["cache", "folder"])


def pull(machine, *arguments, **options) -> Path:
    done = machine.cli("pull", "org/m", "--convert", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


def names(folder: Path) -> set[str]:
    files = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name for name in files if ".cache/" not in name}


def pickles_on(machine) -> list[Path]:
    files = [path for path in machine.home.parent.rglob("*") if path.is_file()]
    return [file for file in files if file.read_bytes().startswith((b"PK", b"\x80\x02\x8a"))]


def fetched(hub) -> list[str]:
    return [request.path for request in hub.log if ".bin" in (request.path or "")]


@PLACES
def test_a_pull_gives_a_folder_that_loads_and_keeps_no_pickle(place, hub, machine):
    hub.add("org/m", MODEL)
    code, report = machine.report("pull", "org/m", "--convert", *place)
    repo = report["repos"][0]
    folder, file = Path(repo["path"]), repo["files"][1]
    result = folder / "model.safetensors"
    assert (code, names(folder)) == (0, {"config.json", "model.safetensors"})
    assert same_tensors(load_file(result), TENSORS)
    assert safe_open(result, "numpy").metadata()["modelvet.source_sha256"] == DIGEST
    digest = hashlib.sha256(result.read_bytes()).hexdigest()
    assert (file["path"], file["sha256"]) == ("pytorch_model.bin", DIGEST)
    assert file["converted"] == {
        "path": result.name,
        "size": result.stat().st_size,
        "sha256": digest,
    }
    assert not pickles_on(machine)
    assert not [path for path in machine.published() if "model.safetensors" in path]

    hub.log.clear()
    written = result.stat().st_mtime_ns
    again = machine.cli("pull", "org/m", "--convert", *place)
    assert pull(machine, *place, env=OFFLINE) == Path(again.stdout.strip()) == folder
    assert pull(machine, "model.safetensors", *place, env=OFFLINE) == result
    assert pull(machine, "--print-file", *place) == result
    assert (fetched(hub), result.stat().st_mtime_ns) == ([], written)
    assert DIGEST in "".join(again.stderr.split()) and digest in "".join(again.stderr.split())
    assert machine.cli("pull", "org/m", *place).returncode == 1  # it stays opt-in
    assert machine.cli("pull", "org/m", *place, env=OFFLINE).returncode != 0
    assert machine.cli("scan", folder).returncode == 0


def test_a_refusal_offers_conversion_first_and_only_where_it_would_work(hub, machine):
    hub.add("org/m", MODEL)
    hub.add("org/trained", {"pytorch_model.bin": WITH_EPOCH})
    said = words(machine.cli("pull", "org/m").stderr)
    assert 0 < said.index("--convert") < said.index("allow")
    assert "--convert" not in machine.cli("pull", "org/trained").stderr


@pytest.mark.parametrize("command", ["pull", "audit", "lock"])
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (WITH_EPOCH, "values that are not tensors ('epoch')"),
        (saved({"w": Rebuilt("_rebuild_sparse_tensor", ())}), "holds sparse tensors"),
        (CODE, "does more than rebuild tensors"),
        (saved({"w": view(Data(np.zeros(1)), 0, [1 << 40], [0])}), "would grow"),
    ],
    ids=["epoch", "sparse", "code", "growth"],
)
def test_every_command_says_why_a_file_cannot_be_converted(command, data, reason, hub, machine):
    hub.add("org/m", {"pytorch_model.bin": data})
    done = machine.cli(command, "org/m", "--convert")
    assert (done.returncode, machine.published()) == (1, [])
    assert reason in words(done.stdout + done.stderr)


def test_an_audit_reads_no_more_to_judge_a_conversion(hub, machine):
    hub.add("org/m", MODEL)
    code, report = machine.report("audit", "org/m", "--convert")
    file = report["repos"][0]["files"][1]
    assert (code, file["converted"]["sha256"]) == (0, None)
    assert file["bytes_read"] < len(PICKLE) / 4
    assert file["converted"]["size"] == (pull(machine) / "model.safetensors").stat().st_size
    assert machine.cli("audit", "org/m").returncode == 1


def test_a_scan_does_not_take_a_pickle_for_converted(machine):
    (machine.cwd / "modelvet.toml").write_text("convert = true\n")
    (machine.cwd / "pytorch_model.bin").write_bytes(PICKLE)
    assert blocked_by(machine.report("scan", "pytorch_model.bin")[1]) == {"pickle.tensors-only"}


@PLACES
def test_shards_variants_and_modules(place, hub, machine):
    shards = weights(1, "a"), weights(2, "b")
    others = ["pytorch_model.fp16.bin", "2_Dense/pytorch_model.bin", "head.pt"]
    files = sharded(*shards) | dict.fromkeys(others, saved(weights(3), legacy=True))
    hub.add("org/m", files | {"training_args.bin": CODE, "optimizer.pt": WITH_EPOCH})
    folder = pull(machine, *place)
    index = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    assert names(folder) == {
        *("model.safetensors.index.json", *index.values()),
        *("model.fp16.safetensors", "2_Dense/model.safetensors", "head.safetensors"),
    }
    for shard in shards:
        assert same_tensors(load_file(folder / index[min(shard)]), shard)
    assert not pickles_on(machine)
    assert pull(machine, *place, env=OFFLINE) == folder


def test_weights_that_the_repo_has_as_safetensors_are_not_converted(hub, machine):
    hub.add("org/m", MODEL | {"model.safetensors": save(weights(9))})
    folder = pull(machine)
    assert (names(folder), fetched(hub)) == ({"config.json", "model.safetensors"}, [])
    assert pull(machine, "pytorch_model.bin").name == "pytorch_model.bin.safetensors"
    assert same_tensors(load_file(pull(machine, "model.safetensors")), weights(9))


def test_a_waiver_covers_what_cannot_be_converted(hub, here):
    files = sharded(weights(), {"epoch": 3})
    hub.add("org/m", files | {"adapter_model.bin": PICKLE})
    options = {"convert": True, "allow": ["pickle.tensors-only"]}
    folder = Path(safe_snapshot_download("org/m", **options))
    assert names(folder) == {*files, "adapter_model.safetensors"}
    with pytest.raises(EntryNotFoundError):  # so that a loader goes on to the pickles
        safe_hf_hub_download("org/m", "model.safetensors.index.json", **options)
    with pytest.raises(ModelRejectedError, match="belongs with"):
        safe_snapshot_download("org/m", convert=True)


def test_the_drop_ins_take_either_name(hub, here):
    hub.add("org/m", MODEL)
    planned = safe_hf_hub_download("org/m", "model.safetensors", convert=True, dry_run=True)
    path = safe_hf_hub_download("org/m", "pytorch_model.bin", convert=True)
    assert (planned.local_path, planned.will_download) == (path, True)
    assert safe_hf_hub_download("org/m", "model.safetensors", policy=Policy(convert=True)) == path
    folder = safe_snapshot_download("org/m", allow_patterns="*.safetensors", convert=True)
    assert names(Path(folder)) == {"model.safetensors"}
    with pytest.raises(EntryNotFoundError):
        safe_hf_hub_download("org/m", "model.safetensors")


@PLACES
def test_a_lock_and_a_ban_bind_the_source(place, hub, machine):
    hub.add("org/m", MODEL)
    assert machine.cli("lock", "org/m", "--convert").returncode == 0
    lock = machine.cwd / "modelvet.lock"
    assert DIGEST in lock.read_text()
    assert pull(machine, "--locked", *place) == pull(machine, "--locked", *place, env=OFFLINE)
    lock.write_text(lock.read_text().replace(DIGEST, "0" * 64))
    assert (
        machine.cli("pull", "org/m", "--convert", "--locked", *place, env=OFFLINE).returncode == 1
    )
    assert machine.cli("deny", f"sha256:{DIGEST}", "--reason", "Bad.").returncode == 0
    for env in ({}, OFFLINE):
        report = machine.report("pull", "org/m", "--convert", *place, env=env)[1]
        assert blocked_by(report) == {"policy.denied"}


def test_nothing_is_converted_before_its_digest_has_matched(hub, machine):
    hub.add("org/m", {"pytorch_model.bin": Blob(PICKLE, digest="0" * 64)})
    with mock.patch.object(writer, "data_of") as data_of:
        report = machine.report("pull", "org/m", "--convert")[1]
    assert (blocked_by(report), data_of.called) == ({"transfer.digest-mismatch"}, False)


@PLACES
def test_data_that_contradicts_its_header_is_refused_and_deleted(place, hub, machine):
    legacy = checkpoints.torch_legacy(count=1 << 19)
    at = len(legacy) - (4 << 19) - 8
    hub.add("org/m", {"config.json": b"{}", "a.pt": legacy[:at] + b"\x01" + legacy[at + 1 :]})
    code, report = machine.report("pull", "org/m", "--convert", *place)
    assert (code, blocked_by(report)) == (1, {"convert.failed"})
    assert (machine.published(), names(machine.cwd), pickles_on(machine)) == ([], set(), [])


@PLACES
def test_an_interrupted_conversion_leaves_nothing_visible(place, hub, machine):
    def interrupted(*_):
        yield b"half"
        raise OSError("The disk went away.")

    hub.add("org/m", MODEL)
    with mock.patch.object(writer, "data_of", interrupted):
        assert machine.cli("pull", "org/m", "--convert", *place).returncode == 3
    assert (machine.published(), names(machine.cwd)) == ([], set())
    assert not list(machine.home.parent.rglob("converted-1"))
    assert same_tensors(load_file(pull(machine, *place) / "model.safetensors"), TENSORS)
    assert not pickles_on(machine)


@PLACES
def test_a_damaged_conversion_is_made_again(place, hub, machine):
    hub.add("org/m", MODEL)
    result = pull(machine, *place) / "model.safetensors"
    result.write_bytes(result.read_bytes()[:-1] + b"\0")
    assert machine.cli("pull", "org/m", "--convert", *place, env=OFFLINE).returncode == 3
    assert same_tensors(load_file(pull(machine, *place) / result.name), TENSORS)


@PLACES
def test_a_pickle_that_is_here_already_converts_offline(place, hub, machine):
    hub.add("org/m", MODEL)
    assert machine.cli("pull", "org/m", "--allow", "pickle.tensors-only", *place).returncode == 0
    folder = pull(machine, *place, env=OFFLINE)
    assert same_tensors(load_file(folder / "model.safetensors"), TENSORS)
    assert ("pytorch_model.bin" in names(folder)) == bool(place)  # a user's files are not deleted


def test_one_conversion_serves_other_commits_and_folders(hub, machine):
    hub.add("org/m", MODEL)
    first = pull(machine)
    hub.add("org/m", MODEL | {"README.md": b"New."})
    hub.log.clear()
    folders = first, pull(machine), pull(machine, "--local-dir", "model")
    assert (len(set(folders)), fetched(hub)) == (3, [])
    assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 1
    hub.add("org/m", MODEL | {"pytorch_model.bin": saved(weights(5))})
    for folder in (pull(machine), pull(machine, "--local-dir", "model")):
        assert same_tensors(load_file(folder / "model.safetensors"), weights(5))
    assert same_tensors(load_file(first / "model.safetensors"), TENSORS)


def test_without_symlinks(hub, here, monkeypatch):
    monkeypatch.setattr(Path, "symlink_to", mock.Mock(side_effect=OSError))
    monkeypatch.setattr(Path, "hardlink_to", mock.Mock(side_effect=OSError))
    hub.add("org/m", MODEL)
    folder = safe_snapshot_download("org/m", convert=True)
    assert safe_snapshot_download("org/m", convert=True, local_files_only=True) == folder
    assert same_tensors(load_file(Path(folder, "model.safetensors")), TENSORS)


def test_the_result_counts_against_limits(hub, machine, monkeypatch):
    hub.add("org/m", {"a.pt": saved({"w": view(Data(np.zeros(1)), 0, [1 << 20], [0])})})
    (machine.cwd / "limit.toml").write_text('max-size = "1 MB"\n')
    code, report = machine.report("pull", "org/m", "--convert", "--policy", "limit.toml")
    assert (code, outcomes(report)) == (1, {"a.pt": "accepted"})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(total=1 << 30, free=1 << 20))
    assert "conversion needs 8.4 MB" in words(machine.cli("pull", "org/m", "--convert").stderr)


def test_the_result_must_pass_the_strict_profile_if_that_is_in_force(hub, machine):
    hub.add("org/m", {"a.pt": saved({"w" * 300: np.zeros(1)})})
    code, report = machine.report("audit", "org/m", "--convert", "--strict")
    assert (code, "would give a safetensors file" in findings(report)[0]["message"]) == (1, True)
