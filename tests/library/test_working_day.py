"""A day's work with the real clients, and HF_ENDPOINT at the gate from first to last."""

import io
import sys
from pathlib import Path

import pytest

from testkit import models
from testkit.full_hub import PART_BYTES, TOKEN, FullHub
from testkit.machine import Machine
from testkit.serving import MIB, Served

HF = Path(sys.executable).with_name("hf")
WEIGHTS = models.safetensors(PART_BYTES + MIB)
MODEL = {"model.safetensors": WEIGHTS, "config.json": "{}", "pytorch_model.bin": models.CODE_PICKLE}

DAY = f"""
from pathlib import Path
import huggingface_hub as hub

hub.login("{TOKEN}")
assert hub.whoami()["name"] == "tester"

found = [model.id for model in hub.list_models(search="org/")]
assert found == ["org/a", "org/b", "org/private"], found
assert hub.list_repo_commits("org/private")[0].title == "A change"
assert hub.get_discussion_details("org/a", 1).diff is None
assert all(file.last_commit for file in hub.list_repo_tree("org/a", expand=True))

folder = Path(hub.snapshot_download("org/private", local_dir="tuned"))
assert not (folder / "pytorch_model.bin").exists()

assert hub.create_repo("tester/new").repo_id == "tester/new"
hub.upload_folder(repo_id="tester/new", folder_path=folder)
again = hub.hf_hub_download("tester/new", "model.safetensors")
assert Path(again).read_bytes() == (folder / "model.safetensors").read_bytes()
hub.upload_folder(repo_id="tester/old", folder_path=folder, delete_patterns="*.bin")
"""
STREAM = """
import os
from datasets import load_dataset
assert next(iter(load_dataset("org/rows", split="train", streaming=True)))["number"] == 0
os._exit(0)  # pyarrow can abort a Python that exits in the middle of a stream
"""


@pytest.fixture
def hub():
    with FullHub() as running:
        running.add("org/private", MODEL, token=TOKEN)
        for name in ("org/a", "org/b", "tester/old"):
            running.add(name, MODEL)
        yield running


@pytest.fixture
def server(hub, tmp_path):
    with Served(tmp_path / "server", hub.endpoint, "--allow-uploads") as running:
        yield running


def parquet(groups):
    """Return a table that does not compress, in row groups of 1 MiB."""
    import random

    import pyarrow as pa
    import pyarrow.parquet as pq

    noise, count = random.Random(0), groups * 64
    rows = {"number": range(count), "noise": [noise.randbytes(16 << 10) for _ in range(count)]}
    pq.write_table(pa.table(rows), file := io.BytesIO(), row_group_size=64)
    return file.getvalue()


def test_log_in_search_download_and_upload(hub, server, tmp_path):
    done = Machine(tmp_path / "user", server.endpoint).python("-c", DAY)
    assert done.returncode == 0, done.stderr
    assert hub.files("tester/old").keys() == {"model.safetensors", "config.json"}
    assert not server.log(decision="error") + server.log(decision="invalid")


def test_stream_a_dataset(hub, server, tmp_path):
    pytest.importorskip("datasets")
    table = parquet(groups=6)
    hub.add("datasets/org/rows", {"data/train.parquet": table, "README.md": "Rows."})
    done = Machine(tmp_path / "user", server.endpoint).python("-c", STREAM)
    assert done.returncode == 0, done.stderr


def test_an_upload_by_xet_under_run(hub, machine):
    pytest.importorskip("hf_xet")
    (machine.cwd / "model.safetensors").write_bytes(WEIGHTS)
    del machine.env["HF_HUB_DISABLE_XET"]
    upload = (HF, "upload", "tester/new", "model.safetensors")
    done = machine.cli("run", "--", *upload, env={"HF_TOKEN": TOKEN})
    assert done.returncode == 0, done.stderr
    assert hub.files("tester/new")["model.safetensors"].size == len(WEIGHTS)
    assert {"xorb-upload", "shard-upload"} <= {request.kind for request in hub.log}
