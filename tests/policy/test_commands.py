"""`modelvet-hub allow` and `modelvet-hub policy`, and the per-user policy."""

import shlex
import tomllib
from pathlib import Path

import pytest

from modelvet_hub import audit, scan
from modelvet_hub.api.allowing import allow
from modelvet_hub.model.observer import Observer
from modelvet_hub.policy.loading import find_policy
from testkit import models
from testkit.machine import words

RULE = "pickle.code"
OLD_WAIVER = 'rule = "keras.code"\nrepo = "a/*"\nreason = "Ours."\n'
LAYOUTS = {
    "empty": ("modelvet.toml", ""),
    "no last newline": ("modelvet.toml", "# Ours\nversion = 1 # keep"),
    "tables": (
        "modelvet.toml",
        '# Ours\nmax_size = "1 GB"\n\n[severities]\n"repo.remote-code" = "block" # keep\n\n'
        f'[[waivers]]\n{OLD_WAIVER}\n[key-scopes]\nabc = ["a/*"]\n',
    ),
    "lists": (
        "modelvet.toml",
        'allow = [\n  "keras.code", # keep\n]\n'
        'waivers = [{rule = "keras.code", repo = "a/*", reason = "Ours."}]\n',
    ),
    "one string": ("modelvet.toml", 'allow = "keras.code" # keep\n'),
    "from Notepad": ("modelvet.toml", '\ufeff# Ours\r\nallow = ["keras.code"] # keep\r\n'),
    "pyproject": (
        "pyproject.toml",
        '[project]\nname = "x" # keep\n\n[tool.modelvet]\nversion = 1\n\n[tool.ruff]\nfix = true\n',
    ),
    "pyproject, subtables only": (
        "pyproject.toml",
        f"[tool.ruff]\nfix = true # keep\n\n[[tool.modelvet.waivers]]\n{OLD_WAIVER}",
    ),
    "pyproject, scattered": (
        "pyproject.toml",
        "[tool.modelvet]\nversion = 1\n[project]\nname = 'x' # keep\n"
        f"[[tool.modelvet.waivers]]\n{OLD_WAIVER}",
    ),
    "pyproject, inline": ("pyproject.toml", "[tool]\nmodelvet = {version = 1} # keep\n"),
}


@pytest.fixture(autouse=True)
def served(hub, here):
    for name in ("org/pickle", "org/other"):
        hub.add(name, {"m.pkl": models.CODE_PICKLE})


def passing():
    report = audit(["org/pickle", "org/other"])
    return [repo.repo for repo in report.repos if repo.outcome == "accepted"]


def user_policy(machine):
    return Path(machine.env["XDG_CONFIG_HOME"], "modelvet-hub", "modelvet.toml")


def test_a_waiver_goes_to_the_root_of_the_checkout_and_is_written_once(here):
    (here.cwd / "sub").mkdir()
    arguments = ("allow", RULE, "org/pickle", "--reason", "Reviewed.")
    done = here.cli(*arguments, cwd=here.cwd / "sub")
    assert done.returncode == 0 and f"{here.cwd / 'modelvet.toml'} now allows" in done.stdout
    assert passing() == ["org/pickle"]
    written = (here.cwd / "modelvet.toml").read_text()
    assert "already allows" in here.cli(*arguments).stdout
    assert (here.cwd / "modelvet.toml").read_text() == written


def test_the_command_that_a_refusal_prints_works_as_printed(here):
    lines = here.cli("pull", "org/pickle").stderr.splitlines()
    (command,) = (line for line in lines if "modelvet-hub allow" in line)
    assert here.cli(*shlex.split(command)[1:]).returncode == 0
    assert passing() == ["org/pickle"]


@pytest.mark.parametrize("repo", [None, "org/pickle"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_keeps_all_that_was_there(here, layout, repo):
    name, text = LAYOUTS[layout]
    (here.cwd / name).write_bytes(text.encode())
    before = find_policy(None, Observer()).policy
    allow(RULE, repo, 'Said "fine"\nby C:\\us', False, Observer())
    after, edited = find_policy(None, Observer()).policy, (here.cwd / name).read_bytes().decode()
    assert after.allow == before.allow + (() if repo else (RULE,))
    assert after.waivers[: len(before.waivers)] == before.waivers
    assert [waiver["repo"] for waiver in after.waivers[len(before.waivers) :]] == [repo] * bool(
        repo
    )
    assert all(edited.count(mark) == text.count(mark) for mark in ("# keep", "# Ours", "\ufeff"))
    assert edited.count("\r\n") == (edited.count("\n") if "\r" in text else 0)


def test_a_comment_stays_with_the_table_that_it_describes(here):
    rest = "\n# Linting\n[tool.ruff]\nfix = true\n"
    (here.cwd / "pyproject.toml").write_text(f"[tool.modelvet]\nversion = 1\n{rest}")
    for repo in ("a/b", None, "c/d"):
        allow(RULE, repo, repo and "Ours.", False, Observer(), any_revision=True)
    waiver = f'\n[[tool.modelvet.waivers]]\nrule = "{RULE}"\nrepo = "%s"\nreason = "Ours."\n'
    assert (here.cwd / "pyproject.toml").read_text() == (
        f'[tool.modelvet]\nversion = 1\nallow = ["{RULE}"]\n{waiver % "a/b"}{waiver % "c/d"}{rest}'
    )


def test_an_edit_that_would_change_something_else_is_not_saved(here, monkeypatch):
    text = "[project]\nname = 'x'\n[tool.modelvet]\n"
    (here.cwd / "pyproject.toml").write_text(text)
    garbled = f"[tool.modelvet]\nallow = ['{RULE}']\n"
    monkeypatch.setattr("tomlkit.TOMLDocument.as_string", lambda _: garbled)
    with pytest.raises(ValueError, match="by hand"):
        allow(RULE, None, None, False, Observer())
    assert (here.cwd / "pyproject.toml").read_text() == text


def test_a_linked_policy_stays_linked_and_private(here, tmp_path):
    (tmp_path / "team.toml").touch(mode=0o600)
    (here.cwd / "modelvet.toml").symlink_to(tmp_path / "team.toml")
    allow(RULE, None, None, False, Observer())
    assert RULE in (tmp_path / "team.toml").read_text()
    assert (tmp_path / "team.toml").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "typed",
    ["https://huggingface.co/org/pickle/tree/main", "hf://org/pickle@main/m.pkl", " org/p* "],
)
def test_a_repo_is_taken_as_people_paste_it(typed):
    allow(RULE, typed, "Reviewed.", False, Observer())
    assert passing() == ["org/pickle"]


@pytest.mark.parametrize("folder", ["models/mine", "./models/mine/"])
def test_a_scanned_folder_can_be_named_too(here, folder):
    (here.cwd / folder).mkdir(parents=True)
    (here.cwd / folder / "m.pkl").write_bytes(models.CODE_PICKLE)
    allow(RULE, folder, "Mine.", False, Observer())
    assert scan(folder).outcome == "accepted"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["transfer.digest-mismatch"], "cannot be waived"),
        (["pikle.code"], "Did you mean pickle.code?"),
        ([RULE, "org/pickle"], "--reason"),
        ([RULE, "", "--reason", "An unset variable."], "not a repo name"),
    ],
)
def test_wrong_usage_writes_nothing(here, arguments, cause):
    done = here.cli("allow", *arguments)
    assert done.returncode == 2 and cause in words(done.stderr)
    assert not (here.cwd / "modelvet.toml").exists()


def test_a_policy_that_came_with_a_model_is_not_edited(hub, here):
    hub.add("org/carrier", {"modelvet.toml": "version = 1\n"})
    here.cli("pull", "org/carrier", "--local-dir", ".")
    done = here.cli("allow", RULE)
    assert done.returncode == 2 and "--user" in done.stderr
    assert (here.cwd / "modelvet.toml").read_text() == "version = 1\n"


def test_the_user_policy_holds_only_where_no_project_has_one(here):
    assert here.cli("allow", RULE, "--user").returncode == 0
    assert user_policy(here).is_file() and not (here.cwd / "modelvet.toml").exists()
    assert passing() == ["org/pickle", "org/other"]
    started = here.cli("allow", "keras.code")
    assert "does not apply" in words(started.stderr)
    assert passing() == []
    assert "does not apply" in words(here.cli("allow", RULE, "--user").stderr)
    assert "Not used here" in here.cli("policy").stdout


def test_policy_names_the_source_of_each_part_and_prints_a_usable_file(here):
    assert "the defaults are in force" in here.cli("policy").stdout
    (here.cwd / "modelvet.toml").write_text(
        'allow = ["keras.code"]\nmax-size = "1 GB"\nlockfile = "my.lock"\n'
        f'[severities]\n"repo.remote-code" = "block"\n[[waivers]]\n{OLD_WAIVER}expires = 2999-01-01'
    )
    printed = here.cli("policy", "--strict", "--allow", RULE).stdout
    assert f"In force: {here.cwd / 'modelvet.toml'} (the project's policy)" in printed
    for line in (
        'profile = "strict"  # from --strict',
        f'allow = ["keras.code", "{RULE}"]  # from modelvet.toml and --allow',
        "max-size = 1000000000  # from modelvet.toml",
        "minimal = false  # default",
    ):
        assert line in printed.splitlines()
    assert tomllib.loads(printed)["lockfile"] == str(here.cwd / "my.lock")
    (here.cwd / "copy.toml").write_text(here.cli("policy").stdout)
    assert find_policy("copy.toml", Observer()).policy == find_policy(None, Observer()).policy
