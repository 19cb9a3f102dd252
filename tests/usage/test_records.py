"""The usage database and its answers, without a server."""

import csv
import io
import json
import sqlite3
import time
from contextlib import closing

import pytest

from modelvet_hub.model.listing import Listing
from modelvet_hub.usage import recorder
from modelvet_hub.usage.database import connect, database_path
from modelvet_hub.usage.recorder import Event, Kind, Recorder
from testkit.serving import eventually

DAY = 86400
NOON = 1_798_545_600  # 2026-12-29 12:00 UTC
FIRST, SECOND, DIGEST = "a" * 40, "b" * 40, "c" * 64


def event(**changes):
    usual = {"time": NOON, "kind": Kind.DELIVERED, "user": "data-team", "address": "10.0.0.1"}
    usual |= {"repo": "org/m", "commit": FIRST, "path": "model.gguf", "sha256": DIGEST}
    return Event(**usual | changes)


@pytest.fixture
def path(machine):
    return database_path(machine.home / "modelvet-serve")


@pytest.fixture
def record(path):
    def write(*events, prune_at=None):
        with closing(connect(path)) as database, database:
            for each in events:
                recorder.write(database, each)
            if prune_at:
                recorder.prune(database, prune_at)

    return write


def uses(machine, *subject):
    return machine.report("usage", *subject)[1]["uses"]


def test_a_record_has_its_first_and_last_use(machine, record):
    record(event(), event(time=NOON + DAY), event(repo="org/other", sha256="d" * 64))
    assert uses(machine, "org/m") == [
        {
            "user": "data-team",
            "address": "10.0.0.1",
            "repo": "org/m",
            "commit": FIRST,
            "path": "model.gguf",
            "sha256": DIGEST,
            "decision": "delivered",
            "rule": None,
            "requests": 2,
            "first_use": "2026-12-29T12:00:00Z",
            "last_use": "2026-12-30T12:00:00Z",
        }
    ]
    text = machine.cli("usage", "org/m").stdout
    assert "delivered to 1 user" in text and DIGEST in text
    assert "2026-12-29 12:00  2026-12-30 12:00" in text
    record(event(repo="org/bad", kind=Kind.REFUSED))
    delivered, _, refused = machine.cli("usage").stdout.partition("Refused")
    assert "org/other" in delivered and "org/bad" in refused and "org/bad" not in delivered


@pytest.mark.parametrize(
    ("subject", "users"),
    [
        ("ORG/M", {"one", "two"}),
        (" https://huggingface.co/org/m/tree/main ", {"one", "two"}),
        (f"org/m@{SECOND[:7].upper()}", {"two"}),
        (f"SHA256:{DIGEST.upper()}", {"one", "three"}),
        (DIGEST, {"one", "three"}),
        ("datasets/org/m", {"three"}),
        ("org/m_", set()),
    ],
)
def test_a_subject_as_people_type_it(machine, record, subject, users):
    record(
        event(user="one"),
        event(user="two", repo="Org/M", commit=SECOND, sha256="d" * 64),
        event(user="three", repo="datasets/org/m"),
    )
    assert {use["user"] for use in uses(machine, subject)} == users


def test_a_renamed_repo_is_found_under_either_name(machine, record):
    renamed = Listing({}, FIRST, canonical_repo="new/m")
    record(event(user="one", listing=renamed), event(user="two", repo="new/m"))
    for name in ("org/m", "new/m"):
        assert {use["user"] for use in uses(machine, name)} == {"one", "two"}


@pytest.mark.parametrize(
    ("subject", "cause"),
    [("sha256:abc", "64 hex digits"), ("org/m@dev", "by commit"), ("", "not a repo name")],
)
def test_a_wrong_subject_is_not_answered_with_nobody(machine, record, subject, cause):
    record(event())
    done = machine.cli("usage", subject)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_a_folder_without_records_is_not_answered_with_nobody(machine, path):
    done = machine.cli("usage", "org/m")
    assert done.returncode == 2 and "--cache-dir" in done.stderr
    assert not path.exists()


def test_a_lookup_moves_the_last_use_of_those_who_have_the_file(machine, record):
    lookup = {"kind": Kind.LOOKED_UP, "time": NOON + DAY}
    record(*(event(user=user) for user in ("by-file", "by-repo", "other-commit")))
    record(
        event(user="by-file", commit=SECOND, **lookup),  # the same bytes at a later commit
        event(user="by-repo", path="", sha256="", **lookup),
        event(user="other-commit", commit=SECOND, sha256="d" * 64, **lookup),
        event(user="never-got-it", **lookup),
    )
    last_days = {use["user"]: use["last_use"][8:10] for use in uses(machine)}
    assert last_days == {"by-file": "30", "by-repo": "30", "other-commit": "29"}


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@A1", " =1", '"=1', "\uff1d1")),
        ("a;=1", "a;'=1"),
        ("\t=1\r\n=2", r"\t=1\r\n=2"),
        ("model-1,a=b.gguf", "model-1,a=b.gguf"),
    ],
)
def test_csv_holds_no_formula(machine, record, name, cell):
    record(event(user=name, path=name))
    (row,) = csv.DictReader(io.StringIO(machine.cli("usage", "--format", "csv").stdout))
    assert (row["user"], row["path"], row["sha256"]) == (cell, cell, DIGEST)


def test_names_stay_text_on_a_terminal_and_exact_in_json(machine, record):
    name = "\x1b[2J::error::x"
    record(event(path=name, address="::1"), event(path="\ud800"))
    text = machine.cli("usage", "org/m").stdout
    assert "\x1b" not in text and "::error::" not in text
    done = machine.cli("usage", "--format", "json")
    assert "::error::" not in done.stdout
    assert (name, "::1") in {(u["path"], u["address"]) for u in json.loads(done.stdout)["uses"]}


def test_records_go_after_their_retention(machine, record, path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_EVENTS", 2)
    later = NOON + (recorder.RETENTION_DAYS + 1) * DAY
    record(event(repo="org/old"), event(), event(kind=Kind.LOOKED_UP, time=later), prune_at=later)
    assert [use["repo"] for use in uses(machine)] == ["org/m"]
    with closing(connect(path)) as database:
        for table in ("holders", "files", "commits"):
            assert database.execute(f"SELECT repo FROM {table}").fetchall() == [("org/m",)]
        assert not database.execute("SELECT 1 FROM events UNION SELECT 1 FROM traffic").fetchall()
        record(*(event(time=later + n) for n in range(3)), prune_at=later)
        assert database.execute("SELECT time FROM events").fetchall() == [
            (later + 1,),
            (later + 2,),
        ]
    assert uses(machine)[0]["requests"] == 4


@pytest.mark.parametrize("cause", ["version 2", "not a database"])
def test_a_newer_or_damaged_database_is_reported_and_left_alone(machine, record, path, cause):
    record(event())
    if cause == "version 2":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 2")
    else:
        path.write_bytes(b"damaged" * 100)
    before, losses = path.read_bytes(), []
    writer = Recorder(path, lambda count, why: losses.append((count, why)))
    writer.add(event())
    writer.close()
    assert sum(count for count, _ in losses) == 1 and cause in losses[-1][1]
    done = machine.cli("usage")
    assert done.returncode == 3 and cause in done.stderr
    assert path.read_bytes() == before


def test_a_busy_database_fills_only_a_bounded_queue(machine, path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_QUEUED", 3)
    losses = []
    with closing(connect(path)) as other_replica:
        other_replica.execute("BEGIN IMMEDIATE")
        writer = Recorder(path, lambda count, why: losses.append(count))
        for _ in range(5):
            writer.add(event(time=time.time()))
    writer.close()
    assert (sum(losses), uses(machine)[0]["requests"]) == (2, 3)


def test_replicas_share_the_database_and_make_it_again(machine, path):
    replicas = [Recorder(path, lambda count, why: pytest.fail(why)) for _ in range(3)]
    for replica in replicas * 20:
        replica.add(event(time=time.time()))
    for replica in replicas[1:]:
        replica.close()
    eventually(lambda: uses(machine)[0]["requests"] == 60)
    assert path.stat().st_mode & 0o077 == 0
    for file in path.parent.iterdir():
        file.unlink()
    replicas[0].add(event(time=time.time()))
    replicas[0].close()
    assert uses(machine)[0]["requests"] == 1
