"""The verdicts on two sets of files from outside: ordinary ones, and ones that once got past."""

import csv

import pytest

from modelvet_hub import audit, scan
from modelvet_hub.formats import budget
from testkit.corpus import unpacked
from testkit.machine import blocked_by, findings

REFUSED = {
    "config-named-like-an-index": "config.loads-code",
    "config-names-a-pickle": "pickle.code",
    "index-names-a-pickle": "pickle.code",
    "name-from-a-token": "template.code",
    "pickle-in-a-zip": "pickle.code",
    "posing-as-a-cache": "pickle.code",
    "template-in-other-json": "template.code",
}
WARNED = {"shard-without-index": "safetensors.", "bpe-without-merges": "gguf."}


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return unpacked("faults.tar.xz", tmp_path_factory.mktemp("faults"))


@pytest.fixture(params=["scan", "audit"])
def report_on(request, faults, hub, here):
    def report(folder):
        if request.param == "scan":
            return scan(faults / folder).to_dict()
        hub.add_folder("org/m", faults / folder)
        return audit("org/m").to_dict()

    return report


def test_every_case_is_listed(faults):
    assert {path.name for path in (faults / "refuse").iterdir()} == set(REFUSED)
    assert {path.name for path in (faults / "warn").iterdir()} == set(WARNED)


@pytest.mark.parametrize("case", REFUSED)
def test_refused(report_on, case):
    report = report_on(f"refuse/{case}")
    assert (report["outcome"], blocked_by(report)) == ("rejected", {REFUSED[case]})


@pytest.mark.parametrize("case", WARNED)
def test_warned(report_on, case):
    report = report_on(f"warn/{case}")
    warnings = [found["rule"] for found in findings(report) if found["severity"] == "warn"]
    assert report["outcome"] == "accepted"
    assert any(rule.startswith(WARNED[case]) for rule in warnings)


def test_passed(report_on):
    report = report_on("pass/macos-companions")
    assert (report["outcome"], findings(report)) == ("accepted", [])


@pytest.mark.parametrize("case", ["colliding-memo-slots", "packed-opcodes"])
def test_a_costly_input_ends_with_a_verdict(report_on, case, monkeypatch):
    monkeypatch.setattr(budget, "BASE_STEPS", 100_000)  # benchmarks/cost.py spends the real one
    assert report_on(f"cheap/{case}")["outcome"] in ("accepted", "rejected")


def test_ordinary_files_keep_their_verdicts_even_under_one_budget(tmp_path, here):
    folder = unpacked("ordinary.tar.xz", tmp_path / "ordinary")
    with (folder / "expected.tsv").open(encoding="utf-8") as table:
        expected = {row["file"]: row["expected"] for row in csv.DictReader(table, delimiter="\t")}
    (repo,) = scan(folder).repos
    found = {
        file.path: " ".join(sorted({f.rule for f in file.findings if f.blocks})) or "pass"
        for file in repo.files
        if file.path in expected and not file.error
    }
    assert len(expected) > 600
    assert found == expected
