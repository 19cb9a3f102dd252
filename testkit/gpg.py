"""The real gpg, in a throwaway home. It never uses the network."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest


class Gpg:
    def __init__(self, home: Path) -> None:
        self.home = home

    def run(self, *arguments, stdin=b"", days_ago=0, passphrase="") -> bytes:
        command = ["gpg", "--homedir", self.home, "--batch", "--no-tty", "--disable-dirmngr"]
        command += ["--pinentry-mode", "loopback", f"--passphrase={passphrase}"]
        if days_ago:
            moment = datetime.now(UTC) - timedelta(days=days_ago)
            command += ["--faked-system-time", f"{moment:%Y%m%dT%H%M%S}!"]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def new_key(self, name="Publisher", kind="ed25519", usage="sign", expires="never", **options):
        """Returns the fingerprint. Keys are 100 days old, so that signatures can be backdated."""
        user_id = f"{name} <models@example.org>"
        return self._generate("--quick-gen-key", user_id, kind, usage, expires, **options)

    def add_subkey(self, key, kind="ed25519", usage="sign", expires="never", **options):
        return self._generate("--quick-add-key", key, kind, usage, expires, **options)

    def _generate(self, *arguments, days_ago=100, passphrase=""):
        status = self.run(
            "--yes", "--status-fd=1", *arguments, days_ago=days_ago, passphrase=passphrase
        )
        return status.decode().partition("KEY_CREATED")[2].split()[1]

    def revoke(self, key, reason, subkey=False) -> None:
        """`reason` is the number in gpg's menu: 0 none, 1 compromised, 2 superseded."""
        answers = f"{'key 1' if subkey else 'key 0'}\nrevkey\ny\n{reason}\n\ny\nsave\n"
        self.run("--command-fd=0", "--edit-key", key, stdin=answers.encode())

    def public(self, key) -> bytes:
        return self.run("--armor", "--export", key)

    def secret(self, key, passphrase="") -> bytes:
        return self.run("--armor", "--export-secret-keys", key, passphrase=passphrase)

    def sign(self, data, key, *options, days_ago=0) -> bytes:
        arguments = ("--local-user", key, "--armor", *options, "--detach-sign")
        return self.run(*arguments, stdin=data, days_ago=days_ago)


@contextmanager
def temporary_gpg() -> Iterator[Gpg]:
    if not (shutil.which("gpg") and shutil.which("gpg-agent")):
        pytest.skip("needs gpg")
    # Not pytest's folder: the path of the agent's socket must be short.
    with tempfile.TemporaryDirectory(prefix="gpg") as home:
        Path(home, "gpg-agent.conf").write_text("s2k-count 65536\n")
        try:
            yield Gpg(Path(home))
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"], check=True)
