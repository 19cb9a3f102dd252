"""The checks on arguments, and the result of a dry run, as the installed library has them."""

from __future__ import annotations

from typing import Any

from huggingface_hub import file_download
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from modelvet_hub.api.pulling import Pulled
from modelvet_hub.model.errors import UsageError


def require_valid_call(repo_id: str, dry_run: bool) -> None:
    """Raise what the installed library would raise for these arguments."""
    validate_repo_id(repo_id)
    if dry_run and not hasattr(file_download, "DryRunFileInfo"):
        raise UsageError("dry_run needs huggingface_hub 1.0 or newer. Use audit() instead.")


def dry_run_info(pulled: Pulled, path: str) -> Any:
    """Describe one file as the library's own dry run does."""
    file = pulled.verdict.evidence.files[path].file
    is_cached = bool(file.copy or file.conversion)
    return file_download.DryRunFileInfo(
        commit_hash=pulled.report.commit or "",
        file_size=file.entry.size,
        filename=file.entry.path,
        local_path=str(pulled.folder / pulled.delivered[path]),
        is_cached=is_cached,
        will_download=not is_cached,
    )
