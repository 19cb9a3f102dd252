"""The drop-ins, side by side with the installed huggingface_hub."""

import inspect
import io
import pickle
from dataclasses import replace
from pathlib import Path

import huggingface_hub as hf
import pytest
from huggingface_hub import constants, errors
from tqdm import tqdm

from modelvet_hub import ModelRejectedError, Policy, safe_hf_hub_download, safe_snapshot_download
from modelvet_hub.api import drop_ins
from modelvet_hub.api.hf_compat.hooks import ARGUMENTS
from modelvet_hub.gate import context
from modelvet_hub.system.memo import forget_everything
from testkit import models
from testkit.hub import Reply

FILES = {
    "model.safetensors": models.safetensors(1 << 20),
    "config.json": b"{}",
    "sub/vocab.txt": b"a b c",
}
PAIRS = {
    "file": (hf.hf_hub_download, safe_hf_hub_download),
    "snapshot": (hf.snapshot_download, safe_snapshot_download),
}
has_dry_run = "dry_run" in inspect.signature(hf.hf_hub_download).parameters


@pytest.fixture(autouse=True)
def served(hub, here):
    hub.add("org/m", FILES)
    hub.add("org/m", {"config.json": b'{"v": 2}'}, revision="refs/pr/1")
    hub.add("datasets/org/d", {"rows.csv": b"1,2"})
    hub.add("org/gated", FILES, token="secret", gated=True)
    hub.add("org/bad", {"m.gguf": models.gguf()[:-64]})


def layout(root):
    """What is in a cache or folder, apart from either side's own bookkeeping."""
    private = {".locks", ".modelvet", "modelvet", "trees", "CACHEDIR.TAG", ".gitignore"}
    found = {}
    for path in root.rglob("*"):
        name = path.relative_to(root)
        if path.is_file() and not private & set(name.parts) and path.suffix != ".lock":
            content = path.read_bytes()
            content = content.splitlines()[:2] if path.suffix == ".metadata" else content
            found[name] = (path.is_symlink() and path.readlink(), content, path.stat().st_mode)
    return found


@pytest.mark.parametrize("place", ["cache_dir", "local_dir"])
@pytest.mark.parametrize(
    ("kind", "arguments", "options"),
    [
        ("file", ("org/m", "model.safetensors"), {}),
        ("file", ("org/m", "vocab.txt"), {"subfolder": "sub"}),
        ("file", ("org/m", "config.json"), {"revision": "refs/pr/1", "subfolder": ""}),
        ("file", ("org/d", "rows.csv"), {"repo_type": "dataset", "library_name": "x"}),
        ("file", ("org/gated", "model.safetensors"), {"token": "secret"}),
        ("file", ("org/gated", "config.json"), {"headers": {"authorization": "Bearer secret"}}),
        ("snapshot", ("org/m",), {"max_workers": 2}),
        ("snapshot", ("org/m",), {"allow_patterns": "*.json"}),
        ("snapshot", ("org/m",), {"allow_patterns": ["sub/", "absent"], "ignore_patterns": []}),
        ("snapshot", ("org/m",), {"ignore_patterns": ["*.safetensors"], "force_download": True}),
    ],
)
def test_same_path_and_same_layout(tmp_path, kind, arguments, options, place):
    results = []
    for side, download in zip(("theirs", "ours"), PAIRS[kind], strict=True):
        path = download(*arguments, **options, **{place: tmp_path / side})
        assert isinstance(path, str)
        results.append((Path(path).relative_to(tmp_path / side), layout(tmp_path / side)))
    assert results[0] == results[1] and results[0][1]


@pytest.mark.parametrize(
    ("kind", "arguments", "options"),
    [
        ("file", ("org/none", "config.json"), {}),
        ("file", ("org/m", "absent.json"), {}),
        ("file", ("org/m", "sub"), {}),
        ("file", ("org/m", "config.json"), {"revision": "nope"}),
        ("file", ("org/gated", "model.safetensors"), {}),
        ("file", ("org/gated", "config.json"), {"token": "wrong"}),
        ("file", ("org/m", "config.json"), {"local_files_only": True}),
        ("file", ("not/a/repo", "config.json"), {}),
        ("snapshot", ("org/none",), {}),
        ("snapshot", ("org/m",), {"revision": "nope"}),
        ("snapshot", ("org/gated",), {}),
        ("snapshot", ("org/m",), {"local_files_only": True}),
    ],
)
def test_same_exception(tmp_path, kind, arguments, options):
    raised = []
    for side, download in zip(("theirs", "ours"), PAIRS[kind], strict=True):
        with pytest.raises(Exception) as caught:
            download(*arguments, **options, cache_dir=tmp_path / side)
        response = getattr(caught.value, "response", None)
        raised.append((caught.type, getattr(response, "status_code", None)))
    assert raised[0] == raised[1]


@pytest.mark.parametrize(
    "options", [{"repo_type": "nope"}, {"force_download": True, "local_files_only": True}]
)
def test_wrong_arguments_are_value_errors(options):
    for download in PAIRS["file"]:
        with pytest.raises(ValueError):
            download("org/m", "config.json", **options)
    with pytest.raises(TypeError, match="revison"):
        safe_hf_hub_download("org/m", "config.json", revison="main")


def test_every_argument_of_the_library_is_taken():
    ours = (safe_hf_hub_download, safe_snapshot_download, drop_ins._download)
    assert {name for each in ours for name in inspect.signature(each).parameters} >= ARGUMENTS
    for theirs, _ in PAIRS.values():
        assert set(inspect.signature(theirs).parameters) <= ARGUMENTS


def test_the_call_that_llama_cpp_python_makes(hub):
    options = {"subfolder": ".", "local_dir_use_symlinks": "auto", "resume_download": None}
    path = safe_hf_hub_download("org/m", "model.safetensors", proxies=None, **options)
    hub.log.clear()
    for download in PAIRS["file"]:
        assert Path(download("org/m", "model.safetensors", local_files_only=True)) == Path(path)
    assert hub.log == []


def test_the_library_reads_our_cache(hub, here):
    folder = safe_snapshot_download("org/m")
    hub.log.clear()
    assert hf.snapshot_download("org/m", local_files_only=True) == folder
    assert hf.snapshot_download("org/m") == folder and hub.bytes_sent() == 0
    assert hf.try_to_load_from_cache("org/m", "config.json") == f"{folder}/config.json"
    cache = hf.scan_cache_dir(here.cache)
    assert cache.warnings == [] and [repo.nb_files for repo in cache.repos] == [3]


@pytest.mark.parametrize("options", [{}, {"local_dir": "out"}])
def test_neither_downloads_what_the_other_did(hub, options):
    hf.hf_hub_download("org/m", "config.json", **options)
    safe_hf_hub_download("org/m", "model.safetensors", **options)
    hub.log.clear()
    safe_hf_hub_download("org/m", "config.json", **options)
    hf.hf_hub_download("org/m", "model.safetensors", **options)
    assert hub.bytes_sent() == 0


@pytest.mark.parametrize("options", [{}, {"local_dir": "out"}])
def test_a_bad_file_that_the_library_fetched_is_refused_offline_too(monkeypatch, options):
    path = Path(hf.hf_hub_download("org/bad", "m.gguf", **options))
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        with pytest.raises(ModelRejectedError):
            safe_hf_hub_download("org/bad", "m.gguf", **options)
        with pytest.raises(ModelRejectedError):
            safe_snapshot_download("org/bad", **options)
    assert path.exists()


def test_a_pinned_cached_file_needs_no_request_once_its_commit_is_surveyed(hub):
    path = hf.hf_hub_download("org/m", "model.safetensors")
    for _ in range(2):
        hub.log.clear()
        forget_everything()
        commit = Path(path).parent.name
        assert safe_hf_hub_download("org/m", "model.safetensors", revision=commit) == path
    assert hub.log == []


def test_absence_is_noted_for_loaders_and_a_wrong_note_is_removed(here):
    folder = Path(safe_hf_hub_download("org/m", "config.json")).parent
    with pytest.raises(errors.EntryNotFoundError):
        safe_hf_hub_download("org/m", "absent.json")
    assert hf.try_to_load_from_cache("org/m", "absent.json") is hf._CACHED_NO_EXIST
    (folder.parents[1] / ".no_exist" / folder.name / "model.safetensors").touch()
    path = safe_hf_hub_download("org/m", "model.safetensors")
    assert hf.try_to_load_from_cache("org/m", "model.safetensors") == path


def test_patterns_that_match_nothing_give_an_empty_folder(caplog):
    for patterns in ([], "*.nothing"):
        assert list(Path(safe_snapshot_download("org/m", allow_patterns=patterns)).iterdir()) == []
    assert "No file" in caplog.text


@pytest.mark.skipif(not has_dry_run, reason="dry_run came with huggingface_hub 1.0")
def test_dry_run(here):
    ours = safe_snapshot_download("org/m", dry_run=True)
    assert not here.cache.exists()
    theirs = hf.snapshot_download("org/m", dry_run=True)
    # The library knows no size for a file that is behind a redirect.
    sized = [replace(info, file_size=len(FILES[info.filename])) for info in theirs]
    assert sorted(sized, key=lambda info: info.filename) == ours
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/bad", "m.gguf", dry_run=True)


def test_a_refusal_explains_itself_and_pickles():
    with pytest.raises(ModelRejectedError) as caught:
        safe_hf_hub_download("org/bad", "m.gguf")
    for part in ("org/bad", "m.gguf", "gguf.tensor-data-extent", "cut short", "What to do"):
        assert part in str(caught.value)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.report) == (str(caught.value), caught.value.report)
    assert copy.report.repos[0].files[0].findings[0].code == 311


def test_the_policy_argument_and_the_warning_of_a_file_left_out(hub):
    hub.add("org/both", FILES | {"extra.pkl": models.CODE_PICKLE})
    with pytest.warns(UserWarning, match=r"extra\.pkl"):
        assert not Path(safe_snapshot_download("org/both"), "extra.pkl").exists()
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/both", "extra.pkl")
    path = safe_hf_hub_download("org/both", "extra.pkl", policy=Policy(allow=["pickle.code"]))
    assert Path(path).read_bytes() == models.CODE_PICKLE


def test_progress_counts_every_byte_once():
    bars = []

    class Bar(tqdm):
        def __init__(self, **options):
            super().__init__(file=io.StringIO(), **options)
            bars.append(self)

    safe_snapshot_download("org/m", tqdm_class=Bar)
    total = sum(map(len, FILES.values()))
    assert [(bar.n, bar.total) for bar in bars] == [(total, total)]


@pytest.mark.parametrize(
    ("kind", "arguments", "options"),
    [("file", ("config.json",), {}), ("snapshot", (), {"allow_patterns": "*.json"})],
)
def test_a_partial_snapshot_offline_ends_as_it_does_for_the_library(
    tmp_path, kind, arguments, options
):
    endings = []
    for side in (0, 1):
        cache = tmp_path / str(side)
        PAIRS[kind][side]("org/m", *arguments, **options, cache_dir=cache)
        try:
            path, error = (
                PAIRS["snapshot"][side]("org/m", local_files_only=True, cache_dir=cache),
                None,
            )
        except errors.LocalEntryNotFoundError as raised:
            path, error = raised.snapshot_path, type(raised)
        endings.append((Path(path).relative_to(cache), error))
    assert endings[0] == endings[1]


def test_the_library_takes_a_snapshot_with_skips_for_whole(hub, here):
    hub.add("org/both", FILES | {"extra.pkl": models.CODE_PICKLE})
    earlier = (
        "import huggingface_hub as h; h.snapshot_download('org/both', allow_patterns='*.json')"
    )
    assert here.python("-c", earlier).returncode == 0
    assert safe_snapshot_download("org/both") == hf.snapshot_download(
        "org/both", local_files_only=True
    )


def test_an_egress_limit_is_the_librarys_error_and_never_an_absent_file(hub):
    refusal = Reply(429, {"X-Error-Code": "EgressLimitReached", "X-Error-Message": "Quota spent."})
    hub.faults.append(lambda request, _: refusal if request.kind == "resolve" else None)
    with pytest.raises(OSError, match="Quota spent") as caught:
        safe_hf_hub_download("org/m", "model.safetensors")
    assert caught.type is getattr(errors, "EgressLimitError", errors.HfHubHTTPError)


@pytest.mark.parametrize(("given", "passed"), [({}, None), ({"max_workers": 3}, 3)])
def test_connections_adapt_unless_max_workers_is_given(monkeypatch, given, passed):
    asked, client = [], context.Client
    monkeypatch.setattr(context, "Client", lambda *each: asked.append(each[2]) or client(*each))
    safe_snapshot_download("org/m", **given)
    assert asked == [passed]
