"""Two replicas behind real nginx, with the config that the examples ship."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from testkit import models
from testkit.full_hub import TOKEN, FullHub
from testkit.machine import Machine
from testkit.serving import MIB, Endpoint, Valve, eventually, free_port, listens, read_rest

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
CONFIG = Path(__file__).parents[2] / "examples" / "server" / "nginx.conf"
NAME = "model.safetensors"
LARGE = models.safetensors(24 * MIB)

pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx")


@pytest.fixture
def hub():
    with FullHub() as running:
        yield running


@pytest.fixture
def replicas(serve, request):
    child = getattr(request, "param", False)
    return tuple(serve("--allow-uploads", child=child) for _ in range(2))


@pytest.fixture
def front(replicas, tmp_path):
    port, site = free_port(), CONFIG.read_text()
    for example, real in ((8765, replicas[0].port), (8766, replicas[1].port), (8080, port)):
        site = site.replace(f"127.0.0.1:{example}", f"127.0.0.1:{real}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; error_log stderr; events {{}}\n"
        f"http {{ access_log off; {temporary}\n{site} }}"
    )

    with subprocess.Popen([NGINX, "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
        try:
            eventually(lambda: listens(port))
            yield Endpoint(f"http://127.0.0.1:{port}")
        finally:
            nginx.kill()


@pytest.mark.parametrize("replicas", [True], ids=["children"], indirect=True)
def test_one_replica_is_killed_in_mid_download(hub, replicas, front, tmp_path):
    hub.add("org/m", {NAME: LARGE, "bad.pkl": models.CODE_PICKLE}, revision="refs/pr/1")
    path = f"/org/m/resolve/refs%2Fpr%2F1/{NAME}"
    valve = Valve(hub, 20 * MIB)
    reply = front.open(path)
    head = reply.read(19 * MIB)
    user = Machine(tmp_path / "user", front.endpoint)
    download = f"""
from huggingface_hub import hf_hub_download
print(hf_hub_download("org/m", "{NAME}", revision="refs/pr/1"))
"""
    client = subprocess.Popen(
        [sys.executable, "-c", download], env=user.env, stdout=subprocess.PIPE, text=True
    )
    eventually(lambda: any(p.stat().st_size for p in user.cache.glob("*/blobs/*.incomplete")))

    (busy,) = (replica for replica in replicas if replica.metric("modelvet_deliveries"))
    busy.process.kill()
    busy.process.wait()
    assert not read_rest(reply).complete
    assert busy.blobs() == []
    hub.faults.clear()
    hub.log.clear()
    valve.opened.set()

    assert head + front.ask(path, headers={"Range": f"bytes={len(head)}-"}).body == LARGE
    assert Path(client.communicate()[0].strip()).read_bytes() == LARGE
    assert hub.bytes_sent(NAME) < len(LARGE) / 2  # the other replica took over the staged bytes
    assert "[pickle.code]" in front.ask(path.replace(NAME, "bad.pkl")).error
    assert front.ask("/metrics").status == 404


def test_links_host_names_and_large_uploads_pass_through(hub, front):
    for name in ("tester/a", "tester/b", "tester/c"):
        hub.add(name, {"a.txt": "a"})
    assert front.ask("/api/models").headers["Link"].startswith(f"<{front.endpoint}/api/models?")
    assert front.file("a.txt", "tester/a", headers={"Host": "pages.example"}).status == 403
    body = json.dumps({"key": "file", "value": {"path": "b.txt", "content": "YWJj" * MIB}})
    path = "/api/models/tester/a/commit/main"
    assert front.ask(path, "POST", body=body, token=TOKEN).status == 200
    assert front.file("b.txt", "tester/a").body == b"abc" * MIB


def test_replicas_download_a_file_once_between_them(hub, replicas):
    hub.add("org/m", {NAME: LARGE})
    valve = Valve(hub, 8 * MIB)
    first = replicas[0].open(f"/org/m/resolve/main/{NAME}")
    with socket.create_connection(("127.0.0.1", replicas[1].port)) as early:
        early.sendall(f"GET /org/m/resolve/main/{NAME} HTTP/1.0\r\n\r\n".encode())
        eventually(lambda: replicas[1].log(event="notice"))
        valve.opened.set()
        assert early.makefile("rb").read().endswith(LARGE)
    assert first.read() == LARGE
    assert hub.bytes_sent(NAME) < 1.05 * len(LARGE)
