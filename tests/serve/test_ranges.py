"""A range of a header or of a data file costs about that range. Other ranges wait for the file."""

import hashlib
import io
import random
import tarfile

import huggingface_hub as hf
import pytest

from testkit import faults, models
from testkit.serving import MIB, Valve, eventually, flipped

NAME, DATA, REPO = "model.safetensors", "train.parquet", "datasets/org/rows"
WEIGHTS = models.safetensors(3 * MIB)
TABLE = b"PAR1" + random.Random(0).randbytes(3 * MIB) + b"PAR1"
MIDDLE = f"{MIB}-{MIB + 99}"


def test_a_probe_and_a_header_start_no_download(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS})
    server = serve()
    for start, end in ((0, 1), (0, 100_001), (8, 200_000)):
        answer = server.file(NAME, part=f"{start}-{end - 1}")
        assert (answer.status, answer.body) == (206, WEIGHTS[start:end])
    assert hub.bytes_sent() < MIB and not server.blobs()
    assert eventually(lambda: len(server.log(cache="unconfirmed")) == 3)
    assert server.file(NAME, part="100-").body == WEIGHTS[100:]
    assert server.file(NAME, part="0-0").body == WEIGHTS[:1]
    assert eventually(lambda: server.log(cache="hit", sent=1))


def test_any_part_of_a_data_file_costs_about_that_part(hub, serve, here):
    hub.add(REPO, {DATA: TABLE})
    server = serve()
    assert server.file(DATA, REPO, part="-8").body == TABLE[-8:]
    assert server.file(DATA, REPO, part="4000-19999").body == TABLE[4000:20_000]
    files = hf.HfFileSystem(endpoint=server.endpoint, skip_instance_cache=True)
    with files.open(f"{REPO}/{DATA}", block_size=1000) as file:
        file.seek(-100, io.SEEK_END)
        assert file.read() == TABLE[-100:]
    assert hub.bytes_sent() < 100_000 and not server.blobs()


@pytest.mark.parametrize(
    ("repo", "name", "content", "part"),
    [
        ("org/m", NAME, WEIGHTS, MIDDLE),
        ("org/m", DATA, TABLE, MIDDLE),
        (REPO, NAME, WEIGHTS, MIDDLE),
        (REPO, DATA, WEIGHTS, MIDDLE),
        (REPO, "weights.onnx_data", TABLE, MIDDLE),
        (REPO, DATA, TABLE, f"{MIB}-"),
        (REPO, DATA, TABLE, f"0-{len(TABLE) - 1}"),
    ],
    ids=["weights", "no dataset", "in a dataset", "renamed", "other name", "resume", "all of it"],
)
def test_other_ranges_are_confirmed(hub, serve, repo, name, content, part):
    hub.add(repo, {name: content})
    for kind in ("cdn", "file"):
        wrong = faults.serve(flipped(content, 2 * MIB))
        hub.faults.append(faults.on(kind, wrong, when=lambda request: request.method == "GET"))
    assert "[transfer.digest-mismatch]" in serve().file(name, repo, part=part).error


@pytest.mark.parametrize("promise", ["lock", "ban"])
def test_where_a_digest_matters_every_range_is_confirmed(hub, serve, here, tmp_path, promise):
    hub.add(REPO, {DATA: TABLE})
    if promise == "lock":
        assert here.cli("lock", REPO).returncode == 0
        server = serve("--lockfile", here.cwd / "modelvet.lock")
    else:
        (policy := tmp_path / "p.toml").write_text(f'[[denials]]\nsha256="{"a" * 64}"\nreason="x"')
        server = serve("--policy", policy)
    assert server.file(DATA, REPO, part=MIDDLE).body == TABLE[MIB : MIB + 100]
    assert server.blobs()


def test_a_waived_file_and_an_archive_that_is_read_whole_are_confirmed(hub, serve):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for number in range(60):
            (member := tarfile.TarInfo(f"{number}.txt")).size = 300_000
            tar.addfile(member, io.BytesIO(b"a" * member.size))
    files = {"shard.tar": archive.getvalue(), "waived.pkl": models.CODE_PICKLE + TABLE}
    hub.add(REPO, files)
    server = serve("--allow", "pickle.code")
    for name, part in (("shard.tar", MIDDLE), ("waived.pkl", "0-9")):
        answer = server.file(name, REPO, part=part)
        assert answer.status == 206 and "partly-read" not in answer.headers.get("X-HF-Warning", "")
        assert eventually(lambda name=name: server.log(path=name))[0]["cache"] == "miss"


def test_no_range_of_a_banned_or_refused_data_file_is_sent(hub, serve, tmp_path):
    hub.add(REPO, {DATA: TABLE, "x.parquet": models.CODE_PICKLE + TABLE})
    digest = hashlib.sha256(TABLE).hexdigest()
    (policy := tmp_path / "p.toml").write_text(f'[[denials]]\nsha256 = "{digest}"\nreason = "x"')
    server = serve("--policy", policy)
    assert "[policy.denied]" in server.file(DATA, REPO, part=MIDDLE).error
    assert "[pickle.code]" in serve().file("x.parquet", REPO, part=MIDDLE).error


def test_a_header_is_sent_only_as_it_was_inspected(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS})
    hub.faults.append(faults.on("cdn", faults.serve(flipped(WEIGHTS, 20)), after=1))
    assert "[transfer.digest-mismatch]" in serve().file(NAME, part="0-99").error


def test_a_wrong_header_cannot_be_completed_by_a_resume(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS})
    hub.faults.append(faults.on("cdn", faults.serve(flipped(WEIGHTS, 5000))))
    server = serve()
    assert server.file(NAME, part="0-9999").status == 206
    hub.faults.clear()
    assert "cannot be resumed" in server.file(NAME, part="10000-").error


def test_a_client_reads_along_with_a_download_for_another_commit(hub, serve):
    large = models.safetensors(6 * MIB)
    commits = [hub.add("org/m", {NAME: large, "README.md": text}) for text in "ab"]
    valve, server = Valve(hub, 2 * MIB), serve()
    replies = []
    for commit in commits:
        replies.append(server.open(f"/org/m/resolve/{commit}/{NAME}", timeout=10))
        assert replies[-1].read(MIB) == large[:MIB]
    valve.opened.set()
    assert [reply.read() == large[MIB:] for reply in replies] == [True, True]
    assert hub.bytes_sent(NAME) < 1.2 * len(large)


def test_streaming_a_dataset_starts_no_download(hub, serve, machine):
    pytest.importorskip("datasets")
    import pyarrow as pa
    import pyarrow.parquet as pq

    noise = random.Random(0)
    rows = {"n": range(640), "noise": [noise.randbytes(4 << 10) for _ in range(640)]}
    pq.write_table(pa.table(rows), file := io.BytesIO(), row_group_size=16)
    hub.add(REPO, {f"data/{DATA}": file.getvalue(), "README.md": "Rows."})
    server = serve()
    code = (
        "import datasets, os; rows = datasets.load_dataset('org/rows', streaming=True)['train']; "
        "print(next(iter(rows))['n'], flush=True); os._exit(0)"
    )
    done = machine.python("-c", code, env={"HF_ENDPOINT": server.endpoint})
    assert done.stdout.strip() == "0", done.stderr
    reads = server.log(path=f"data/{DATA}", method="GET")
    assert {line.get("cache") for line in reads if line.get("sent")} == {"unconfirmed"}
