"""`deny` and `[[denials]]`: nothing lifts a ban, and no other name gets round it."""

import sys
import time
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub as hf
import pytest

from modelvet_hub import ModelRejectedError, Policy, guard, safe_hf_hub_download
from modelvet_hub.formats.inspection import Inspection
from modelvet_hub.gate.decide import decide
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.model.attestation import SIGNATURE_RULES, Attestation, Pin
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.plan import Plan
from modelvet_hub.model.selection import Selection
from modelvet_hub.origins.origin import OpenFile
from modelvet_hub.policy.policy import denial_for
from modelvet_hub.system import memo
from testkit import models
from testkit.hub import Blob
from testkit.machine import blocked_by, outcomes, words

WEIGHTS = models.safetensors()
FILES = {"model.safetensors": WEIGHTS, "notes.txt": b"a note " * 100_000}
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def deny(here, subject, **options):
    done = here.cli("deny", subject, "--reason", "Reported", **options)
    assert done.returncode == 0, done.stderr
    return done


def is_banned(here, *command, **options):
    code, report = here.report(*command, **options)
    assert code in (0, 1), report
    return blocked_by(report) == {"policy.denied"} and "Reported." in str(report)


@pytest.mark.parametrize("subject", ["ORG/M", "org/*", "org", "https://huggingface.co/org/m"])
def test_a_repo_is_banned_as_people_spell_it(subject):
    policy = Policy(denials=[{"repo": subject, "reason": "Reported."}])
    assert denial_for(policy, "org/m") and not denial_for(policy, "organ/m", "datasets/org/m")


@pytest.mark.parametrize(
    "subject", ["org/m", *(f"sha256:{sha256(data).hexdigest()}" for data in FILES.values())]
)
def test_a_ban_holds_online_offline_and_on_disk(hub, here, subject):
    commit = hub.add("org/m", FILES)
    here.cli("pull", "org/m")
    here.cli("pull", "org/m", "--local-dir", "models/m")
    deny(here, subject)
    assert is_banned(here, "audit", "org/m")
    assert is_banned(here, "pull", f"org/m@{commit}", *FILES)
    assert is_banned(here, "pull", "org/m", env=OFFLINE)
    assert is_banned(here, "scan") and is_banned(here, "scan", "models")


def test_a_ban_reaches_any_part_of_a_download_and_another_clients_folder(hub, here):
    hub.add("org/m", {"sub/a.txt": "a"})
    snapshot = Path(hf.snapshot_download("org/m"))
    hf.snapshot_download("org/m", local_dir="theirs")
    here.cli("pull", "org/m", "--local-dir", "ours")
    deny(here, "org/m")
    for folder in (snapshot, Path("theirs"), Path("ours")):
        assert all(is_banned(here, "scan", folder / part) for part in ("", "sub", "sub/a.txt"))


def test_python_callers_are_refused_and_told_whom_to_ask_at_the_start(hub, here, policy):
    hub.add("org/m", FILES)
    hf.snapshot_download("org/m")
    policy('contact = "#ml-platform"\n[[denials]]\nrepo = "org/m"\nreason = "Reported"')
    with pytest.raises(ModelRejectedError) as refusal:
        safe_hf_hub_download("org/m", "notes.txt")
    assert "#ml-platform" in str(refusal.value)[:80]
    assert "modelvet-hub allow" not in str(refusal.value)
    assert "#ml-platform" in str(refusal.value.report.to_dict())
    with guard(), pytest.raises(ModelRejectedError):
        hf.hf_hub_download("org/m", "notes.txt")


def test_a_repo_that_is_gone_can_be_banned_and_is_refused_with_no_request(hub, here):
    assert "check its spelling" in words(deny(here, "org/gone").stderr)
    hub.log.clear()
    assert is_banned(here, "pull", "org/gone") and not hub.log
    assert "already bans" in deny(here, "org/gone").stdout


def test_a_banned_revision_leaves_the_others_alone(hub, here):
    bad = hub.add("org/m", FILES)
    assert bad in deny(here, "org/m@main").stdout
    hub.add("org/m", FILES, revision="v1")
    hub.add("org/m", FILES | {"new.txt": "new"})
    assert is_banned(here, "audit", "org/m@v1") and not is_banned(here, "audit", "org/m")


@pytest.mark.parametrize("short", [True, False])
def test_a_revision_as_people_write_it_is_banned_under_each_of_its_names(hub, here, policy, short):
    bad = hub.add("org/m", FILES, revision="v1")
    hub.add("org/m", {"new.txt": "new"})
    here.cli("pull", "org/m@v1")
    revision = bad[:7].upper() if short else "v1"
    policy(f'[[denials]]\nrepo = "org/m"\nrevision = "{revision}"\nreason = "Reported"')
    assert is_banned(here, "audit", "org/m@v1") and is_banned(here, "audit", f"org/m@{bad}")
    assert is_banned(here, "scan") and not is_banned(here, "audit", "org/m")


@pytest.mark.parametrize("banned", ["old/m", "new/m"])
@pytest.mark.parametrize("asked", ["old/m", "new/m"])
def test_a_renamed_repo_stays_banned(here, history, banned, asked):
    history.push("old/m", FILES)
    history.push("other/m", FILES)
    if banned == "old/m":
        deny(here, banned)
    history.rename("old/m", "new/m")
    if banned == "new/m":
        deny(here, banned, env=OFFLINE)
    history.push("new/m", FILES | {"new.txt": "new"})
    assert is_banned(here, "pull", asked, "notes.txt")
    assert not is_banned(here, "audit", "other/m")


def test_a_pinned_copy_from_another_client_is_banned_under_its_new_name(here, history):
    commit = history.push("old/m", FILES)
    hf.snapshot_download("old/m")
    history.rename("old/m", "new/m")
    deny(here, "new/m")
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("old/m", "notes.txt", revision=commit)


@pytest.mark.parametrize("lfs", [True, False])
@pytest.mark.parametrize("name", ["pytorch_model.bin", "extra.pt", "training_args.bin"])
def test_a_banned_file_beside_others_is_never_just_left_out(hub, here, name, lfs):
    hub.add("org/m", {"model.safetensors": WEIGHTS, name: Blob(models.CODE_PICKLE, lfs=lfs)})
    deny(here, sha256(models.CODE_PICKLE).hexdigest().upper())
    code, report = here.report("pull", "org/m")
    assert code == 1 and "policy.denied" in blocked_by(report)
    assert outcomes(report)[name] == "rejected" and not here.published()
    assert here.cli("pull", "org/m", "--exclude", name).returncode == 0


def test_no_waiver_or_flag_lifts_a_ban(hub, here):
    hub.add("org/m", {"m.pkl": models.CODE_PICKLE})
    here.cli("allow", "pickle.code", "org/m", "--reason", "Fine.")
    deny(here, f"sha256:{sha256(models.CODE_PICKLE).hexdigest()}")
    assert is_banned(here, "pull", "org/m", "--allow", "pickle.code")
    assert here.cli("pull", "org/m", "--allow", "policy.denied").returncode == 2
    done = here.cli("allow", "pickle.code", "org/m", "--reason", "Please.")
    assert done.returncode == 2 and "No waiver lifts a ban" in words(done.stderr)
    with pytest.raises(ValueError, match="cannot be waived"):
        Policy(severities={"policy.denied": "warn"})


def test_no_signature_lifts_a_ban():
    digest, path = "d" * 64, "m.pkl"
    entry = Entry(path, 1)
    pickle = Inspection("pickle", (Finding("pickle.code", "It calls a function."),))
    evidence = Evidence(
        "org/m",
        Selection(),
        listing=Listing({path: entry}),
        plan=Plan({path: entry}),
        files={path: Examined(OpenFile(entry), pickle, digest)},
        attestations=(Attestation("it", SIGNATURE_RULES, {path: Pin(1, digest)}, "A", "org/m"),),
    )
    assert not decide(evidence, Policy()).refused
    for banned in ({"sha256": digest}, {"repo": "org/m"}):
        assert decide(evidence, Policy(denials=[{"reason": "Reported.", **banned}])).refused


def test_a_ban_is_printed_by_policy_and_handed_down_by_run(hub, here):
    hub.add("org/m", FILES)
    deny(here, "org/m")
    Path("copy.toml").write_text(here.cli("policy").stdout)
    Path("load.py").write_text("import huggingface_hub as hf; hf.snapshot_download('org/m')")
    done = here.spawn("run", "--policy", "copy.toml", "--", sys.executable, "load.py")
    assert done.returncode == 1 and "Reported." in done.stderr


def test_a_folder_is_not_banned_for_what_its_path_looks_like(here):
    Path("org/m").mkdir(parents=True)
    Path("org/m/a.txt").write_text("mine")
    deny(here, "org/*")
    assert not is_banned(here, "scan", "org/m")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"repo": "org/m"}, "needs a reason"),
        ({"reason": "r", "revision": "v1"}, "needs a repo"),
        ({"reason": "r", "sha256": "abc"}, "64 hex digits"),
        ({"reason": "r", "sha256": "a" * 64, "repo": "org/m"}, "not both"),
        ({"reason": "r", "repo": ["a/b"]}, "one text"),
        ({"reason": "r", "repo": "a/b, c/d"}, "not a repo name"),
        ({"reason": "r", "repo": "a/b:Q4_0"}, "by its sha256"),
        ({"reason": "r", "repo": "a/b@v1", "revision": "v2"}, "two revisions"),
        ({"reason": "r", "repo": "a/b", "revision": "*"}, "leave the revision out"),
        ({"reason": "r", "repos": "a/b"}, "Did you mean repo"),
    ],
)
def test_a_ban_that_could_never_match_is_an_error(entry, cause):
    with pytest.raises(ValueError, match=cause):
        Policy(denials=[entry])


def test_a_ban_on_a_tag_costs_one_request_and_follows_the_tag(hub, here, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    now = time.monotonic()
    monkeypatch.setattr(memo, "time", clock)
    banned = Policy(denials=[{"repo": "org/m", "revision": "v1", "reason": "Reported."}])
    files = {f"{number}.txt": "a" for number in range(6)}
    hub.add("org/m", {"0.txt": "old"}, revision="v1")
    hub.add("org/m", files)
    for name in files:
        safe_hf_hub_download("org/m", name, policy=banned)
    assert len(hub.api_requests) <= 3

    hub.add("org/m", {"0.txt": "new"}, revision="v1")  # a new commit is noticed at once
    with pytest.raises(ModelRejectedError, match="Reported"):
        safe_hf_hub_download("org/m", "0.txt", revision="v1", policy=banned)
    hub.add("org/m", files, revision="v1")
    now += 11
    with pytest.raises(ModelRejectedError, match="Reported"):
        safe_hf_hub_download("org/m", "0.txt", policy=banned)


def test_a_tag_of_digits_is_banned_as_its_commit(hub, here, policy):
    bad = hub.add("org/m", FILES)
    hub.add("org/m", FILES, revision="20240806")
    assert bad in deny(here, "org/m@20240806").stdout
    policy('[[denials]]\nrepo = "org/m"\nrevision = "20240806"\nreason = "Reported"')
    assert is_banned(here, "audit", "org/m")
