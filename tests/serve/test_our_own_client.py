"""`pull`, `audit` and the drop-ins behind `serve`: its refusals, and its approvals."""

import pytest

from modelvet_hub import ModelRejectedError, Policy, guard, safe_hf_hub_download
from testkit import faults, models
from testkit.hub import Reply
from testkit.machine import blocked_by, words
from testkit.serving import eventually

PICKLED = {"config.json": "{}", "m.pkl": models.CODE_PICKLE}
APPROVED = '[[waivers]]\nrule = "pickle.code"\nrepo = "org/*"\nreason = "Read by us."\n'


@pytest.fixture
def team(serve, hub, tmp_path):
    def start(policy):
        (tmp_path / "team.toml").write_text(f'contact = "#ml-platform"\n{policy}')
        return serve("--policy", tmp_path / "team.toml")

    hub.add("org/m", PICKLED)
    return start


@pytest.mark.parametrize("command", ["pull", "audit"])
def test_a_refusal_is_a_refusal_at_once(team, machine, command):
    server = team("")
    arguments = (command, "org/m", "--allow", "pickle.code")
    done = machine.cli(*arguments, env={"HF_ENDPOINT": server.endpoint})
    text = words(done.stdout + done.stderr)
    assert done.returncode == 1 and "pickle.code" in text and "builtins.print" in text
    assert "#ml-platform" in text and "modelvet-hub allow" not in text
    assert len(server.log(status=403)) <= 1


def test_a_drop_in_raises_the_usual_error(team, here):
    with pytest.raises(ModelRejectedError, match=r"pickle\.code"):
        safe_hf_hub_download("org/m", "m.pkl", endpoint=team("").endpoint)


@pytest.mark.parametrize("name", [(), ("config.json",)], ids=["whole", "by name"])
def test_a_ban_is_not_answered_from_the_cache(team, machine, name):
    machine.cli("pull", "org/m", "--allow", "pickle.code")
    server = team('[[denials]]\nrepo = "org/m"\nreason = "Reported."\n')
    arguments = ("pull", "org/m", *name, "--allow", "pickle.code")
    code, report = machine.report(*arguments, env={"HF_ENDPOINT": server.endpoint})
    assert code == 1 and blocked_by(report) == {"policy.denied"}


def test_a_rule_of_a_newer_server_still_refuses(hub, machine):
    hub.add("org/m", {"a.txt": "a"})
    said = {"X-Error-Code": "ModelRejected", "X-Error-Message": "[new.rule] Too new.\x7f"}
    hub.faults.append(faults.on("file", lambda *_: Reply(403, said)))
    code, report = machine.report("pull", "org/m")
    assert code == 1 and blocked_by(report) == {"policy.server"}


@pytest.mark.parametrize("approval", [APPROVED, 'allow = ["pickle.code"]'], ids=["waiver", "rule"])
def test_only_a_server_that_is_trusted_by_name_can_approve(team, machine, approval):
    env = {"HF_ENDPOINT": (endpoint := team(approval).endpoint)}
    for trusted, code in (("", 1), ("http://127.0.0.1:1", 1), (f"{endpoint}/", 0)):
        done = machine.cli("pull", "org/m", env=env | {"MODELVET_TRUSTED_SERVER": trusted})
        assert done.returncode == code
    assert "Approved by the team's server" in words(done.stderr)


def test_run_hides_a_cached_file_once_its_approval_is_known_to_be_revoked(team, machine, tmp_path):
    server = team(APPROVED)
    env = {"HF_ENDPOINT": server.endpoint, "MODELVET_TRUSTED_SERVER": server.endpoint}
    env["HF_HUB_CACHE"] = str(machine.cache)
    listing = ("run", "--", "sh", "-c", 'ls "$HF_HUB_CACHE"/*/snapshots/*')
    machine.cli("pull", "org/m", env=env)
    assert "m.pkl" in machine.cli(*listing, env=env).stdout
    (tmp_path / "team.toml").write_text("")
    eventually(lambda: server.file("m.pkl").status == 403)
    assert machine.cli("pull", "org/m", env=env).returncode == 1
    assert machine.cli(*listing, env=env).stdout.split() == ["config.json"]


def test_the_guard_keeps_an_approval_for_offline_use(team, here):
    import huggingface_hub

    endpoint = team(APPROVED).endpoint
    with guard(Policy(trusted_servers=[endpoint])):
        for offline in (False, True):
            huggingface_hub.hf_hub_download(
                "org/m", "m.pkl", endpoint=endpoint, local_files_only=offline
            )


@pytest.mark.parametrize(
    "own",
    [
        {"severities": {"pickle.code": "block"}},
        {"denials": [{"repo": "org/m", "reason": "Not here."}]},
        {"allowed_licenses": ["mit"]},
    ],
    ids=lambda own: next(iter(own)),
)
def test_a_colleagues_own_policy_still_forbids(team, here, own):
    endpoint = team('allow = ["pickle.code", "policy.license"]').endpoint
    policy = Policy(trusted_servers=[endpoint], **own)
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/m", "m.pkl", endpoint=endpoint, policy=policy)


def test_a_server_tells_only_of_the_repo_that_is_asked_for_and_may_be_seen(team, hub):
    hub.add("org/secret", PICKLED, token="secret")
    server = team(APPROVED.replace("org/*", "org/secret"))
    assert server.ask("/api/models/org/m/modelvet-approvals/main").json()["waivers"] == []
    assert server.ask("/api/models/org/secret/modelvet-approvals/main").status == 401


@pytest.mark.parametrize("scanned", ["--locked", "out", "out/m.pkl"])
def test_a_scan_accepts_what_was_pulled_under_the_servers_approval(team, machine, scanned):
    endpoint = team(APPROVED).endpoint
    env = {"HF_ENDPOINT": endpoint, "MODELVET_TRUSTED_SERVER": endpoint}
    for command in (["lock"], ["pull"], ["pull", "--local-dir", "out"]):
        assert machine.cli(*command, "org/m", env=env).returncode == 0
    assert machine.cli("scan", scanned, env=env).returncode == 0
    assert machine.cli("scan", scanned).returncode == 1
