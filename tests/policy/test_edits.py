"""The functions that write a policy file, as the console calls them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from modelvet_hub.api.policy_edits import allow_everywhere, approve, ban, revoke
from modelvet_hub.model.observer import Observer
from modelvet_hub.policy.loading import find_policy
from modelvet_hub.policy.policy import denial_for, denials_of, waivers_of

COMMIT, DIGEST = "c" * 40, "d" * 64
BAN = 'repo = "a/%s"\nreason = "Bad."\n'


def read(path):
    return find_policy(path, Observer()).policy


def test_edits_made_at_once_are_all_kept_and_leave_no_other_file(tmp_path):
    path = tmp_path / "modelvet.toml"
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda n: ban(path, repo=f"org/m{n}", reason="Bad."), range(16)))
    assert len(read(path).denials) == 16 and list(tmp_path.iterdir()) == [path]


def test_each_kind_of_entry_can_be_revoked(tmp_path):
    path = tmp_path / "modelvet.toml"
    approve(path, "pickle.code", "a/b", reason="Read.", commit=COMMIT, sha256s=[DIGEST, "e" * 64])
    ban(path, repo=f"a/b@{COMMIT}", reason="Bad.")
    allow_everywhere(path, "pickle.code")
    policy = read(path)
    assert denial_for(policy, "a/b", revisions=[COMMIT]) and not denial_for(policy, "a/b")
    for name in (waivers_of(policy)[0].id, denials_of(policy)[0].id, "pickle.code"):
        assert revoke(path, name) and not revoke(path, name)
    assert read(path) == type(policy)()


@pytest.mark.parametrize("gone", [0, 1, 2])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "modelvet.toml",
            "".join(f"# On {n}\n[[denials]]\n{BAN % n}\n" for n in "xyz")
            + "# Keep\n[severities]\n",
        ),
        ("modelvet.toml", "".join(f"[[denials]]\r\n{BAN % n}" for n in "xyz") + "# Keep\n"),
        (
            "modelvet.toml",
            "denials = ["
            + "".join(f'{{repo = "a/{n}", reason = "Bad."}},' for n in "xyz")
            + "] # Keep",
        ),
        (
            "pyproject.toml",
            "".join(
                f"[[tool.modelvet.denials]]\n{BAN % n}# Keep\n[tool.{n}]\na = 1\n" for n in "xyz"
            ),
        ),
    ],
)
def test_revoking_keeps_the_rest_of_the_file(tmp_path, name, text, gone):
    (path := tmp_path / name).write_text(text)
    before = list(denials_of(read(path)))
    assert revoke(path, before.pop(gone).id)
    assert list(denials_of(read(path))) == before
    assert path.read_text().count("# Keep") == text.count("# Keep")


def test_an_approval_of_nothing_in_particular_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="digests or the commit"):
        approve(tmp_path / "p.toml", "pickle.code", "a/b", reason="Read.", commit=None)
