"""Replacements for `hf_hub_download` and `snapshot_download` that check before they download."""

from __future__ import annotations

import os
import posixpath
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from traceback import walk_stack
from typing import Any, Literal, overload

from huggingface_hub.errors import EntryNotFoundError

from modelvet_hub.api.context import Folder, make_context
from modelvet_hub.api.hf_compat.call_routing import commit_or_name
from modelvet_hub.api.hf_compat.library_calls import dry_run_info, require_valid_call
from modelvet_hub.api.hf_compat.library_errors import library_error, library_returns_part
from modelvet_hub.api.hf_compat.tqdm_progress import TqdmObserver
from modelvet_hub.api.policy_flags import PolicyFlags
from modelvet_hub.api.pulling import Pulled, pull
from modelvet_hub.hub.settings import hub_settings
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import Denial, HubDenied, UsageError
from modelvet_hub.model.listing import path_fault
from modelvet_hub.model.reports import Outcome
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy.loading import PolicyArgument
from modelvet_hub.policy.policy import Policy
from modelvet_hub.report.public import ModelRejectedError, Report
from modelvet_hub.report.sentences import left_out_warnings, notices
from modelvet_hub.store.cache import CacheStore

Patterns = Iterable[str] | str | None


@overload
def safe_hf_hub_download(
    repo_id: str, filename: str, *, dry_run: Literal[False] = False, **arguments: Any
) -> str: ...
@overload
def safe_hf_hub_download(
    repo_id: str, filename: str, *, dry_run: bool, **arguments: Any
) -> Any: ...
def safe_hf_hub_download(
    repo_id: str,
    filename: str,
    *,
    subfolder: str | None = None,
    policy: PolicyArgument = None,
    allow: Sequence[str] = (),
    convert: bool = False,
    dry_run: bool = False,
    **arguments: Any,
) -> Any:
    """Download one file as `huggingface_hub.hf_hub_download` does, but check it first.

    It takes the library's arguments (`revision`, `repo_type`, `cache_dir`, `local_dir`, `token`,
    `force_download`, `local_files_only` and the rest). `allow` lists rules to waive on top of the
    policy in force, and `policy` replaces that policy with a `Policy` or a file.

    With `convert`, a PyTorch checkpoint that holds only tensors is delivered as safetensors. It may
    be asked for by either name, and the converted file's path is returned.

    A refusal raises `ModelRejectedError`. Other failures raise the library's exceptions.
    """
    typed = f"{subfolder}/{filename}" if subfolder else os.fspath(filename)
    path = posixpath.normpath(typed.replace(os.sep, "/"))  # Windows callers use os.path.join
    if fault := path_fault(path):
        raise UsageError(f"The file name {quoted(typed)} {fault}.")
    selection = Selection((path,), folders=False)
    require_valid_call(repo_id, dry_run)
    flags = PolicyFlags(policy, allow, convert=convert)
    pulled = _download(repo_id, selection, flags, dry_run, **arguments)
    if dry_run:
        return dry_run_info(pulled, pulled.file_named(path) or path)
    return pulled.path


@overload
def safe_snapshot_download(
    repo_id: str, *, dry_run: Literal[False] = False, **arguments: Any
) -> str: ...
@overload
def safe_snapshot_download(repo_id: str, *, dry_run: bool, **arguments: Any) -> Any: ...
def safe_snapshot_download(
    repo_id: str,
    *,
    allow_patterns: Patterns = None,
    ignore_patterns: Patterns = None,
    minimal: bool = False,
    quant: str | None = None,
    policy: PolicyArgument = None,
    allow: Sequence[str] = (),
    convert: bool = False,
    dry_run: bool = False,
    **arguments: Any,
) -> Any:
    """Download a repo as `huggingface_hub.snapshot_download` does, but check every file first.

    It takes the library's arguments, and `allow`, `policy` and `convert` as `safe_hf_hub_download`
    does. `minimal` takes one set of weights, and `quant` one GGUF model, such as "Q4_K_M".

    A pickle or Keras file that the policy refuses is left out if there are other weights. Unless
    it is a copy of them, that gives a `UserWarning`.
    """
    include, exclude = _patterns(allow_patterns), _patterns(ignore_patterns)
    if allow_patterns is not None and not include:
        exclude = ("*",)  # to the library, an empty list allows nothing
    selection = Selection((), include, exclude, quant, minimal=minimal, allow_empty=True)
    require_valid_call(repo_id, dry_run)
    flags = PolicyFlags(policy, allow, convert=convert)
    pulled = _download(repo_id, selection, flags, dry_run, **arguments)
    if dry_run:
        return [dry_run_info(pulled, path) for path in pulled.delivered]
    return pulled.path


def is_there_to_download(repo_id: str, filename: str, policy: Policy, **arguments: Any) -> bool:
    """Tell whether asking for a file would give it or a refusal, without downloading it."""
    selection = Selection((filename,), folders=False)
    try:
        _download(repo_id, selection, PolicyFlags(policy), True, **arguments)
    except EntryNotFoundError:
        return False
    except ModelRejectedError:
        pass  # the download will give the reason
    return True


def _download(
    repo_id: str,
    selection: Selection,
    flags: PolicyFlags,
    dry_run: bool,
    *,
    repo_type: str | None = None,
    revision: str | None = None,
    cache_dir: Folder = None,
    local_dir: Folder = None,
    force_download: bool = False,
    local_files_only: bool = False,
    token: bool | str | None = None,
    endpoint: str | None = None,
    headers: Mapping[str, str] | None = None,
    proxies: Mapping[str, str] | None = None,
    etag_timeout: float | None = None,
    library_name: str | None = None,
    library_version: str | None = None,
    user_agent: Mapping[str, Any] | str | None = None,
    max_workers: int | None = None,
    tqdm_class: Any = None,
    use_auth_token: bool | str | None = None,
    # The library accepts these and ignores them.
    resume_download: object = None,
    force_filename: object = None,
    local_dir_use_symlinks: object = None,
) -> Pulled:
    if max_workers is not None and max_workers < 1:
        raise UsageError("max_workers must be at least 1.")
    address = Address(repo_id, repo_type or "model", commit_or_name(revision), selection.quant)
    settings = hub_settings(
        token=use_auth_token if token is None else token,
        endpoint=endpoint,
        offline=local_files_only,
        etag_timeout=etag_timeout,
        proxies=proxies,
        headers=headers,
        user_agent=_user_agent(library_name, library_version, user_agent),
    )
    with closing(TqdmObserver(tqdm_class)) as observer:
        context = make_context(
            settings, flags, observer, cache_dir=cache_dir, max_connections=max_workers
        )
        pulled = pull(
            context, address, selection, local_dir=local_dir, force=force_download, dry_run=dry_run
        )
    if pulled.verdict.refused:
        raise ModelRejectedError(Report([pulled.report]))
    if library_returns_part(pulled):
        observer.notice(f"{pulled.report.label}: {pulled.report.error}")
    elif pulled.report.outcome is not Outcome.ACCEPTED:
        if not dry_run:
            _note_absence(pulled)
        raise library_error(pulled) from None
    left_out = left_out_warnings(pulled.report)
    for notice in notices(pulled.report):
        if notice in left_out:
            warnings.warn(notice, stacklevel=_frames_to_the_user())
        else:
            observer.notice(notice)
    return pulled


def _frames_to_the_user() -> int:
    """Count the frames up to the first outside this package and the library, for a warning."""
    for level, (frame, _) in enumerate(walk_stack(sys._getframe(1)), start=1):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("modelvet_hub", "huggingface_hub"):
            return level
    return 1


def _note_absence(pulled: Pulled) -> None:
    """Leave the library's marker for a file that the repo lacks, so that loaders stop asking."""
    failure, commit = pulled.verdict.failure, pulled.report.commit
    absent = (
        isinstance(failure, HubDenied)
        and failure.denial is Denial.NO_FILE
        and not pulled.report.files
    )
    if absent and commit and isinstance(pulled.store, CacheStore):
        for name in pulled.verdict.evidence.selection.names:
            pulled.store.mark_absent(commit, name)


def _user_agent(name: str | None, version: str | None, more: Mapping[str, Any] | str | None) -> str:
    parts = [f"{name}/{version}"] if name else []
    parts += [more] if isinstance(more, str) else [f"{k}/{v}" for k, v in (more or {}).items()]
    return "; ".join(parts)


def _patterns(given: Patterns) -> tuple[str, ...]:
    patterns = [given] if isinstance(given, str) else given or ()
    return tuple(os.fspath(pattern).replace("\\", "/") for pattern in patterns)
