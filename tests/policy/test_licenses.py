"""`allowed-licenses` and `denied-licenses`."""

from pathlib import Path

import huggingface_hub as hf
import pytest

from modelvet_hub import ModelRejectedError, Policy, audit, guard, safe_hf_hub_download, scan
from modelvet_hub.gate.decide import decide
from modelvet_hub.gate.evidence import Evidence
from modelvet_hub.model.errors import CouldNotCheck, Incomplete
from modelvet_hub.model.provenance import Provenance
from modelvet_hub.model.selection import Selection
from testkit import models
from testkit.machine import blocked_by, outcomes, words

ALLOWING = Policy(allowed_licenses=["MIT", "apache-*", "other"])
DENYING = Policy(denied_licenses=["cc-by-nc*"])


def gguf(license=None):
    return models.gguf(
        {"general.architecture": "llama"} | ({"general.license": license} if license else {})
    )


def is_refused(report):
    assert report.outcome != "error", report.to_dict()
    return blocked_by(report.to_dict()) == {"policy.license"}


@pytest.mark.parametrize(
    ("card", "under_allowing", "under_denying"),
    [
        ({"license": "mit"}, False, False),
        ({"license": ["mit", "Apache-2.0"]}, False, False),
        ({"license": ["mit", "cc-by-nc-4.0"]}, True, True),
        ({"license": "other", "license_name": "mit"}, True, False),
        ({"license": "other", "license_name": "CC-BY-NC-4.0"}, True, True),
        ({"license_name": "mit"}, True, False),
        (None, True, False),
    ],
)
def test_the_card_gives_the_licence(hub, here, card, under_allowing, under_denying):
    hub.add("org/m", {"a.txt": "a"}, card=card)
    assert is_refused(audit("org/m", policy=ALLOWING)) == under_allowing
    assert is_refused(audit("org/m", policy=DENYING)) == under_denying


@pytest.mark.parametrize("card", [{"license": "cc-by-nc-4.0"}, None])
def test_a_file_asked_for_by_name_is_judged_by_its_repo_also_offline(hub, here, card):
    hub.add("org/m", {"a.txt": "a", "m.gguf": gguf("mit" if card else "cc-by-nc-4.0")}, card=card)
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/m", "a.txt", policy=DENYING)
    safe_hf_hub_download("org/m", "a.txt", policy=DENYING, allow=["policy.license"])
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/m", "a.txt", policy=DENYING, local_files_only=True)
    assert is_refused(scan(policy=DENYING))


def test_with_no_card_each_gguf_file_has_its_own_licence(hub, here):
    hub.add("org/m", {"a.gguf": gguf("mit,apache-2.0"), "b.gguf": gguf("gpl"), "c.gguf": gguf()})
    assert outcomes(audit("org/m", policy=ALLOWING).to_dict()) == {
        "a.gguf": "accepted",
        "b.gguf": "rejected",
        "c.gguf": "accepted",
    }


def test_a_gguf_licence_after_a_long_header_is_found(hub, here):
    metadata = {"general.notes": "x" * 600_000, "general.license": "cc-by-nc-4.0"}
    hub.add("org/m", {"a.txt": "a", "a.gguf": models.gguf(metadata), "0.gguf": b"GGUF"})
    assert is_refused(audit("hf://org/m/a.txt", policy=DENYING))


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        ("---\nlicense: mit\n---\n", False),
        ("---\rlicense: mit\r---\r", False),
        ("\ufeff---\r\ntags: [a]\r\n\"license\": 'mit' # ours\r\n---\r\n# Title", False),
        ("\n---\nlicense:\n- mit\n\n- apache-2.0\ntags:\n- gpl\n---", False),
        ("---\nlicense: [mit,\n  gpl]\n---\n", True),
        ("---\nlicense: other\nlicense_name: mit\n---\n", True),
        ("---\nsource:\n  license: mit\n---\nlicense: mit\n", True),
        ("license: mit\n", True),
        ("", True),
    ],
)
def test_on_disk_the_licence_is_read_from_the_card_itself(here, text, refused):
    Path("m").mkdir()
    Path("m/README.md").write_bytes(text.encode())
    assert is_refused(scan("m", policy=ALLOWING)) == refused


def test_a_licence_that_cannot_be_read_is_no_pass(here):
    Path("m").mkdir()
    Path("m/README.md").write_text("---\nlicense: [mit\n---\n")
    assert scan("m", policy=DENYING).outcome == "error"


def test_a_cached_copy_without_its_card_could_not_be_checked_until_the_hub_is_asked(hub, here):
    commit = hub.add("org/m", {"a.txt": "a"}, card={"license": "mit"})
    hf.hf_hub_download("org/m", "a.txt")
    for policy in (ALLOWING, DENYING):
        report = scan(policy=policy)
        assert report.outcome == "error" and "README.md is not on this disk" in words(str(report))
    assert safe_hf_hub_download("org/m", "a.txt", revision=commit, policy=ALLOWING)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"allowed_licenses": ["mit, apache-2.0"]}, "one licence a string"),
        ({"contact": 7}, "one text"),
        ({"convert": "yes"}, "true or false"),
        ({"trusted_servers": ["models.example.com"]}, "HF_ENDPOINT"),
        *(({"min_age": age}, "such as") for age in (7, "7", "1 month", "3m", "-1 day")),
        ({"min_age": "99999999 weeks"}, "100 years"),
    ],
)
def test_a_value_that_is_unclear_is_an_error(keys, cause):
    with pytest.raises(ValueError, match=cause):
        Policy(**keys)


def test_an_unknown_licence_outranks_an_incomplete_copy_which_callers_may_use():
    evidence = Evidence("org/m", Selection(), "main", provenance=Provenance(card_unknown=True))
    failure = decide(evidence.ended_by(Incomplete("It lacks a file.")), DENYING).failure
    assert type(failure) is CouldNotCheck


@pytest.mark.parametrize("rules", [ALLOWING, Policy(min_age="7 days")], ids=["licence", "age"])
def test_the_guard_asks_the_hub_for_what_another_clients_cache_lacks(history, here, rules):
    history.push("org/good", {"a.txt": "a"}, card={"license": "mit"})
    history.push("org/bad", {"a.txt": "a"}, card={"license": "gpl-3.0"}, age=1)
    good, _ = (hf.hf_hub_download(repo, "a.txt") for repo in ("org/good", "org/bad"))
    with guard(rules):
        assert hf.try_to_load_from_cache("org/good", "a.txt") == good
        with pytest.raises(ModelRejectedError):
            hf.try_to_load_from_cache("org/bad", "a.txt")
