"""Alike findings are reported once, and the commands in a refusal work as they are printed."""

import json
import shlex
import subprocess

import huggingface_hub as hf
import pytest

from modelvet_hub import ModelRejectedError, audit, safe_snapshot_download, scan
from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.reports import FileReport, Outcome, RepoReport
from modelvet_hub.report import export, sentences, text
from modelvet_hub.report.public import Report
from modelvet_hub.report.table import ReportFormat
from testkit import models
from testkit.machine import findings, words
from testkit.schemas import valid_sarif

LONG_NAME = "a-publisher-with-a-long-name/and-a-model-with-a-longer-name-82M"
VOICES = {
    f"voices/voice_{n:02}.pt": models.CODE_PICKLE.replace(b"print", b"p%04d" % n) for n in range(51)
}
ALIKE = dict.fromkeys(VOICES, models.CODE_PICKLE)


def commands(shown, program):
    return [line.strip() for line in shown.splitlines() if line.strip().startswith(f"{program} ")]


@pytest.mark.parametrize("voices", [ALIKE, VOICES], ids=["equal", "different"])
@pytest.mark.parametrize("command", ["pull", "audit"])
def test_51_files_refused_for_one_reason_take_30_lines(hub, machine, command, voices):
    hub.add("org/tts", {"config.json": "{}", **voices})
    done = machine.cli(command, "org/tts")
    shown = done.stdout + done.stderr
    assert done.returncode == 1 and "51 files" in shown
    assert len(shown.splitlines()) <= 30, shown


def test_they_are_one_sarif_result_but_json_keeps_each(hub, here):
    hub.add("org/tts", ALIKE)
    report = audit("org/tts")
    (result,) = valid_sarif(ReportFormat.sarif.render(report.repos))["runs"][0]["results"]
    assert "and 48 more" in result["message"]["text"]
    assert len(findings(report.to_dict())) == 51
    assert len(ReportFormat.markdown.render(report.repos).splitlines()) < 15


def refused(*findings_by_file):
    files = [
        FileReport(f"{n:02}.pt", 1, "pickle", Outcome.REJECTED, [finding])
        for n, finding in enumerate(findings_by_file)
    ]
    return Report([RepoReport("org/m", "main", files=files)])


def test_the_odd_one_out_is_not_hidden_behind_the_others():
    usual = [Finding("pickle.code", f"It imports kind {n % 5}.") for n in range(50)]
    shown = words(str(refused(*usual, Finding("pickle.code", "It imports os.system."))))
    assert "50.pt: It imports os.system." in shown and "And 30 more of this kind" in shown


def test_json_has_every_import():
    names = tuple(f"module.name{n}" for n in range(40))
    (found,) = findings(refused(Finding("pickle.code", "A few.", imports=names)).to_dict())
    assert found["imports"] == list(names)


def test_the_allow_command_is_one_line_on_any_screen(hub, machine):
    commit = hub.add(LONG_NAME, {"m.pkl": models.CODE_PICKLE})
    shown = machine.cli("pull", LONG_NAME, env={"COLUMNS": "50", "FORCE_COLOR": ""}).stderr
    assert commands(shown, "modelvet-hub") == [
        f'modelvet-hub allow pickle.code {LONG_NAME}@{commit} --reason "Reviewed."'
    ]
    assert machine.cli(*shlex.split(commands(shown, "modelvet-hub")[0])[1:]).returncode == 0
    assert machine.cli("pull", LONG_NAME).returncode == 0


def test_python_is_advised_to_add_to_the_policy_and_not_to_replace_it(hub, here):
    hub.add("org/m", {"m.pkl": models.CODE_PICKLE})
    with pytest.raises(ModelRejectedError) as refusal:
        safe_snapshot_download("org/m")
    for shown in (str(refusal.value), findings(refusal.value.report.to_dict())[0]["advice"]):
        assert 'allow=["pickle.code"]' in shown and "Policy(" not in shown
        assert "modelvet-hub allow pickle.code org/m" in shown


def test_no_waiver_is_offered_where_none_would_work(hub, here):
    hub.add("org/m", {"m.safetensors": models.safetensors()[:-1]})
    assert "allow" not in str(audit("org/m"))
    (here.cwd / "m.pkl").write_bytes(models.CODE_PICKLE)
    shown = words(str(scan("m.pkl")))
    assert "--allow pickle.code" in shown and "modelvet-hub allow" not in shown


def test_scan_advises_removing_the_bad_file_and_nothing_else(hub, here):
    good = models.safetensors()
    hub.add("org/m", {"good.safetensors": good, "it's $(bad).safetensors": good[:-1]})
    hf.snapshot_download("org/m")
    before = set(here.published())
    (command,) = commands(here.cli("scan").stdout, "rm")
    subprocess.run(shlex.split(command), check=True)
    gone = before - set(here.published())
    assert sorted(path.split("/")[1] for path in gone) == ["blobs", "snapshots"]
    assert [file.path for file in scan().repos[0].files] == ["good.safetensors"]


def test_text_says_what_was_done_to_a_file_of_no_known_format(hub, machine):
    hub.add("org/m", {"notes.dat": "x"})
    (machine.cwd / "notes.dat").write_text("x")
    for arguments, said in [
        (("audit", "org/m"), "digest on pull"),
        (("pull", "org/m"), "digest checked"),
        (("pull", "org/m", "--local-dir", "out"), "digest checked"),
        (("scan", "out", "--hash"), "digest checked"),
        (("scan", "out"), "no check applies"),
        (("scan", "notes.dat", "--hash"), "no check applies"),
    ]:
        done = machine.cli(*arguments)
        assert said in done.stdout + done.stderr and "unverified" not in done.stdout + done.stderr


def test_minimal_reports_the_bytes_that_it_saves(hub, machine):
    hub.add("org/m", {"model.safetensors": models.safetensors(), "onnx/model.onnx": bytes(500_000)})
    shown = words(machine.cli("pull", "org/m", "--minimal").stderr)
    assert "Skipped 'onnx/model.onnx' (500.0 kB)" in shown and "saves 500.0 kB" in shown
    (repo,) = machine.report("audit", "org/m", "--minimal")[1]["repos"]
    assert repo["left_out_bytes"] == 500_000 and "minimal" in repo["files"][1]["left_out"]


def test_left_out_files_are_explained_once():
    def skipped(path, reason, *found):
        return FileReport(path, 10**9, "pickle", Outcome.SKIPPED, list(found), left_out=reason)

    warning = Finding(
        "repo.left-out", "Training may break.", advice="Allow it.", severity=Severity.WARN
    )
    files = [skipped("a.bin", "a copy"), skipped("b.bin", "a copy"), skipped("c.pt", "no", warning)]
    repo = RepoReport("org/m", "main", files=files)
    shown = words(export.as_plain(text.pulled(repo)))
    assert "Skipped 'a.bin', 'b.bin' (2.0 GB): a copy." in shown and "Skipped 'c.pt'" not in shown
    assert "warn: c.pt: Training may break." in shown and "3 files saves 3.0 GB" in shown
    note, warned = sentences.notices(repo)
    assert "a.bin" in note and "Training may break. Allow it." in warned and "Allow it." in shown
    (written,) = json.loads(ReportFormat.json.render([repo]))["repos"]
    assert written["left_out_bytes"] == 3 * 10**9 and written["files"][0]["left_out"] == "a copy"
    (result,) = valid_sarif(ReportFormat.sarif.render([repo]))["runs"][0]["results"]
    assert result["level"] == "warning"
