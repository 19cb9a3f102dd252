"""A pull, as the command line, the drop-ins and the guard all make it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from modelvet_hub import gate
from modelvet_hub.api.context import Folder
from modelvet_hub.gate.converting import delivered_to
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.quants import file_for_loader, gguf_models
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import counted
from modelvet_hub.origins.stored import StoredOrigin
from modelvet_hub.policy.policy import selection_under
from modelvet_hub.store.store import Store
from modelvet_hub.system.typed_path import expanded


@dataclass(frozen=True)
class Pulled:
    """How a pull ended, with what a caller needs to find the files or to explain a failure."""

    verdict: gate.Verdict
    store: Store
    offline: bool
    forced: bool

    @property
    def report(self) -> RepoReport:
        return self.verdict.report

    @cached_property
    def delivered(self) -> dict[str, str]:
        """For each file that is not left out, its path in the repo and the path that it gets."""
        files = (file for file in self.report.files if file.outcome is not Outcome.SKIPPED)
        return {file.path: (file.converted or file).path for file in files}

    def file_named(self, name: str) -> str | None:
        """Find the path in the repo of a file that was asked for, perhaps by its converted name."""
        return next((path for path, given in self.delivered.items() if name in (path, given)), None)

    @property
    def folder(self) -> Path:
        """The commit's snapshot, or the folder beside it if any file is converted."""
        return delivered_to(self.store, self.report)

    @property
    def path(self) -> str:
        """The file if just one was named, and otherwise the folder, as `hf download` prints."""
        selection = self.verdict.evidence.selection
        is_one = selection.names_only and len(selection.names) == 1
        file = self.file_named(selection.names[0]) if is_one else None
        return str(self.folder / self.delivered[file] if file else self.folder)

    @property
    def loader_path(self) -> str:
        """The one file to hand a loader. For a split GGUF model, that is its first shard."""
        return str(self.folder / _loader_file(self))


def pull(
    context: gate.Context,
    address: Address,
    selection: Selection,
    *,
    local_dir: Folder = None,
    force: bool = False,
    dry_run: bool = False,
    for_loader: bool = False,
) -> Pulled:
    """Check a repo's files and, unless this is a dry run, deliver them.

    With `for_loader`, a selection that has no one file to hand a loader is wrong usage, and nothing
    is downloaded.
    """
    store = context.store(address, None if local_dir is None else expanded(local_dir).resolve())
    if not dry_run:
        store.recover(context.observer)
    request = gate.Request(
        context.hub(address, store, fresh=force),
        selection_under(context.policy, selection),
        store,
        stand_in=None if force else StoredOrigin(store, address),
    )
    verdict = gate.vet(context, request)
    if for_loader and verdict.report.outcome is Outcome.ACCEPTED:
        _loader_file(Pulled(verdict, store, context.settings.offline, force))
    if not dry_run:
        verdict = gate.deliver(context, verdict, store, fresh=force)
    return Pulled(verdict, store, context.settings.offline, force)


def _loader_file(pulled: Pulled) -> str:
    """Pick the only GGUF model, or else the only safetensors file, or else the only file."""
    paths = list(pulled.delivered.values())
    if model := file_for_loader(paths):
        return model
    if models := gguf_models(paths):
        raise UsageError(
            f"--print-file needs one model, but {len(models)} were selected. Pick one with "
            f"REPO:QUANT. `modelvet-hub show {pulled.report.repo}` compares them."
        )
    candidates = [path for path in paths if path.endswith(".safetensors")] or paths
    if len(candidates) != 1:
        raise UsageError(
            f"--print-file cannot tell which of {counted(len(candidates), 'file')} a loader takes. "
            "Name that file, or drop the flag to get the folder."
        )
    return candidates[0]
