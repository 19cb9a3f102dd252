"""Python files. Their code is not judged, but the repo gets a warning that names them."""

from collections.abc import Iterator

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.inspection import Candidate, Inspection, RepoView
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.model.wording import counted, some

FORMAT = Format("script", __name__, lambda name: "python" if name.endswith(".py") else None)


def inspect(file: Candidate) -> Inspection:
    return Inspection("unknown", facts={"script": True})


def check_repo(view: RepoView) -> Iterator[Located]:
    scripts = sorted(path for path, seen in view.inspected.items() if "script" in seen.facts)
    message = (
        f"The repo comes with {counted(len(scripts), 'Python file')} that a loader may run: "
        f"{some(scripts)}."
    )
    yield None, Finding("repo.remote-code", message)
