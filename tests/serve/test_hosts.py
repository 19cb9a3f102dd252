"""Who can reach the server: host names, web pages, TLS and the cache folder's mode."""

import socket
import ssl
import stat

import pytest
import trustme

from testkit import models
from testkit.hub import Hub
from testkit.serving import MIB, NotStarted, Served, Valve, eventually

TOKEN = "hf_lent"
PAGE = "https://app.example"
WEIGHTS = models.safetensors(5 * MIB)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--lend-token", "--allow-host", "https://Models.example:8443/")
    flags += ("--cors-origin", "https://App.example:443/")
    with Hub() as hub:
        hub.add("org/m", {"a.txt": "private", "bad.pkl": models.CODE_PICKLE}, token=TOKEN)
        root = tmp_path_factory.mktemp("server")
        with Served(root, hub.endpoint, *flags, env={"HF_TOKEN": TOKEN}) as running:
            yield running


@pytest.mark.parametrize(
    "host",
    [
        "localhost:1",
        "LOCALHOST.",
        "a.localhost",
        "127.0.0.1",
        "[::1]:1",
        "models.example",
        "modelvet",
    ],
)
def test_its_own_names_are_answered(server, host):
    assert server.file("a.txt", headers={"Host": host}).body == b"private"


@pytest.mark.parametrize(
    "host",
    [
        *("pages.example", "pages.example:8765", "localhost.pages.example", "notlocalhost"),
        *("127.0.0.1.pages.example", "localhost@pages.example", "modelvet:8765", "0.0.0.0", ""),
    ],
)
def test_another_name_gets_nothing(server, host):
    for path in ("/org/m/resolve/main/a.txt", "/api/models/org/m", "/api/models", "/metrics"):
        answer = server.ask(path, headers={"Host": host, "X-Forwarded-Host": "localhost"})
        assert answer.status == 403
        assert "--allow-host" in answer.error


def test_on_every_address_names_are_checked_only_if_some_are_given():
    from aiohttp.test_utils import make_mocked_request

    from modelvet_hub.serve.hosts import Hosts
    from modelvet_hub.serve.refusals import BadRequest

    def to(host):
        return make_mocked_request("GET", "/", {"Host": host})

    Hosts("0.0.0.0").check(to("pages.example"))
    told = Hosts("0.0.0.0", ["models.example"])
    told.check(to("192.0.2.1:8765"))
    with pytest.raises(BadRequest):
        told.check(to("pages.example"))


def test_the_cache_folder_is_its_owners_alone(server):
    assert stat.S_IMODE(server.cache.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/org/m/resolve/main/a.txt", 200),
        ("HEAD", "/org/m/resolve/main/a.txt", 200),
        ("GET", "/org/m/resolve/main/absent", 404),
        ("GET", "/org/m/resolve/main/bad.pkl", 403),
        ("GET", "/api/models/org/m/tree/main", 200),
        ("OPTIONS", "/org/m/resolve/main/a.txt", 204),
    ],
)
def test_only_the_named_origin_may_read_a_reply(server, method, path, status):
    answer = server.ask(path, method, headers={"Origin": PAGE})
    assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (status, PAGE)
    assert "Content-Range" in answer.headers["Access-Control-Expose-Headers"]
    for origin in (f"{PAGE}.other.example", "http://app.example", "null"):
        answer = server.ask(path, method, headers={"Origin": origin})
        assert "Access-Control-Allow-Origin" not in answer.headers
        assert answer.headers["Vary"] == "Origin"


def test_no_origin_by_default_and_every_origin_only_with_no_lent_token(serve):
    def allowed(server):
        return server.ask("/healthz", headers={"Origin": PAGE}).headers[
            "Access-Control-Allow-Origin"
        ]

    assert allowed(serve()) is None
    assert allowed(serve("--cors-origin", "*")) == "*"
    with pytest.raises(NotStarted, match="any web page"):
        serve("--cors-origin", "*", "--lend-token", env={"HF_TOKEN": TOKEN})


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    for name in ("own", "other"):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    return authority


def test_files_are_sent_over_tls_as_they_arrive(hub, serve, authority, tmp_path):
    hub.add("org/m", {"m.safetensors": WEIGHTS})
    flags = ("--tls-cert", tmp_path / "own.pem", "--tls-key", tmp_path / "own.key")
    valve, server = Valve(hub, 3 * MIB), serve(*flags)
    assert server.endpoint.startswith("https://")
    server.tls = ssl.create_default_context()
    authority.configure_trust(server.tls)
    replies = [server.open("/org/m/resolve/main/m.safetensors") for _ in range(2)]
    heads = [reply.read(MIB) for reply in replies]
    valve.opened.set()
    assert [head + reply.read() for head, reply in zip(heads, replies, strict=True)] == [
        WEIGHTS
    ] * 2
    assert server.file("m.safetensors", part="7-99").body == WEIGHTS[7:100]

    for _ in range(3):  # a failed handshake must not use up a connection for good
        with socket.create_connection(("127.0.0.1", server.port)) as plain:
            plain.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
            assert b"HTTP" not in plain.recv(100)
    eventually(lambda: server.metric("modelvet_connections") == 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tls-key own.key", "needs --tls-cert"),
        ("--tls-cert own.pem", "a certificate and a key"),
        ("--tls-cert own.pem --tls-key other.key", "belongs to another certificate"),
        ("--tls-cert absent.pem --tls-key own.key", "Cannot read the certificate"),
    ],
)
def test_a_certificate_that_cannot_be_used_is_named(serve, authority, tmp_path, flags, cause):
    with pytest.raises(NotStarted, match=f"^Exit code 2: .*{cause}"):
        serve(*(word if word[0] == "-" else tmp_path / word for word in flags.split()))
