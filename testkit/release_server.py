"""Records the cache and the log that a release's server writes, as fixtures for `tests/released/`.

Run it with the release's own Python and checkout:

    PYTHONPATH=RELEASE RELEASE/.venv/bin/python -P testkit/release_server.py tests/released/6d54b69
"""

import hashlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

from testkit import faults, models
from testkit.hub import Hub
from testkit.serving import MIB, Served, Valve, eventually, flipped, read_rest

ENDPOINT = "ENDPOINT"  # stands for the loopback Hub's address, whose port changes
NAME, TOKEN = "model.safetensors", "hf_TheOwnersToken"
WEIGHTS = models.safetensors_header({"weight": 5 * MIB}) + bytes(5 * MIB)
FILES = {NAME: WEIGHTS, "config.json": b"{}", "pytorch_model.bin": models.CODE_PICKLE}
REPOS = ("org/public", "org/private", "org/wrong")


def add_repos(hub) -> None:
    for repo in REPOS:
        hub.add(repo, FILES, token=TOKEN if repo == "org/private" else None)


def logged_requests(server) -> list[dict]:
    """Make a request of each kind, and return their lines of the log."""
    server.ask("/api/models/org/public")
    for name in (NAME, "config.json", "config.json", "pytorch_model.bin", "absent.txt"):
        server.file(name, "org/public")
    server.file(NAME, "org/private")
    server.file(NAME, "org/private", token=TOKEN)
    eventually(lambda: len(server.log(event="request")) == 8)
    return server.log(event="request")


def records_of(cache: Path, upstream: str, repo: str) -> Path:
    name = hashlib.sha256(f"{upstream}/{repo}".encode()).hexdigest()[:32]
    return cache / ".modelvet-serve" / "1" / name


def move_upstream(cache: Path, old: str, new: str) -> None:
    """Make a cache's records speak of another upstream."""
    for repo in REPOS:
        if (folder := records_of(cache, old, repo)).exists():
            folder.rename(records_of(cache, new, repo))
    for listing in cache.glob("*/.modelvet/listings/*.json"):
        listing.write_text(listing.read_text().replace(old, new))


def send_wrong_bytes(hub, server) -> None:
    hub.faults.append(faults.on("cdn", faults.serve(flipped(WEIGHTS, MIB))))
    valve = Valve(hub, 3 * MIB)
    reply = server.open(f"/org/wrong/resolve/main/{NAME}")
    reply.read(2 * MIB)
    valve.opened.set()
    assert not read_rest(reply).complete


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def record(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, Hub() as hub:
        add_repos(hub)
        with Served(Path(scratch), hub.endpoint) as server:
            lines = logged_requests(server)
            send_wrong_bytes(hub, server)
        (folder / "server.log").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        move_upstream(server.cache, hub.endpoint, ENDPOINT)
        with tarfile.open(folder / "server-cache.tar.xz", "w:xz") as archive:
            archive.add(server.cache, ".", filter=anonymous)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
