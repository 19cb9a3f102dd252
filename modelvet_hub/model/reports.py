"""What the gate reports about a repo and its files. Every output is drawn from these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from modelvet_hub.model.conversion import Converted
from modelvet_hub.model.findings import Finding


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    UNVERIFIED = "unverified"
    SKIPPED = "skipped"
    REJECTED = "rejected"
    ERROR = "error"


@dataclass
class FileReport:
    path: str
    size: int
    format: str = "unknown"
    outcome: Outcome = Outcome.ERROR  # never a pass until something says so
    findings: list[Finding] = field(default_factory=list)
    bytes_read: int = 0  # to reach the verdict; the download is not counted
    local_path: str | None = None  # the copy that was read, if not the Hub's
    sha256: str | None = None
    summary: dict[str, str | int] = field(default_factory=dict)
    error: str | None = None
    left_out: str | None = None  # why a skipped file is not delivered, as a phrase
    signed: bool = False  # a trusted signature lists this very digest
    listed_digest: bool = False  # the Hub, or a record of its download, gives it a digest
    downloaded: int | None = None  # bytes that a pull fetched; 0 if another file has the same ones
    reused: int = 0  # bytes that a pull took from an earlier revision on disk, and did not fetch
    convertible: bool = False  # it is refused, and --convert would deliver it as safetensors
    converted: Converted | None = None  # the safetensors file that is delivered in its place


@dataclass
class RepoReport:
    repo: str
    revision: str | None = None
    commit: str | None = None
    selection: str | None = None  # the quant tag or path that an audit was asked about
    files: list[FileReport] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    error: str | None = None
    signer: str | None = None
    hashed: bool = False  # whether whole files were compared with their digests
    path: str | None = None  # where the files are on disk
    origin: tuple[str, int] | None = None  # the list file and line that named the repo
    license: str | None = None  # for display; the policy judges the next two
    licenses: tuple[str, ...] = ()  # the ids that the model card gives, or else a GGUF file
    license_name: str | None = None  # the card's free text beside "other", which is never an id
    base_models: tuple[str, ...] = ()  # the repos that the card says this one was made from
    contents: str | None = None  # see `Listing.contents`; an approval of the whole repo holds it
    hub_id: str | None = None  # the Hub's own id of the repo; a ban holds it
    endpoint: str | None = None  # the Hub or mirror that listed it, if known
    quarantined: list[str] = field(default_factory=list)  # the files that a scan has moved away
    contact: str | None = None  # whom the policy says to ask about a refusal

    @property
    def outcome(self) -> Outcome:
        outcomes = [file.outcome for file in self.files]
        if any(finding.blocks for finding in self.findings):
            outcomes.append(Outcome.REJECTED)
        if self.error is not None:
            outcomes.append(Outcome.ERROR)
        return worst(outcomes)

    @property
    def label(self) -> str:
        """What was asked for, short enough for a table."""
        revision = f"@{self.revision}" if self.revision not in (None, "main") else ""
        return f"{self.repo}{revision}{f':{self.selection}' if self.selection else ''}"

    @property
    def is_on_the_hub(self) -> bool:
        """Whether `repo` is a repo's name, and not the path of a scanned file or folder."""
        return bool(self.revision or self.commit) and self.repo != self.path

    def all_errors(self) -> Iterator[tuple[FileReport | None, str]]:
        if self.error is not None:
            yield None, self.error
        for file in self.files:
            if file.error is not None:
                yield file, file.error

    def all_findings(self) -> Iterator[tuple[FileReport | None, Finding]]:
        for finding in self.findings:
            yield None, finding
        for file in self.files:
            for finding in file.findings:
                yield file, finding


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """A refusal wins over an error, and either wins over a pass."""
    seen = set(outcomes)
    for outcome in (Outcome.REJECTED, Outcome.ERROR):
        if outcome in seen:
            return outcome
    return Outcome.ACCEPTED
