"""A revision that changes only a header is built from the tensor data that is on disk."""

import random
from pathlib import Path

import pytest

from modelvet_hub.gate import reuse
from testkit import faults, models
from testkit.machine import words
from testkit.serving import MIB, flipped

DATA = random.Random(0).randbytes(6 * MIB)
OTHER_DATA = DATA[::-1]
HEADER_READ = 256 << 10
UNSAMPLED = len(DATA) - 10_000
PLACES = pytest.mark.parametrize("place", [(), ("--local-dir", "out")], ids=["cache", "folder"])


def gguf(note, data=DATA):
    return models.gguf_header({"general.description": note}, {"w": (len(data) // 4,)})[0] + data


def safetensors(note, data=DATA):
    table = f'"w":{{"dtype":"U8","shape":[{len(data)}],"data_offsets":[0,{len(data)}]}}'
    header = f'{{"__metadata__":{{"note":"{note}"}},{table}}}'.encode()
    return len(header).to_bytes(8, "little") + header + data


def pull(machine, hub, files, *arguments):
    """Push a revision and pull it. It must arrive as it is, and without a finding."""
    hub.add("org/m", files)
    hub.log.clear()
    code, report = machine.report("pull", "org/m", *arguments)
    (repo,) = report["repos"]
    assert code == 0 and not any(each["findings"] for each in (repo, *repo["files"]))
    assert all(Path(repo["path"], name).read_bytes() == files[name] for name in files)
    return hub.bytes_sent()


@PLACES
@pytest.mark.parametrize(("name", "make"), [("m.gguf", gguf), ("a/m.safetensors", safetensors)])
def test_only_the_header_is_fetched_whether_it_grows_or_shrinks(hub, here, place, name, make):
    pull(here, hub, {name: make("first")}, *place)
    for note in ("longer " * 1000, ""):
        assert pull(here, hub, {name: make(note)}, *place) < HEADER_READ + 40_000


def test_the_summary_says_how_much_was_reused(hub, here):
    pull(here, hub, {"m.gguf": gguf("first")})
    hub.add("org/m", {"m.gguf": gguf("second")})
    said = words(here.cli("pull", "org/m").stderr)
    assert "Downloaded 1 file, 262" in said and "Reused 6.0 MB" in said


@pytest.mark.parametrize(("room", "times"), [(8 * MIB, 1), (0, 2)])
def test_a_long_header_is_fetched_once_if_there_is_room(hub, here, monkeypatch, room, times):
    monkeypatch.setattr(reuse, "_KEPT_HEADER_BYTES", room)
    pull(here, hub, {"m.safetensors": safetensors("first")})
    sent = pull(here, hub, {"m.safetensors": safetensors("x" * MIB)})
    assert times * MIB < sent < times * MIB + 40_000


@PLACES
def test_a_renamed_file_is_found(hub, here, place):
    pull(here, hub, {"old.gguf": gguf("first")}, *place)
    assert pull(here, hub, {"new.gguf": gguf("second")}, *place) < MIB


def test_a_local_folder_draws_on_the_cache(hub, here):
    pull(here, hub, {"m.gguf": gguf("first")})
    assert pull(here, hub, {"m.gguf": gguf("second")}, "--local-dir", "out") < MIB


def test_other_weights_cost_one_small_request_and_no_copy(hub, here, monkeypatch):
    first = pull(here, hub, {"m.gguf": gguf("first")})
    monkeypatch.delattr(reuse, "_build")
    assert pull(here, hub, {"m.gguf": gguf("first", OTHER_DATA)}) == first + 2048


def test_a_changed_last_tensor_is_seen_by_the_samples(hub, here, monkeypatch):
    pull(here, hub, {"m.gguf": gguf("first")})
    monkeypatch.delattr(reuse, "_build")
    pull(here, hub, {"m.gguf": gguf("first", flipped(DATA, len(DATA) - 5))})


@PLACES
def test_a_wrong_guess_is_downloaded_over(hub, here, place):
    pull(here, hub, {"m.gguf": gguf("first")}, *place)
    sent = pull(here, hub, {"m.gguf": gguf("second", flipped(DATA, UNSAMPLED))}, *place)
    assert len(DATA) < sent < len(DATA) + HEADER_READ


def test_wrong_bytes_are_still_refused_after_a_wrong_guess(hub, here):
    pull(here, hub, {"m.gguf": gguf("first")})
    hub.add("org/m", {"m.gguf": gguf("second", flipped(DATA, UNSAMPLED))})
    hub.faults.append(faults.on("cdn", faults.serve(gguf("second"))))
    done = here.cli("pull", "org/m")
    assert done.returncode == 1 and "transfer.digest-mismatch" in done.stderr


def test_a_header_other_than_the_inspected_one_is_refused(hub, here, monkeypatch):
    monkeypatch.setattr(reuse, "_KEPT_HEADER_BYTES", 0)
    pull(here, hub, {"m.gguf": gguf("first")})
    hub.add("org/m", {"m.gguf": b"XXXX" + gguf("second")[4:]})
    is_get = lambda request: request.method == "GET"  # noqa: E731
    hub.faults.append(faults.on("cdn", faults.serve(gguf("second")), times=1, when=is_get))
    before = here.published()
    assert here.cli("pull", "org/m").returncode == 1 and here.published() == before


def test_an_old_file_that_goes_midway_costs_only_the_download(hub, here, monkeypatch):
    pull(here, hub, {"m.gguf": gguf("first")})
    build = reuse._build
    monkeypatch.setattr(reuse, "_build", lambda *given: (given[2].unlink(), build(*given)))
    assert pull(here, hub, {"m.gguf": gguf("second")}) > len(DATA)


def test_a_forced_download_reuses_nothing(hub, here):
    pull(here, hub, {"m.gguf": gguf("first")})
    assert pull(here, hub, {"m.gguf": gguf("second")}, "--force-download") > len(DATA)


def test_an_interrupted_guess_is_not_left_to_be_resumed(hub, here, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    pull(here, hub, {"m.gguf": gguf("first")})
    hub.add("org/m", {"m.gguf": gguf("second")})
    with monkeypatch.context() as patch:
        patch.setattr(reuse.Download, "confirm_reused", interrupt)
        assert here.cli("pull", "org/m").returncode == 130
    (journal,) = here.cache.glob("*/.modelvet/staging-1/*/written")
    assert max(map(int, journal.read_text().split())) == HEADER_READ
    assert pull(here, hub, {"m.gguf": gguf("second")}) < MIB
