"""`min-age`: a commit must have been public for a while, whatever date its publisher gives it."""

from datetime import UTC, datetime, timedelta

import huggingface_hub as hf
import pytest

from modelvet_hub import ModelRejectedError, Policy, audit, gate, safe_hf_hub_download, scan
from modelvet_hub.hub.settings import hub_settings
from modelvet_hub.model.address import parse_address
from testkit.history import days_ago
from testkit.machine import blocked_by, words
from testkit.server import Reply

WEEK = Policy(min_age="7 days")
pytestmark = pytest.mark.usefixtures("here")


def vet(repo="org/m", days_later=0):
    now = datetime.now(UTC) + timedelta(days=days_later)
    context = gate.Context(settings=hub_settings(), policy=WEEK, clock=lambda: now)
    return gate.vet(context, gate.Request(context.hub(parse_address(repo)))).report


@pytest.mark.parametrize("age", ["7 days", "1 Week", "168h", "10080 min", timedelta(days=7)])
def test_the_limit_as_people_write_it(history, age):
    history.push("org/old", {"a": "1"}, age=7.1)
    history.push("org/new", {"a": "1"}, age=6.9)
    report = audit(["org/old", "org/new"], policy=Policy(min_age=age))
    assert [repo.outcome for repo in report.repos] == ["accepted", "rejected"]


def test_the_refusal_names_the_newest_commit_that_is_old_enough(history):
    history.page_size = 2
    commits = [history.push("org/m", {"a": str(age)}, age=age) for age in (30, 8, 3, 2, 1)]
    (finding,) = vet().findings
    assert finding.rule == "policy.min-age" and commits[1] in finding.message
    assert vet(f"org/m@{commits[1]}").outcome == "accepted"
    assert vet(days_later=6.1).outcome == "accepted"


def test_a_commit_is_no_older_than_its_repo(history):
    history.push("org/m", {"a": "1"}, age=400)
    history.created["org/m"] = days_ago(1)
    assert "No earlier commit" in vet().findings[0].message


def test_a_commit_is_no_older_than_its_parent(history):
    history.push("org/m", {"a": "1"}, age=1)
    history.push("org/m", {"a": "2"}, age=400)
    assert vet().outcome == "rejected"


@pytest.mark.parametrize("seen_by", [vet, lambda: hf.snapshot_download("org/m")])
@pytest.mark.parametrize("by_id", [False, True])
def test_a_backdated_push_is_as_young_as_the_gate_knows_it_to_be(history, seen_by, by_id):
    history.page_size = 2
    honest = history.push("org/m", {"a": "0"}, age=100)
    seen_by()
    *_, pushed = [history.push("org/m", {"a": str(n)}, age=50) for n in (1, 2, 3)]
    for _ in range(2):
        (finding,) = vet(f"org/m@{pushed}" if by_id else "org/m").findings
        assert "was not there before" in finding.message and honest in finding.message
    assert vet(days_later=7.1).outcome == "accepted"


def test_an_old_branch_or_ancestor_that_is_new_to_the_gate_passes(history):
    ancestor = history.push("org/m", {"a": "0"})
    history.push("org/m", {"a": "1"})
    history.push("org/m", {"a": "2"}, revision="fp16")
    for revision in ("main", "fp16", ancestor):
        assert vet(f"org/m@{revision}").outcome == "accepted"


def test_a_date_in_the_future_counts_from_when_the_gate_first_saw_it(history):
    history.push("org/m", {"a": "1"}, age=-5000)
    assert vet().outcome == "rejected" and vet(days_later=7.1).outcome == "accepted"


def test_without_the_commits_route_the_revision_gives_the_date(hub, history):
    hub.routes.remove(history.commits)
    history.push("org/m", {"a": "1"})
    assert vet().outcome == "accepted"


def test_an_unknown_date_is_no_pass_until_it_is_waived_or_waited_out(hub, here, policy):
    hub.add("org/m", {"a": "1"})
    policy('min-age = "7 days"')
    done = here.cli("pull", "org/m")
    assert done.returncode == 3 and "is not known" in words(done.stderr) and not here.published()
    assert vet(days_later=7.1).outcome == "accepted"
    assert here.cli("allow", "policy.min-age", "org/m", "--reason", "Ours.").returncode == 0
    assert here.cli("pull", "org/m").returncode == 0


def test_the_age_is_asked_for_once_and_is_known_offline(hub, history):
    history.push("org/m", {"a": "1", "b": "2"}, age=8)
    for name in "ab":
        safe_hf_hub_download("org/m", name, policy=WEEK)
    assert [request.kind for request in hub.log].count("commits") == 1
    assert safe_hf_hub_download("org/m", "a", policy=WEEK, local_files_only=True)
    assert blocked_by(scan(policy=Policy(min_age="9 days")).to_dict()) == {"policy.min-age"}


def test_a_damaged_record_is_made_again(here, history):
    history.push("org/m", {"a": "1"})
    vet()
    (record,) = here.home.glob("assets/modelvet-hub/commits/*.json")
    for text in ("", '{"version": 2}', '{"version": 1, "commits": [7]}'):
        record.write_text(text)
        assert vet().outcome == "accepted"


def test_in_an_outage_a_stored_copy_goes_by_the_date_that_was_saved(hub, history):
    history.push("org/m", {"a": "1"}, age=8)
    safe_hf_hub_download("org/m", "a")
    hub.faults.append(lambda request, reply: Reply(503))
    assert safe_hf_hub_download("org/m", "a", policy=WEEK)
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/m", "a", policy=Policy(min_age="9 days"))
