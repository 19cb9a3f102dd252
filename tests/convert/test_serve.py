"""`convert = true` in the server's policy, with the real huggingface_hub as the client."""

import hashlib
import time
from pathlib import Path

import huggingface_hub as hf
import pytest
from safetensors.numpy import load, load_file

from testkit.hub import Reply
from testkit.machine import Machine
from testkit.serving import Served
from testkit.tensors import same_tensors, saved, sharded, weights

TENSORS = weights(rows=200_000)  # large enough that another file would be sent as it arrives
PICKLE = saved(TENSORS)
WITH_EPOCH = saved({"epoch": 3})


@pytest.fixture
def serve(hub, tmp_path):
    servers = []

    def start(policy="convert = true\n", *more, **options):
        (file := tmp_path / "policy.toml").write_text(policy)
        servers.append(
            Served(tmp_path / "server", hub.endpoint, "--policy", file, *more, **options)
        )
        return servers[-1]

    hub.add("org/m", {"config.json": "{}", "pytorch_model.bin": PICKLE})
    yield start
    for server in servers:
        server.stop()


def test_the_conversion_takes_the_pickles_place(hub, serve, tmp_path):
    server = serve()
    assert server.listed() == {"config.json", "model.safetensors"}
    assert hub.bytes_sent("pytorch_model.bin") < len(PICKLE) / 10
    head, answer = server.file("model.safetensors", method="HEAD"), server.file("model.safetensors")
    assert same_tensors(load(answer.body), TENSORS)
    assert head.headers["ETag"] == f'"{hashlib.sha256(answer.body).hexdigest()}"'
    assert server.file("model.safetensors", part="8-99").body == answer.body[8:100]
    assert hub.bytes_sent("pytorch_model.bin") < 1.1 * len(PICKLE)
    assert server.file("pytorch_model.bin").status == 403
    assert server.file("model.safetensors.index.json").status == 404
    files = (file for file in server.cache.rglob("*") if file.is_file())
    assert not [file for file in files if file.read_bytes().startswith(b"PK")]


@pytest.mark.parametrize("client", ["huggingface_hub", "pull"])
def test_clients_fetch_a_whole_sharded_model(client, hub, serve, here, tmp_path):
    others = {"adapter_model.bin": saved(weights(3)), "training_args.bin": WITH_EPOCH}
    hub.add("org/m", sharded(weights(1, "a"), weights(2, "b")) | others)
    endpoint = serve().endpoint
    if client == "pull":
        folder = Path(Machine(tmp_path, endpoint).cli("pull", "org/m").stdout.strip())
    else:
        folder = Path(hf.snapshot_download("org/m", endpoint=endpoint))
    shards = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    expected = ["adapter_model.safetensors", *shards, "model.safetensors.index.json"]
    assert sorted(file.name for file in folder.iterdir()) == expected
    assert same_tensors(load_file(folder / shards[1]), weights(2, "b"))


def test_a_client_outlasts_a_slow_conversion(hub, serve, here):
    hub.faults.append(lambda request, _: time.sleep(0.1) if request.kind == "cdn" else None)
    server = serve(limits={"SHORT_PATIENCE_SECONDS": 0.15})
    path = hf.hf_hub_download("org/m", "model.safetensors", endpoint=server.endpoint)
    assert same_tensors(load_file(path), TENSORS)
    assert '"status": 307' in server.log_file.read_text()


def test_a_client_does_not_remember_that_a_convertible_name_was_absent(serve):
    server = serve("")
    absent = server.file("model.safetensors", method="HEAD")
    assert (absent.status, absent.headers["X-Repo-Commit"]) == (404, None)
    assert server.file("other.safetensors", method="HEAD").headers["X-Repo-Commit"]
    assert "convert = true" in server.file("pytorch_model.bin").error


def test_what_cannot_be_converted_is_refused_unless_it_is_waived(hub, serve):
    hub.add("org/m", {"pytorch_model.bin": WITH_EPOCH})
    server = serve()
    assert server.listed() == {"pytorch_model.bin"}
    assert server.file("model.safetensors", method="HEAD").status == 200  # or the reason is lost
    assert "not tensors ('epoch')" in server.file("model.safetensors").error
    server.stop()
    server = serve('convert = true\nallow = ["pickle.tensors-only"]\n')
    assert server.file("model.safetensors", method="HEAD").status == 404
    assert server.file("pytorch_model.bin").body == WITH_EPOCH


def test_a_conversion_needs_access_to_its_source(hub, serve):
    hub.add("org/gated", {"pytorch_model.bin": saved(weights())}, gated=True, token="secret")
    server = serve()
    assert server.file("model.safetensors", "org/gated", token="secret").status == 200
    assert server.file("model.safetensors", "org/gated").status in (401, 403)


def test_a_conversion_outlasts_the_hub_but_not_a_ban(hub, serve):
    server = serve()
    body = server.file("model.safetensors").body
    server.stop()
    digest = hashlib.sha256(PICKLE).hexdigest()
    server = serve(f'convert = true\n[[denials]]\nsha256 = "{digest}"\nreason = "Bad."\n')
    assert server.file("model.safetensors", method="HEAD").status != 200
    assert "Bad." in server.file("model.safetensors").error
    server.stop()
    hub.faults.append(lambda *_: Reply(503))
    assert serve().file("model.safetensors").body == body


def test_an_evicted_conversion_is_made_again(hub, serve):
    server = serve("convert = true\n", "--max-cache", "20MB")
    body = server.file("model.safetensors").body
    (blob,) = server.cache.glob("*/.modelvet/converted-1/blobs/*")
    blob.unlink()
    assert server.file("model.safetensors").body == body
