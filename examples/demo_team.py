"""Run the server and its console, with a small team's traffic on loopback: `make demo-team`."""

import hashlib
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from testkit import checkpoints, models
from testkit.hub import Hub
from testkit.serving import Served
from testkit.whoami import add_accounts

CARD = {"README.md": "# A model", "config.json": '{"model_type": "bert"}'}
REVIEWED = checkpoints.torch_zip(tensors=8, count=100_000)
POLICY = """\
version = 1
contact = "#ml-platform"
denied-licenses = ["cc-by-nc-*"]

[[waivers]]
rule = "pickle.tensors-only"
repo = "acme/legacy-ner"
commit = "{commit}"
sha256 = "{sha256}"
reason = "Reviewed. It has no safetensors version."
expires = {expires}

[[denials]]
repo = "acrne/embedder"
reason = "It imitates the name of acme/embedder."
"""


def publish(hub: Hub) -> None:
    for number, (repo, license) in enumerate(
        [
            ("acme/embedder", "apache-2.0"),
            ("acme/reranker", "mit"),
            ("acrne/embedder", "apache-2.0"),
            ("lab/summariser", "cc-by-nc-4.0"),
        ]
    ):
        weights = {"model.safetensors": models.safetensors(4_000_000, seed=number)}
        hub.add(repo, CARD | weights, card={"license": license})
    hub.add("acme/legacy-ner", CARD | {"pytorch_model.bin": REVIEWED}, card={"license": "mit"})
    name = models.gguf_string("Chat")
    damaged = models.gguf({"general.name": "Chat"}).replace(name, b"\xff" * 7 + name[7:])
    hub.add("lab/chat-GGUF", {"chat-F32.gguf": damaged}, card={"license": "apache-2.0"})


@contextmanager
def team_server(folder: Path) -> Iterator[Served]:
    """Yield a server that has delivered some models and refused others."""
    with Hub() as hub:
        publish(hub)
        tokens = add_accounts(hub, "data-team", "search-team", "nightly-ci")
        policy = folder / "modelvet.toml"
        policy.write_text(
            POLICY.format(
                commit=hub.repos["acme/legacy-ner"].refs["main"],
                sha256=hashlib.sha256(REVIEWED).hexdigest(),
                expires=datetime.now(UTC).date() + timedelta(days=90),
            )
        )
        options = ("--policy", policy, "--console-port", 0)
        with Served(folder, hub.endpoint, *options, child=True) as server:

            def download(repo: str, *users: str) -> None:
                revision = list(hub.repos[repo].commits)[-1]
                for user in users:
                    for path in hub.repos[repo].commits[revision]:
                        server.ask(f"/{repo}/resolve/{revision}/{path}", token=tokens[user])

            download("acme/embedder", *tokens, "nightly-ci", "nightly-ci")
            download("acme/reranker", "search-team", "nightly-ci")
            download("acme/legacy-ner", "data-team", "nightly-ci")
            download("acrne/embedder", "search-team")
            download("lab/chat-GGUF", "data-team")
            download("lab/summariser", "search-team")
            # The publisher replaces the reviewed weights.
            pushed = {"pytorch_model.bin": checkpoints.torch_zip(models.CODE_PICKLE)}
            hub.add("acme/legacy-ner", CARD | pushed | {"NOTES.md": "Faster loading."})
            download("acme/legacy-ner", "data-team", "nightly-ci", "nightly-ci")
            yield server


def main() -> None:
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as scratch,
        team_server(Path(scratch)) as server,
    ):
        print(f"Open the console: {server.console}\n\nIn another terminal, try:")
        print(f"  HF_ENDPOINT={server.endpoint} hf download lab/summariser --cache-dir {scratch}/c")
        print(f"  modelvet-hub usage acme/legacy-ner --cache-dir {server.cache}")
        print("\nCtrl-C stops the demo and removes its files.", flush=True)
        while True:
            time.sleep(3600)


if __name__ == "__main__":
    main()
