"""Running the checks on bytes in memory."""

from modelvet_core import DEFAULT
from modelvet_hub.formats.inspection import Inspection, RepoView
from modelvet_hub.formats.routing import NameHints, check_repo, inspect_as
from testkit.memory import MemorySource


def inspect_source(name: str, source, roles=frozenset()) -> Inspection:
    return inspect_as(NameHints.of(name, roles), source, DEFAULT)


def inspect(name: str, data: bytes, roles=frozenset()) -> Inspection:
    """Inspect as the gate does: by requests, and again from the disk if that left part unread."""
    found = inspect_source(name, MemorySource(data), roles)
    if found.unread:
        found = inspect_source(name, MemorySource(data, cheap=True), roles)
        assert not found.unread
    return found


def rules(name: str, data: bytes, roles=frozenset()) -> list[str]:
    return [finding.rule for finding in inspect(name, data, roles).findings]


def message(name: str, data: bytes) -> str:
    (finding,) = inspect(name, data).findings
    return finding.message


def requests(name: str, data: bytes) -> int:
    source = MemorySource(data)
    inspect_source(name, source)
    return source.requests


def across(files: dict[str, bytes], unselected=(), complete=True) -> list:
    """What the checks that span files find, each with its path."""
    inspected = {path: inspect(path.rpartition("/")[2], data) for path, data in files.items()}
    return check_repo(RepoView(inspected, frozenset({*files, *unselected}), complete))
