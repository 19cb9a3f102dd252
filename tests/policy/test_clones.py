"""A git clone of a Hub repo supplies no policy and no lock file."""

import shutil
import subprocess

import pytest

from testkit import models
from testkit.machine import words

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(folder, *arguments):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def clone(hub, here):
    hub.add("org/m", {"m.pkl": models.CODE_PICKLE})
    (folder := here.cwd / "clone").mkdir()
    git(folder, "init")
    (folder / "modelvet.toml").write_text('allow = ["pickle.code"]')
    return folder


@pytest.mark.parametrize(
    ("remote", "is_ours"),
    [
        ("https://huggingface.co/org/m", False),
        ("https://me:secret@HuggingFace.co:443/datasets/org/m.git", False),
        ("git@hf.co:org/m", False),
        ("ssh://git@hf.co/org/m", False),
        ("{endpoint}/org/m", False),
        ("http://127.0.0.1:1/team/app", True),
        ("git@github.com:huggingface.co/app", True),
        ("https://nothf.co/org/m", True),
        ("https://[broken", True),
    ],
)
def test_the_remote_tells_whose_policy_it_is(hub, here, clone, remote, is_ours):
    git(clone, "remote", "add", "origin", remote.format(endpoint=hub.endpoint))
    done = here.cli("audit", "org/m", cwd=clone)
    assert (done.returncode, "Ignoring" in done.stderr) == ((0, False) if is_ours else (1, True))


def test_a_worktree_of_a_clone_is_one_too(here, clone):
    git(clone, "remote", "add", "origin", "git@hf.co:org/m")
    git(clone, "add", ".")
    git(clone, "commit", "-m", "A policy")
    git(clone, "worktree", "add", "../tree")
    assert here.cli("audit", "org/m", cwd=here.cwd / "tree").returncode == 1


def test_the_project_around_a_clone_still_governs_it(here, clone, policy):
    here.cli("lock", "org/m", cwd=clone)
    git(clone, "remote", "add", "origin", "git@hf.co:org/m")
    policy('contact = "#ours"')
    assert "#ours" in here.cli("audit", "org/m", cwd=clone).stdout
    done = here.cli("pull", "org/m", "--locked", cwd=clone)
    assert done.returncode == 2 and "--lockfile" in words(done.stderr)
    assert here.cli("audit", "org/m", "--policy", "modelvet.toml", cwd=clone).returncode == 0
