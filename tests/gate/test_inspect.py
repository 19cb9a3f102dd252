"""The inspect step: roles, one blob under many names, the budget, and what is remembered."""

import json

import pytest

from modelvet_hub import ModelRejectedError, Policy, audit, safe_snapshot_download, scan
from modelvet_hub.formats import budget
from modelvet_hub.gate.reader import Reader
from modelvet_hub.model.listing import Entry
from testkit import models
from testkit.hub import Blob
from testkit.machine import blocked_by, findings, outcomes

INDEX = "model.safetensors.index.json"
# Its first 8 KiB show nothing, and it calls nothing. Only an unpickler would take it for a pickle.
HIDDEN_PICKLE = b"S'" + b"x" * 300_000 + b"'\n."
KERNEL = json.dumps({"_attn_implementation_internal": "nobody/none"})


def index(tensors=1, shard="w.safetensors"):
    return json.dumps({"weight_map": {f"t{n}": shard for n in range(tensors)}})


@pytest.fixture
def audited(hub, here):
    def run(files, **options):
        hub.add("org/m", files)
        hub.log.clear()
        return audit("org/m", **options).to_dict()

    return run


@pytest.mark.parametrize(
    ("naming", "path"),
    [
        ({INDEX: index(shard="w.data")}, "w.data"),
        ({"pytorch_model.bin.index.json": index(shard="./sub//W.DATA")}, "sub/w.data"),
        ({"sub/config.json": '{"transformers_weights": "w.data"}'}, "sub/w.data"),
        (
            {
                "config.json": '{"configuration_files": ["x-config.1.json"]}',
                "x-config.1.json": '{"transformers_weights": "w.data"}',
            },
            "w.data",
        ),
    ],
    ids=["index", "other spelling", "config", "redirected config"],
)
def test_a_file_that_is_named_as_weights_is_read_as_a_pickle(audited, naming, path):
    assert audited({path: HIDDEN_PICKLE})["outcome"] == "accepted"
    report = audited({**naming, path: HIDDEN_PICKLE, "twin.txt": HIDDEN_PICKLE})
    assert (outcomes(report)[path], outcomes(report)["twin.txt"]) == ("rejected", "unverified")


def test_a_pull_refuses_a_named_pickle_though_other_weights_are_there(hub, here):
    files = {INDEX: index(shard="w.data"), "w.data": HIDDEN_PICKLE}
    hub.add("org/m", files | {"other.safetensors": models.safetensors()})
    with pytest.raises(ModelRejectedError, match=r"w\.data"):
        safe_snapshot_download("org/m")
    assert here.published() == []


def test_a_remembered_result_does_not_outlive_a_new_role(audited):
    assert audited({"c.json": KERNEL})["outcome"] == "accepted"
    report = audited({"c.json": KERNEL, "config.json": '{"configuration_files": ["c.json"]}'})
    assert blocked_by(report) == {"config.loads-code"}


def test_raw_weights_that_an_index_names_still_pass(audited):
    report = audited({INDEX: index(shard="w.msgpack"), "w.msgpack": b"\x82\xa6params" + bytes(999)})
    assert (report["outcome"], findings(report)) == ("accepted", [])


def test_a_blob_is_read_once_and_reported_under_every_name(audited, hub):
    bad = index(20_000, "../w")
    report = audited({f"{n}/{INDEX}": bad for n in range(16)})
    assert list(outcomes(report).values()) == ["rejected"] * 16
    assert hub.bytes_sent() == len(bad)


def test_names_that_promise_different_formats_do_not_share_a_verdict(audited):
    report = audited({"a.txt": KERNEL, "config.json": KERNEL, "z.txt": KERNEL})
    assert list(outcomes(report).values()) == ["unverified", "rejected", "unverified"]


def test_a_blob_with_many_names_is_delivered_under_each(hub, here):
    weights = models.safetensors(400_000)
    hub.add("org/m", {f"{n}.safetensors": weights for n in range(3)})
    safe_snapshot_download("org/m", local_dir="out")
    assert [file.read_bytes() for file in (here.cwd / "out").glob("*.safetensors")] == [weights] * 3


def test_copies_on_disk_that_are_filed_under_one_digest_are_each_read(hub, here):
    hub.add("org/m", {f"{n}.safetensors": models.safetensors() for n in range(3)})
    safe_snapshot_download("org/m", local_dir="out")
    (here.cwd / "out/2.safetensors").write_bytes(b"x" * len(models.safetensors()))
    assert outcomes(scan("out").to_dict())["2.safetensors"] == "rejected"


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "BASE_STEPS", 100_000)


def costly(count):
    """Each of these takes about 30,000 steps beyond its own allowance."""
    return {f"{n}/config.json": json.dumps([n] + [[]] * 15_000) for n in range(count)}


def test_files_that_fit_one_by_one_are_refused_together(audited, small_budget):
    assert audited(costly(2))["outcome"] == "accepted"
    report = audited(costly(5))
    (finding,) = findings(report)
    assert (report["outcome"], finding["rule"]) == ("rejected", "repo.over-budget")
    assert "the limit of 101," in finding["message"]


def test_remembered_files_are_charged_like_new_ones(audited, small_budget):
    for path, text in costly(5).items():
        assert audited({path: text})["outcome"] == "accepted"
    assert blocked_by(audited(costly(5))) == {"repo.over-budget"}


def test_a_larger_repo_has_a_larger_budget(audited, small_budget):
    data = Blob(b"", 100_000_000, lfs=True, digest="0" * 64)
    assert audited(costly(5) | {"data": data})["outcome"] == "accepted"


def test_many_ordinary_files_do_not_add_up(audited, small_budget):
    files = {f"{n}/config.json": json.dumps([n] + [[]] * 1000) for n in range(40)}
    assert audited(files)["outcome"] == "accepted"


def test_allowing_the_rule_lifts_the_budget_and_skips_no_check(audited, small_budget):
    policy = Policy(allow=["repo.over-budget"])
    assert audited(costly(5), policy=policy)["outcome"] == "accepted"
    report = audited(costly(5) | {"z/config.json": KERNEL}, policy=policy)
    assert blocked_by(report) == {"config.loads-code"}


def test_a_pull_that_is_over_budget_publishes_nothing(hub, here, small_budget):
    hub.add("org/m", costly(5))
    with pytest.raises(ModelRejectedError, match="over-budget"):
        safe_snapshot_download("org/m")
    assert here.published() == []


def many_tensors(count):
    return models.safetensors_header({f"t{n}": 0 for n in range(count)})


@pytest.mark.parametrize(
    "files",
    [
        lambda: {"m.safetensors": many_tensors(60_000)},
        lambda: {"m.gguf": models.gguf(tensors={f"t{n}": (0,) for n in range(20_000)})},
        lambda: {
            f"{n}/{INDEX}": json.dumps({"weight_map": {str(m): str(m) for m in range(1000)}})
            for n in range(20)
        },
        lambda: {
            f"{n}/{name}": data
            for name, data in [
                ("config.json", '{"n_layer": 1}'),
                ("model.safetensors", many_tensors(5000)),
            ]
            for n in range(20)
        },
    ],
    ids=["safetensors tensors", "gguf tensors", "paths of each name", "checks across files"],
)
def test_each_kind_of_work_is_charged(audited, small_budget, files):
    assert blocked_by(audited(files())) == {"repo.over-budget"}


def test_many_indexes_of_one_shard_cost_no_more_than_their_own_entries(audited, small_budget):
    files = {f"{n}.{INDEX}": index() + " " * n for n in range(50)}
    report = audited(files | {"w.safetensors": many_tensors(20_000)})
    assert (report["outcome"], findings(report)) == ("accepted", [])


def lying(bad, good):
    """Return a blob that is listed as `bad` but served as `good`, and a way to end the lie."""
    truth = Blob(bad, lfs=True)
    blob = Blob(good.ljust(len(bad)), lfs=True, digest=truth.etag)
    return blob, lambda: setattr(blob, "data", bad)


def test_one_wrong_header_is_not_remembered(audited, hub, machine):
    good = models.safetensors(1 << 20)
    blob, be_honest = lying(b"<html>".ljust(len(good)), good)
    assert audited({"m.safetensors": blob})["outcome"] == "accepted"
    be_honest()
    assert audit("org/m").outcome == "rejected"
    assert machine.cli("lock", "org/m").returncode == 1


@pytest.mark.parametrize("size", [100, 600_000])
def test_a_side_file_is_tied_to_its_digest_before_it_is_remembered(audited, hub, size):
    blob, be_honest = lying(KERNEL.encode().ljust(size), b"{}")
    assert blocked_by(audited({"config.json": blob})) == {"transfer.digest-mismatch"}
    be_honest()
    assert blocked_by(audit("org/m").to_dict()) == {"config.loads-code"}
    hub.log.clear()
    assert blocked_by(audit("org/m").to_dict()) == {"config.loads-code"}
    assert hub.bytes_sent() == 0


def test_lock_reads_afresh(hub, machine):
    hub.add("org/m", {"config.json": "{}"})
    machine.cli("audit", "org/m")
    hub.log.clear()
    assert machine.cli("lock", "org/m").returncode == 0
    assert hub.bytes_sent() == 2


def test_bytes_that_were_read_twice_are_not_tied_to_the_digest():
    data = bytes(600_000)

    def stream(start, end):
        yield data[start:end]

    reader = Reader(Entry("a", len(data)), stream, [], hashing=True)
    assert reader.digests() is None
    reader.read(0, len(data))
    assert reader.digests()
    reader.read(300_000, 1)
    assert reader.digests() is None
