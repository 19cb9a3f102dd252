"""Every way of asking the gate about a repo, each reduced to the same answer.

An answer maps each refused path to its blocking rules. It is empty if everything passed.
"""

import json
import re
import shutil
from pathlib import Path

import huggingface_hub

from modelvet_hub import (
    ModelRejectedError,
    guard,
    safe_hf_hub_download,
    safe_snapshot_download,
)
from modelvet_hub.system.memo import forget_everything


def refusals(report: dict) -> dict[str, set[str]]:
    (repo,) = report["repos"]
    assert repo["outcome"] != "error", repo
    found = {
        holder.get("path") if holder is not repo else None: {
            finding["rule"] for finding in holder["findings"] if finding["severity"] == "block"
        }
        for holder in (repo, *repo["files"])
    }
    return {path: rules for path, rules in found.items() if rules}


class Doors:
    """Each method starts from an empty cache, and takes one file's name or, with None, all."""

    def __init__(self, machine, server):
        self.machine, self.server = machine, server

    def pull(self, repo, name, **options):
        self._start_afresh()
        code, report = self.machine.report("pull", repo, *filter(None, [name]), **options)
        return self._checked(refusals(report), delivered=code == 0)

    def pull_through_serve(self, repo, name):
        return self.pull(repo, name, env={"HF_ENDPOINT": self.server.endpoint})

    def audit(self, repo, name):
        self._start_afresh()
        return refusals(self.machine.report("audit", _address(repo, name))[1])

    def lock(self, repo, name):
        self._start_afresh()
        lockfile = self.machine.cwd / "modelvet.lock"
        lockfile.unlink(missing_ok=True)
        done = self.machine.cli("lock", _address(repo, name))
        assert done.returncode in (0, 1), done.stderr
        assert (done.returncode == 0) == (lockfile.exists() and repo in lockfile.read_text())
        return done.returncode == 1

    def drop_in(self, repo, name):
        return self._call(safe_hf_hub_download, safe_snapshot_download, repo, name)

    def guard(self, repo, name):
        with guard():
            hub = huggingface_hub
            return self._call(hub.hf_hub_download, hub.snapshot_download, repo, name)

    def serve(self, repo, name):
        names = [name] if name else self.server.listed(repo)
        answers = {name: self.server.file(name, repo) for name in names}
        assert {answer.status for answer in answers.values()} <= {200, 403}
        return {
            name: set(re.findall(r"\[(\w+\.[\w-]+)\]", answer.error))
            for name, answer in answers.items()
            if answer.status == 403
        }

    def scan(self, folder: Path, name):
        return refusals(
            json.loads(self.machine.cli("scan", folder / (name or ""), "--json").stdout)
        )

    def _call(self, one_file, snapshot, repo, name):
        self._start_afresh()
        try:
            one_file(repo, name) if name else snapshot(repo)
        except ModelRejectedError as error:
            return self._checked(refusals(error.report.to_dict()), delivered=False)
        return self._checked({}, delivered=True)

    def _checked(self, refused, delivered):
        assert delivered == (not refused) == bool(self.machine.published())
        return refused

    def _start_afresh(self):
        shutil.rmtree(self.machine.home, ignore_errors=True)
        forget_everything()


def _address(repo, name):
    return f"hf://{repo}/{name}" if name else repo
