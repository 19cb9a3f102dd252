import pytest

from modelvet_hub import Policy
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.observer import Observer
from modelvet_hub.policy.judging import blocks_explicitly, judge, may_pass
from modelvet_hub.policy.loading import find_policy
from modelvet_hub.policy.policy import requires_signature

CODE, TENSORS = "pickle.code", "pickle.tensors-only"


def waiving(**scope):
    return Policy(waivers=[{"rule": CODE, "reason": "Reviewed.", "repo": "acme/*", **scope}])


@pytest.mark.parametrize(
    ("pattern", "repo", "path", "waived"),
    [
        ("voices/*.pt", "acme/m", "voices/a.pt", True),
        ("voices/", "acme/m", "voices/a.pt", True),
        ("voices/*.pt", "acme/m", "model.pt", False),
        ("voices/*.pt", "acme/m", "Voices/a.pt", False),
        ("voices/*.pt", "other/m", "voices/a.pt", False),
        ("*", "acme/m", None, False),
    ],
)
def test_a_waiver_with_a_path_holds_only_there(pattern, repo, path, waived):
    policy = waiving(path=pattern)
    assert judge(policy, Finding(CODE, ""), repo, None, path).blocks != waived
    assert may_pass(policy, [CODE], repo, path) == waived


@pytest.mark.parametrize(
    ("policy", "passes"),
    [
        (Policy(), False),
        (Policy(allow=[CODE]), True),
        (Policy(allow=["keras.code"]), False),
        (Policy(severities={CODE: "warn"}), True),
        (Policy(severities={CODE: "block"}), False),
        (Policy(severities={CODE: "warn", TENSORS: "block"}), False),
        (waiving(sha256="0" * 64), True),
        (waiving(expires="2020-01-01"), False),
    ],
)
def test_what_may_pass_is_known_before_the_file_is_read(policy, passes):
    assert may_pass(policy, [TENSORS], "acme/m", "m.bin") == passes


def test_only_a_written_block_is_explicit():
    assert not blocks_explicitly(Policy(), CODE)
    assert not blocks_explicitly(Policy(severities={CODE: "warn"}), CODE)
    assert not blocks_explicitly(Policy(severities={TENSORS: "block"}), CODE)
    assert blocks_explicitly(Policy(severities={CODE: "block"}), CODE)
    assert blocks_explicitly(Policy(severities={CODE: "block"}), TENSORS)


@pytest.mark.parametrize("pattern", ["acme/*", "ACME", "acme/", "acme/m"])
def test_signatures_can_be_required_of_some_repos(pattern):
    policy = Policy(require_signature=[pattern])
    assert requires_signature(policy, "acme/m")
    assert not requires_signature(policy, "acme2/m")
    assert not requires_signature(policy, None)
    assert requires_signature(Policy(require_signature=True), None)


def test_paths_are_relative_to_the_policy_file(tmp_path):
    (tmp_path / "p.toml").write_text('lockfile = "locks/modelvet.lock"')
    policy = find_policy(tmp_path / "p.toml", Observer()).policy
    assert policy.lockfile == tmp_path / "locks/modelvet.lock"
