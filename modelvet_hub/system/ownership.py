"""Telling the user's own settings from files that came with a model."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

# Where the Hub client keeps its records inside a `local_dir`.
LOCAL_DIR_RECORDS = Path(".cache", "huggingface")
CACHED_REPO = re.compile(r"(model|dataset|space|kernel)s--(.+)")
_HUB_HOST = re.compile(r"(.+\.)?(huggingface\.co|hf\.co)\.?")
_REMOTE_URL = re.compile(r'(?im)^\s*url\s*=\s*"?([^\s"]+)')


def download_record(local_dir: Path, relative: str) -> Path:
    return local_dir / LOCAL_DIR_RECORDS / "download" / f"{relative}.metadata"


def came_with_a_model(path: Path, scanned: Iterable[Path] = ()) -> bool:
    """Whether a file was downloaded or cloned from a repo, or lies in a folder being scanned."""
    path = path.absolute().parent.resolve() / path.name
    if any(path.is_relative_to(folder.resolve()) for folder in scanned):
        return True
    return was_downloaded(path) or any(map(is_hub_clone, path.parents))


def was_downloaded(path: Path) -> bool:
    """Whether a file is in a snapshot of the Hub cache, or has a record in a local folder."""
    return any(
        holds_snapshots(folder)
        or os.path.lexists(download_record(folder, path.relative_to(folder).as_posix()))
        for folder in path.parents
    )


def holds_snapshots(folder: Path) -> bool:
    """Whether this is a cached repo's folder of snapshots, or that of their converted forms."""
    return folder.name == "snapshots" and bool(CACHED_REPO.fullmatch(repo_above(folder).name))


def repo_above(snapshots: Path) -> Path:
    """Return the cached repo's folder to which a folder of snapshots belongs."""
    is_converted = snapshots.parts[-3:-1] == (".modelvet", "converted-1")
    return snapshots.parents[2] if is_converted else snapshots.parent


def is_hub_clone(folder: Path) -> bool:
    """Whether a folder is a git checkout's root, with the Hub or the endpoint as a remote."""
    git = folder / ".git"
    with suppress(OSError):
        if git.is_file():  # a submodule or a worktree, which names its real folder
            git = folder / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
            if (git / "commondir").is_file():
                git /= os.fsdecode((git / "commondir").read_bytes()).strip()
        config = (git / "config").read_text("utf-8", "replace")
        return any(map(_is_on_the_hub, _REMOTE_URL.findall(config)))
    return False


def _is_on_the_hub(url: str) -> bool:
    with suppress(ValueError):
        # git reads "git@hf.co:org/model" as an ssh address.
        remote = urlsplit(url if "://" in url else f"ssh://{url.replace(':', '/', 1)}")
        if _HUB_HOST.fullmatch(remote.hostname or ""):
            return True
        endpoint = urlsplit(os.environ.get("HF_ENDPOINT") or "https://huggingface.co")
        # A registry may share its host with the team's own git server.
        ports = {None if port in (80, 443) else port for port in (remote.port, endpoint.port)}
        return (
            remote.hostname == endpoint.hostname
            and (len(ports) == 1 or remote.scheme == "ssh")
            and remote.path.startswith(f"{endpoint.path.rstrip('/')}/")
        )
    return False
