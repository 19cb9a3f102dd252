"""A user's machine in a folder: its own home and cache, pointed at a loopback Hub."""

import contextlib
import importlib
import io
import json
import os
import subprocess
import sys
import sysconfig
import threading
import venv
from pathlib import Path
from unittest import mock

_SETTINGS = (
    "COVERAGE_",  # only the tests' own process is measured, which keeps children quick
    "HF_",
    "HUGGINGFACE",
    "TRANSFORMERS",
    "MODELVET_POLICY",
    "MODELVET_RUN",
    "SERIALIZATION_",
    "XDG_",
)
_TERMINAL = ("FORCE_COLOR", "NO_COLOR", "COLUMNS", "TTY_COMPATIBLE")


class Machine:
    def __init__(self, root: Path, endpoint: str):
        self.home = root / "hf"
        self.cache = self.home / "hub"
        self.cwd = root / "work"
        (self.cwd / ".git").mkdir(parents=True, exist_ok=True)  # ends the search for a policy
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_SETTINGS + _TERMINAL) and not name.lower().endswith("_proxy")
        }
        self.env |= {
            "HF_HOME": str(self.home),
            "XDG_CONFIG_HOME": str(root / "config"),  # holds the per-user policy
            "HF_ENDPOINT": endpoint,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "MODELVET_RETRY_SECONDS": "0",  # a Hub that is down gets five tries, and no more
            "COLUMNS": "80",
        }

    def cli(self, *arguments, **options) -> subprocess.CompletedProcess:
        """Run the real command, in this process if nothing calls for one of its own.

        `env` adds variables, and other options go to `subprocess.run`.
        """
        needs_a_process = (
            arguments[:1] in (("run",), ("serve",))
            or options.keys() - {"env", "cwd", "input"}
            or any(name.startswith("PYTHON") for name in options.get("env") or ())
            # A test's own process may reach only loopback, so the online tests use a child.
            or self.env.get("HF_ENDPOINT") == "https://huggingface.co"
            # The working folder and the environment belong to the whole process.
            or threading.current_thread() is not threading.main_thread()
        )
        if needs_a_process:
            return self.spawn(*arguments, **options)
        return self._run_here(list(map(str, arguments)), **options)

    def spawn(self, *arguments, **options) -> subprocess.CompletedProcess:
        """Run the real command in a child process."""
        return self.python("-m", "modelvet_hub", *arguments, **options)

    def _run_here(self, arguments, env=None, cwd=None, input="") -> subprocess.CompletedProcess:
        from modelvet_hub.cli.app import run_command
        from modelvet_hub.system.memo import forget_everything

        forget_everything()  # as a new process would have
        stdin, stdout, stderr = (
            io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", "backslashreplace")
            for text in (input, "", "")
        )
        with (
            environment(self.env | (env or {})),
            contextlib.chdir(cwd or self.cwd),
            mock.patch.multiple(sys, stdin=stdin, stdout=stdout, stderr=stderr),
        ):
            code = run_command(arguments)
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(arguments, code, stdout.read(), stderr.read())

    def report(self, *arguments, **options) -> tuple[int, dict]:
        """The exit code and the JSON report."""
        done = self.cli(*arguments, "--format", "json", **options)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def python(self, *arguments, env=None, **options) -> subprocess.CompletedProcess:
        options = {"cwd": self.cwd, "capture_output": True, "encoding": "utf-8", **options}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=self.env | (env or {}), check=False, **options)

    def start(self, *arguments, env=None, **options) -> subprocess.Popen:
        command = [sys.executable, "-m", "modelvet_hub", *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(
            command, env=self.env | (env or {}), cwd=self.cwd, encoding="utf-8", **options
        )

    def published(self) -> list[str]:
        """Every blob, snapshot entry and ref in the cache."""
        paths = [
            p for kind in ("blobs", "snapshots", "refs") for p in self.cache.glob(f"*/{kind}/**/*")
        ]
        return sorted(
            str(p.relative_to(self.cache)) for p in paths if p.is_symlink() or p.is_file()
        )


@contextlib.contextmanager
def environment(variables: dict):
    """Give this process these variables alone, and have huggingface_hub read them anew."""
    from huggingface_hub import constants

    from modelvet_hub.hub import retries

    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(retries, "FIRST_BACKOFF_SECONDS", 0.01),
    ):
        before = dict(vars(constants))
        try:
            importlib.reload(constants)
            yield
        finally:
            vars(constants).update(before)


def other_python(folder: Path) -> Path:
    """Make another virtual environment, which sees this one's libraries, and return its Python."""
    venv.create(folder / "other", symlinks=True)
    (libraries,) = (folder / "other").glob("lib/*/site-packages")
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "other/bin/python"


def findings(report: dict) -> list[dict]:
    """Every finding in a JSON report."""
    holders = [holder for repo in report["repos"] for holder in (repo, *repo["files"])]
    return [finding for holder in holders for finding in holder["findings"]]


def blocked_by(report: dict) -> set[str]:
    return {finding["rule"] for finding in findings(report) if finding["severity"] == "block"}


def outcomes(report: dict) -> dict[str, str]:
    return {file["path"]: file["outcome"] for repo in report["repos"] for file in repo["files"]}


def words(text: str) -> str:
    """Output without its line breaks."""
    return " ".join(text.split())
