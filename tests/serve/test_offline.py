"""`serve --offline` serves a cache through the gate, and asks nobody."""

from pathlib import Path

import huggingface_hub as hf
import pytest

from testkit import models
from testkit.serving import Served, free_port

NAME, PICKLE, TOKEN = "model.safetensors", "pytorch_model.bin", "hf_TheOwnersToken"
FILES = {NAME: models.safetensors(2000), "config.json": b"{}", "docs/a.txt": b"a"}


@pytest.fixture
def offline(tmp_path):
    """The upstream is another endpoint than the one that filled the cache."""

    def start(cache, *options):
        upstream = f"http://127.0.0.1:{free_port()}"
        return Served(tmp_path / "offline", upstream, "--offline", "--cache-dir", cache, *options)

    return start


def downloaded(server, tmp_path, **options):
    cache = tmp_path / "client"
    folder = Path(
        hf.snapshot_download("org/m", endpoint=server.endpoint, cache_dir=cache, **options)
    )
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("filled_by", ["pull", "import", "huggingface_hub"])
def test_a_cache_is_served_whoever_filled_it(hub, here, offline, tmp_path, filled_by):
    commit = hub.add("org/m", FILES, token=TOKEN, gated=True)
    env = {"HF_TOKEN": TOKEN}
    if filled_by == "pull":
        assert here.cli("pull", "org/m", env=env).returncode == 0
    elif filled_by == "import":
        elsewhere = env | {"HF_HUB_CACHE": str(tmp_path / "elsewhere")}
        assert here.cli("export", "org/m", "-o", "set.tar", env=elsewhere).returncode == 0
        assert here.cli("import", "set.tar").returncode == 0
    else:
        hf.snapshot_download("org/m", token=TOKEN)
    hub.log.clear()
    with offline(here.cache) as server:
        assert downloaded(server, tmp_path) == FILES
        assert server.ask(f"/org/m/resolve/{commit}/{NAME}", token="hf_any").body == FILES[NAME]
        assert server.file("absent.txt").headers["X-Error-Code"] == "EntryNotFound"
        assert "offline" in server.file(NAME, "org/other").error
    assert not hub.log


def test_a_file_that_was_not_pulled_is_neither_listed_nor_called_absent(hub, here, offline):
    hub.add("org/m", FILES)
    assert here.cli("pull", "org/m", "--exclude", "docs/*").returncode == 0
    with offline(here.cache) as server:
        assert server.listed() == {NAME, "config.json"}
        assert "docs/a.txt" in server.ask("/api/models/org/m").headers["X-HF-Warning"]
        answer = server.file("docs/a.txt")
        assert answer.status == 502 and "offline" in answer.error


def test_the_servers_own_policy_and_the_digests_hold(hub, here, offline, tmp_path):
    hub.add("org/m", FILES | {PICKLE: models.CODE_PICKLE})
    assert here.cli("pull", "org/m", "--allow", "pickle.code").returncode == 0
    next(here.cache.glob("*/snapshots/*/docs/a.txt")).write_bytes(b"b")
    with offline(here.cache) as server:
        assert PICKLE not in server.listed()
        assert "[pickle.code]" in server.file(PICKLE).error
        assert "[transfer.digest-mismatch]" in server.file("docs/a.txt").error
    (policy := tmp_path / "p.toml").write_text('[[denials]]\nrepo = "org/m"\nreason = "x"')
    with offline(here.cache, "--policy", policy) as server:
        assert "[policy.denied]" in server.file(NAME).error


def test_serving_a_waived_file_hides_no_other_repo(hub, here, offline):
    hub.add("org/m", FILES)
    hub.add("org/old", {PICKLE: models.CODE_PICKLE})
    assert here.cli("pull", "org/m", NAME).returncode == 0
    assert here.cli("pull", "org/old", "--allow", "pickle.code").returncode == 0
    with offline(here.cache, "--allow", "pickle.code") as server:
        assert server.file(PICKLE, "org/old").status == 200
    with offline(here.cache) as server:
        assert server.file(NAME).body == FILES[NAME]
        assert server.file(PICKLE, "org/old", method="HEAD").status == 404  # it is recalled


def test_what_a_clients_token_fetched_stays_private(hub, here, serve, offline, tmp_path):
    hub.add("org/m", FILES)
    hub.add("org/private", FILES, token=TOKEN)
    hub.add("org/gated", FILES, token=TOKEN, gated=True)
    online = serve()
    assert downloaded(online, tmp_path / "first", token=TOKEN) == FILES
    for repo in ("org/private", "org/gated"):
        assert online.file(NAME, repo, token=TOKEN).status == 200
    with offline(online.cache) as server:
        assert downloaded(server, tmp_path) == FILES
        for repo in ("org/private", "org/gated"):
            assert server.file(NAME, repo, token=TOKEN).status == 404
            assert server.ask(f"/api/models/{repo}").status == 404
    pull = ("pull", "org/gated", "--cache-dir", online.cache)
    assert here.cli(*pull, env={"HF_TOKEN": TOKEN}).returncode == 0
    with offline(online.cache) as server:
        assert server.file(NAME, "org/gated").body == FILES[NAME]
