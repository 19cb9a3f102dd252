"""Confirming what was downloaded, and following it as it arrives.

Each test that ends in a refusal sets up a server that only one of the checks can catch.
"""

import hashlib
import time

from modelvet_hub import gate
from modelvet_hub.gate import parts
from modelvet_hub.hub.settings import hub_settings
from modelvet_hub.model.address import Address
from modelvet_hub.model.reports import Outcome
from modelvet_hub.policy.policy import Policy
from modelvet_hub.store.staging import StagedFile
from testkit import faults, models
from testkit.faults import on
from testkit.hub import Blob, Reply

MIB = 1 << 20
WEIGHTS = models.safetensors(13 * MIB)
BAD_HEADER = b"\xff" * 8 + WEIGHTS[8:]
BAD_TAIL = WEIGHTS[:-1] + bytes([WEIGHTS[-1] ^ 1])


class Pull:
    """A pull whose two halves can be run apart, so that the server can change in between."""

    def __init__(self, machine, connections=None, all_sha256=False):
        address = Address("org/m")
        self.context = gate.Context(
            settings=hub_settings(),
            policy=Policy(),
            cache_root=machine.cache,
            max_connections=connections,
        )
        self.store = self.context.store(address)
        origin = self.context.hub(address, self.store)
        self.verdict = gate.vet(self.context, gate.Request(origin, all_sha256=all_sha256))
        assert self.verdict.report.outcome is Outcome.ACCEPTED

    def deliver(self, watcher=None):
        return gate.deliver(self.context, self.verdict, self.store, watcher=watcher).report


class Recorder:
    """A watcher that passes bytes on as a server would."""

    def __init__(self):
        self.passed_on, self.counts, self.withdrawals = b"", [], 0

    def ready(self, path, file, count, sha256):
        with file.open("rb") as staged:
            staged.seek(len(self.passed_on))
            self.passed_on += staged.read(count - len(self.passed_on))
        self.counts.append(count)
        assert len(self.passed_on) == count
        if len(self.counts) % 8 == 1:
            assert hashlib.sha256(self.passed_on).hexdigest() == sha256

    def withdrawn(self, path):
        self.withdrawals += 1
        self.before_withdrawal, self.passed_on = self.passed_on, b""


def refusal(report):
    assert report.outcome is Outcome.REJECTED, report
    (finding,) = {finding for file in report.files for finding in file.findings}
    assert finding.rule == "transfer.digest-mismatch"
    return finding.message


def inspected_as(hub, here, shown, **options):
    """A pull whose checks were shown other bytes than the Hub lists."""
    hub.faults[:] = [on("cdn", faults.serve(shown))]
    pull = Pull(here, **options)
    hub.faults.clear()
    hub.log.clear()
    return pull


def test_a_watcher_gets_the_file_bit_by_bit_and_its_last_byte_last(hub, here):
    hub.add("org/m", {"m.safetensors": WEIGHTS})
    watcher = Recorder()
    assert Pull(here).deliver(watcher).outcome is Outcome.ACCEPTED
    assert watcher.passed_on == WEIGHTS and not watcher.withdrawals
    assert watcher.counts[0] < MIB and watcher.counts[-2:] == [len(WEIGHTS) - 1, len(WEIGHTS)]


def test_a_watcher_hears_of_an_empty_file(hub, here):
    hub.add("org/m", {"empty.txt": b""})
    watcher = Recorder()
    assert Pull(here).deliver(watcher).outcome is Outcome.ACCEPTED and watcher.counts == [0]


def test_a_wrong_digest_is_refused_and_the_last_byte_is_never_announced(hub, here):
    hub.add("org/m", {"m.safetensors": WEIGHTS})
    hub.faults.append(on("cdn", faults.serve(BAD_TAIL)))
    watcher = Recorder()
    assert "the Hub lists" in refusal(Pull(here).deliver(watcher))
    assert max(watcher.counts) == len(WEIGHTS) - 1 and watcher.withdrawals
    assert here.published() == []


def test_a_swapped_header_is_never_announced_and_stops_every_file_at_once(hub, here):
    other = Blob(models.safetensors_header({"other": 64 * MIB}))
    other.size += 64 * MIB
    hub.add("org/m", {"a.safetensors": BAD_HEADER, "b.safetensors": other})
    hub.faults.append(on("cdn", faults.serve(WEIGHTS), when=lambda r: r.path == "a.safetensors"))
    pull, watcher = Pull(here, connections=1), Recorder()
    hub.faults.clear()
    assert "to be inspected" in refusal(pull.deliver(watcher))
    assert watcher.counts == [] and hub.bytes_sent("b.safetensors") < 16 * MIB
    assert here.published() == []


def test_a_span_deep_in_the_file_is_compared_too(hub, here):
    def model(last_token):
        metadata = {"tokenizer.ggml.merges": ["x" * 32] * 150_000 + [last_token]}
        header, _ = models.gguf_header(metadata, {"weight": (8 * MIB,)})
        return header + bytes(32 * MIB)

    hub.add("org/m", {"m.gguf": model("listed")})
    pull, watcher = inspected_as(hub, here, model("posing"), connections=1), Recorder()
    at = model("listed").index(b"listed")
    (span,) = [s for s in pull.verdict.deliverable()[0].spans if s.start <= at < s.end]
    assert "to be inspected" in refusal(pull.deliver(watcher))
    assert len(watcher.before_withdrawal) == span.start


def test_a_refusal_is_not_lost_among_the_errors_of_other_parts(hub, here, monkeypatch):
    """Were the staged file removed while parts are under way, those would fail first."""
    hub.add("org/m", {"m.safetensors": BAD_HEADER})
    pull, discard = inspected_as(hub, here, WEIGHTS), StagedFile.discard
    hub.rate = 10e6
    monkeypatch.setattr(StagedFile, "discard", lambda self: discard(self) or time.sleep(0.6))
    monkeypatch.setattr(parts, "SMALLEST_PART_BYTES", MIB)
    assert "to be inspected" in refusal(pull.deliver())


def test_the_spans_of_every_name_of_a_blob_are_compared(hub, here):
    hub.add("org/m", {"a.dat": Blob(BAD_HEADER, lfs=True), "b.safetensors": BAD_HEADER})
    hub.faults.append(on("cdn", faults.serve(WEIGHTS), when=lambda r: r.path == "b.safetensors"))
    pull = Pull(here)
    hub.faults.clear()
    assert "to be inspected" in refusal(pull.deliver())


def test_a_file_must_have_the_sha256_that_it_was_judged_by(hub, here, monkeypatch):
    """Git names a file by SHA-1, which two files can share. A lock file holds the sha256."""

    class Colliding:
        def __init__(self, *_, **__): ...
        def update(self, data): ...
        def hexdigest(self):
            return "c" * 40

    vouched, other = b"\0" * 400_000 + b"vouched", b"\0" * 400_000 + b"swapped"
    hub.add("org/m", {"data.dat": Blob(vouched, digest="c" * 40)})
    monkeypatch.setattr(hashlib, "sha1", Colliding)
    pull = Pull(here, all_sha256=True)
    hub.faults.append(on("file", faults.serve(other)))
    assert "to be inspected" in refusal(pull.deliver())
    assert here.published() == []


def test_a_copy_that_another_run_delivered_meanwhile_must_be_the_inspected_one(hub, here):
    hub.add("org/m", {"m.safetensors": BAD_HEADER})
    pull = inspected_as(hub, here, WEIGHTS)
    blob = here.cache / "models--org--m/blobs" / hashlib.sha256(BAD_HEADER).hexdigest()
    blob.parent.mkdir(parents=True)
    blob.write_bytes(BAD_HEADER)
    assert "to be inspected" in refusal(pull.deliver())
    assert not list(here.cache.glob("*/snapshots/*/*"))


def interrupted(hub, here, served):
    """Leave the first parts of `served` in staging, as a run that lost its connection does."""
    pull = inspected_as(hub, here, served, connections=1)
    hub.faults[:] = [on("cdn", faults.serve(served)), on("cdn", faults.status(500), after=2)]
    assert pull.deliver().outcome is Outcome.ERROR
    hub.faults.clear()


def test_a_damaged_resume_is_withdrawn_and_fetched_again(hub, here):
    hub.add("org/m", {"m.safetensors": WEIGHTS})
    interrupted(hub, here, WEIGHTS[:MIB] + b"damage" + WEIGHTS[MIB + 6 :])
    watcher = Recorder()
    assert Pull(here).deliver(watcher).outcome is Outcome.ACCEPTED
    assert watcher.withdrawals == 1 and len(watcher.before_withdrawal) < len(WEIGHTS)
    assert watcher.passed_on == WEIGHTS


def test_a_resumed_file_is_compared_with_this_runs_inspection(hub, here):
    renamed = WEIGHTS.replace(b"weight", b"posing", 1)
    hub.add("org/m", {"m.safetensors": WEIGHTS})
    interrupted(hub, here, WEIGHTS)
    assert "to be inspected" in refusal(inspected_as(hub, here, renamed).deliver())
    assert here.published() == []


def test_parts_past_a_gap_are_not_trusted_once_the_server_stops_serving_ranges(hub, here):
    """The whole file then overwrites them, so a digest of the old parts would prove nothing."""
    hub.add("org/m", {"m.safetensors": WEIGHTS})
    pull, evil = Pull(here), WEIGHTS[:-9] + b"evil" + WEIGHTS[-5:]

    def ignore_the_second_part(request, reply):
        if request.range[0] != 4 * MIB:
            return None
        time.sleep(0.2)  # until the later parts are under way
        return Reply(200, {}, evil)

    hub.faults.append(on("cdn", ignore_the_second_part))
    assert "the Hub lists" in refusal(pull.deliver(Recorder()))  # a watcher has it hash early
