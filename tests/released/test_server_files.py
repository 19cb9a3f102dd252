"""The cache and the log that the server of release 6d54b69 wrote."""

import json
import tarfile
from pathlib import Path

import pytest

from testkit import release_server as release
from testkit.hub import Reply
from testkit.release_server import NAME, TOKEN, WEIGHTS
from testkit.serving import MIB, Served

FIXTURES = Path(__file__).parent / "6d54b69"


@pytest.fixture
def serve(hub, tmp_path):
    release.add_repos(hub)
    with tarfile.open(FIXTURES / "server-cache.tar.xz") as archive:
        archive.extractall(cache := tmp_path / "cache", filter="data")
    release.move_upstream(cache, release.ENDPOINT, hub.endpoint)
    return lambda *options: Served(tmp_path, hub.endpoint, "--cache-dir", cache, *options)


def test_its_files_are_not_fetched_again(hub, serve):
    with serve() as server:
        assert server.file(NAME, "org/public").body == WEIGHTS
        assert server.file(NAME, "org/private", token=TOKEN).body == WEIGHTS
    assert hub.bytes_sent(NAME) == 0


@pytest.mark.parametrize("options", [(), ("--offline",)])
def test_with_no_hub_only_its_public_repo_is_served(hub, serve, options):
    hub.faults.append(lambda request, reply: Reply(503))
    with serve(*options) as server:
        assert server.file(NAME, "org/public").body == WEIGHTS
        assert server.file(NAME, "org/private", token=TOKEN).status in (404, 503)


def test_the_wrong_bytes_that_it_sent_still_forbid_a_resume(serve):
    with serve() as server:
        assert server.file(NAME, "org/wrong").body == WEIGHTS
        assert "cannot be resumed" in server.file(NAME, "org/wrong", part=f"{2 * MIB}-").error


def test_todays_log_has_every_field_with_its_meaning(hub, tmp_path):
    def order(line):
        return [str(line.get(key)) for key in ("repo", "path", "status", "cache")]

    release.add_repos(hub)
    with Served(tmp_path, hub.endpoint) as server:
        today = sorted(release.logged_requests(server), key=order)
    released = map(json.loads, (FIXTURES / "server.log").read_text().splitlines())
    for then, now in zip(sorted(released, key=order), today, strict=True):
        assert then.keys() <= now.keys()
        same = then.keys() - {"time", "reason"}
        assert {key: now[key] for key in same} == {key: then[key] for key in same}
