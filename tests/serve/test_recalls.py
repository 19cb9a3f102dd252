"""A ban, or the end of an approval, stops a client that has the model cached."""

import hashlib
import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from huggingface_hub import errors, hf_hub_download, snapshot_download

from testkit import archives, models
from testkit.serving import MIB, eventually
from testkit.tensors import saved, weights

NAME, PICKLE = "model.safetensors", "pytorch_model.bin"
WEIGHTS, CODE = models.safetensors(2000), b"print('hello')\n"
FILES = {NAME: WEIGHTS, "config.json": "{}", "notes.txt": CODE}
WAIVER = '[[waivers]]\nrule = "pickle.code"\nrepo = "org/m"\nreason = "Reviewed."\n'


@pytest.fixture
def under(serve, tmp_path):
    """Start a server with a policy. They all share one cache."""

    def start(text, **options):
        (policy := tmp_path / f"{hash(text)}.toml").write_text(f'contact = "#ml-platform"\n{text}')
        return serve("--policy", policy, **options)

    return start


@pytest.fixture
def load(tmp_path, here):
    def load(server, *name):
        download = hf_hub_download if name else snapshot_download
        return download("org/m", *name, endpoint=server.endpoint, cache_dir=tmp_path / "client")

    return load


def ban(subject):
    return f'[[denials]]\n{subject}\nreason = "Reported."\n'


def of_digest(data):
    return f'sha256 = "{hashlib.sha256(data).hexdigest()}"'


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        ('repo = "org/*"', NAME),
        ('repo = "org/m@COMMIT"', NAME),
        ('repo = "org/m@v1"', NAME),
        (of_digest(WEIGHTS), NAME),
        (of_digest(CODE), "notes.txt"),
    ],
    ids=["repo", "commit", "tag", "digest", "digest outside LFS"],
)
def test_a_ban_stops_the_cached_copy_from_loading(hub, under, load, subject, name):
    commit = hub.add("org/m", FILES)
    hub.repos["org/m"].refs["v1"] = commit
    load(under(""))
    server = under(ban(subject.replace("COMMIT", commit)))
    for names in ([], [name]):
        with pytest.raises(errors.RevisionNotFoundError, match=r"#ml-platform.*Reported"):
            load(server, *names)
    lookup = server.ask("/api/models/org/m")
    assert (lookup.status, lookup.headers["X-Modelvet-Refused"]) == (404, "1")
    assert [finding["rule"] for finding in lookup.json()["findings"]] == ["policy.denied"]
    assert "Reported" in lookup.headers["X-HF-Warning"]  # `hf` prints nothing else of a 404
    assert server.file(name).json()["contact"] == "#ml-platform"
    assert eventually(lambda: server.log(decision="refused", method="HEAD"))
    if "v1" not in subject:
        del hub.repos["org/m"]  # as the Hub does with a malicious repo
        with pytest.raises(errors.RevisionNotFoundError, match="Reported"):
            load(under(ban(subject.replace("COMMIT", commit))), name)


def test_our_own_client_takes_a_recall_for_a_refusal(hub, under, here):
    hub.add("org/m", FILES)
    env = {"HF_ENDPOINT": under(ban(of_digest(WEIGHTS))).endpoint}
    for names in ([], [NAME]):
        done = here.cli("pull", "org/m", *names, env=env)
        assert done.returncode == 1 and "Reported" in done.stdout + done.stderr
    assert here.cli("pull", "org/m", "config.json", env=env).returncode == 0


def test_other_bans_stop_nothing(hub, under, load):
    hub.add("org/m", FILES)
    bans = ('repo = "org/other"', f'repo = "org/m@{"a" * 40}"', of_digest(b"other"))
    server = under("".join(map(ban, bans)))
    assert load(server) and load(server, NAME) and load(server, "notes.txt")
    assert server.file(NAME, "org/absent").status == 401


def test_a_revoked_approval_stops_the_cached_copy_from_loading(hub, under, load):
    hub.add("org/m", {PICKLE: models.CODE_PICKLE, "config.json": "{}"})
    approving = under(WAIVER)
    assert load(approving) and load(approving) and load(approving, PICKLE)
    server = under("")
    for names in ([], [PICKLE]):
        with pytest.raises(errors.RevisionNotFoundError, match=r"pickle\.code"):
            load(server, *names)
    assert load(server, "config.json")


def test_a_later_commit_with_the_same_bytes_is_recalled_too(hub, under, load):
    hub.add("org/m", {PICKLE: models.CODE_PICKLE, "README.md": "first"})
    load(under(WAIVER))
    hub.add("org/m", {PICKLE: models.CODE_PICKLE, "README.md": "second"})
    assert load(under(WAIVER))  # with no GET of the pickle
    server = under("")
    for names in ([], [PICKLE]):
        with pytest.raises(errors.RevisionNotFoundError, match=r"pickle\.code"):
            load(server, *names)


def test_an_evicted_archive_that_ranges_cannot_judge_is_recalled(hub, under, load):
    noise = random.Random(0).randbytes(9 * MIB)
    tar = archives.tar_of([("a.dat", noise), ("b.pkl", models.CODE_PICKLE), ("c.dat", noise)])
    hub.add("org/m", {"m.tar.gz": archives.COMPRESSORS["gz"](tar)})
    load(first := under(WAIVER))
    next(first.cache.glob("*/blobs/*")).unlink()
    assert load(under(WAIVER))
    server = under("")
    for names in ([], ["m.tar.gz"]):
        with pytest.raises(errors.RevisionNotFoundError, match=r"pickle\.code"):
            load(server, *names)


def test_a_ban_on_a_conversions_digest_stops_the_snapshot(hub, under, load):
    hub.add("org/m", {PICKLE: saved(weights()), "config.json": "{}"})
    load(first := under("convert = true"))
    server = under(f"convert = true\n{ban(of_digest(first.file(NAME).body))}")
    with pytest.raises(errors.RevisionNotFoundError, match="Reported"):
        load(server)


@pytest.mark.parametrize(
    ("policy", "status"), [(WAIVER, 200), ("", 404), (WAIVER + ban(of_digest(CODE)), 404)]
)
def test_the_head_of_a_config_is_all_that_older_transformers_asks(hub, under, load, policy, status):
    hub.add("org/m", {PICKLE: models.CODE_PICKLE, "config.json": "{}", "notes.txt": CODE})
    load(under(WAIVER))
    server, agent = under(policy), {"User-Agent": "hf_hub/0.36.2; transformers/4.57.6"}
    assert server.file("config.json", method="HEAD", headers=agent).status == status
    assert server.file("config.json", method="HEAD").status == 200


def test_revoking_the_approval_of_a_twin_leaves_the_model_usable(hub, under, load):
    hub.add("org/m", FILES | {PICKLE: models.CODE_PICKLE})
    load(under(WAIVER), PICKLE)
    server = under("")
    assert load(server)
    with pytest.raises(errors.RevisionNotFoundError):
        load(server, PICKLE)


def test_no_remembered_pass_outlives_its_waiver(hub, under, monkeypatch):
    class Tomorrow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=2)

    hub.add("org/m", FILES | {PICKLE: models.CODE_PICKLE})
    last_day = datetime.now(UTC).date() + timedelta(days=1)
    server = under(f"{WAIVER}expires = {last_day}", limits={"ACCESS_SECONDS": 0})
    assert PICKLE in server.listed() and server.file(PICKLE).status == 200
    for module in ("policy.waiver", "gate.context"):
        monkeypatch.setattr(f"modelvet_hub.{module}.datetime", Tomorrow)
    assert PICKLE not in server.listed()
    assert "expired" in server.file(PICKLE).error
    assert server.file(PICKLE, method="HEAD").status == 404


def test_a_refusal_says_whose_it_is_first_and_what_to_do_last(hub, under):
    hub.add("org/m", {PICKLE: models.CODE_PICKLE, NAME: WEIGHTS[:-1]})
    server = under("")
    answer = server.file(PICKLE)
    assert "team's gate" in answer.error[:40] and "#ml-platform" in answer.error[:100]
    assert answer.error.endswith("send them this message")
    (finding,) = answer.json()["findings"]
    assert (finding["rule"], finding["path"]) == ("pickle.code", PICKLE)
    assert finding["message"] in answer.error
    assert "approved" not in server.file(NAME).error


def test_a_refusal_fits_what_our_client_reads(hub, under):
    hub.add("org/m", FILES)
    reason = json.dumps('模型"\\' * 2000, ensure_ascii=False)
    answer = under(f'[[denials]]\nrepo = "org/m"\nreason = {reason}').file(NAME)
    assert len(answer.body) <= 3500
    assert answer.json()["findings"][0]["rule"] == "policy.denied"
