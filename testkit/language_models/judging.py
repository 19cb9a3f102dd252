"""What the checks say about the files of a model, without a gate or a Hub."""

import mmap
from collections.abc import Iterable
from pathlib import Path

from modelvet_hub.formats.inspection import Inspection, RepoView
from modelvet_hub.formats.routing import check_repo
from modelvet_hub.model.findings import Finding
from testkit.inspecting import inspect


def inspected(paths: Iterable[Path]) -> dict[str, Inspection]:
    return {path.name: _inspect(path) for path in paths}


def _inspect(path: Path) -> Inspection:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return inspect(path.name, data)


def findings_on(paths: Iterable[Path]) -> list[Finding]:
    files = inspected(paths)
    across = check_repo(RepoView(files, frozenset(files), complete=False))
    return [it for seen in files.values() for it in seen.findings] + [it for _, it in across]
