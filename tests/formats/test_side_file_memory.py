"""Large side files that are inspected at the same time."""

import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from modelvet_hub.formats import side_files
from modelvet_hub.formats.configs import check as configs
from modelvet_hub.model.errors import CouldNotCheck
from testkit.inspecting import inspect_source
from testkit.memory import MemorySource

# One wide character makes Python spend four bytes on each of the others.
LARGE = ('{"a": "' + "x" * (2 << 20) + '\N{GRINNING FACE}"}').encode()
PATIENCE = 60  # seconds; reached only if the test fails


def findings(source):
    return inspect_source("config.json", source).findings


def peak(threads):
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(threads) as pool:
            assert not any(pool.map(findings, [MemorySource(LARGE) for _ in range(threads)]))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_take_little_more_memory_than_one(monkeypatch):
    monkeypatch.setattr(side_files, "MAX_WAITING_BYTES", 2 * len(LARGE))
    assert peak(16) < peak(1) + 3 * len(LARGE)


def test_a_large_file_is_judged_in_its_turn_and_a_small_one_at_once(monkeypatch):
    judge, locked = configs._judge, []

    def watched(name, document):
        locked.append(side_files._turns.parsing.locked())
        return judge(name, document)

    monkeypatch.setattr(configs, "_judge", watched)
    assert findings(MemorySource(LARGE)) == findings(MemorySource(b"{}")) == ()
    assert locked == [True, False]


def test_a_stalled_server_holds_up_no_other_file():
    asked, answer = threading.Event(), threading.Event()

    class Stalled(MemorySource):
        def chunks(self, start, end):
            asked.set()
            answer.wait()
            yield from super().chunks(start, end)

    with ThreadPoolExecutor(2) as pool:
        stalled = pool.submit(findings, Stalled(LARGE))
        try:
            assert asked.wait(PATIENCE)
            assert pool.submit(findings, MemorySource(LARGE)).result(PATIENCE) == ()
        finally:
            answer.set()
        assert stalled.result() == ()


def test_a_failed_read_gives_its_room_back():
    class Broken(MemorySource):
        def chunks(self, start, end):
            raise CouldNotCheck("The connection was lost.")

    with pytest.raises(CouldNotCheck):
        findings(Broken(LARGE))
    assert side_files._turns.taken == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_another_files_turn_is_not_held_up():
    everything = side_files.MAX_WAITING_BYTES
    with side_files.room_for(everything), side_files.turn_to_parse(everything):
        child = os.fork()
        if not child:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(PATIENCE)
                os._exit(len(findings(MemorySource(LARGE))))
            finally:
                os._exit(99)
    assert os.waitpid(child, 0)[1] == 0
