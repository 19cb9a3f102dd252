"""What `show` tells about a repo: the models that it offers, side by side."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from modelvet_hub.model.reports import FileReport, Outcome, RepoReport, worst


class Loads(StrEnum):
    """Whether a model should load."""

    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class MemoryEstimate(NamedTuple):
    """The bytes that llama.cpp takes to run a model with a context of so many tokens."""

    context: int
    weights: int
    cache: int  # keys and values for the context, and the state of recurrent layers
    work: int  # the buffer for computing one batch

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.work


@dataclass(frozen=True)
class ModelChoice:
    """One set of weights that a user might take, such as one quantisation with all its shards."""

    name: str  # its tag if that tells it from the others, or else its path
    files: list[FileReport]
    loads: Loads
    architecture: str | None = None
    context_length: int | None = None  # that the model was trained for
    memory: MemoryEstimate | None = None

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def outcome(self) -> Outcome:
        return worst(file.outcome for file in self.files)

    @property
    def parameters(self) -> int | None:
        """The number of weights, if every shard's header was read."""
        counts = [file.summary.get("parameters") for file in self.files]
        known = [count for count in counts if isinstance(count, int)]
        return sum(known) if len(known) == len(counts) else None


@dataclass(frozen=True)
class Overview:
    report: RepoReport
    offers: list[ModelChoice]  # the smallest first
    companions: list[FileReport]  # projectors, drafts and importance matrices
    llama_cpp: str  # the build that the load checks are for

    @property
    def main(self) -> ModelChoice | None:
        """The offer that stands for the repo: the largest of those that say the most."""
        return max(
            self.offers,
            key=lambda offer: (offer.loads is Loads.YES, bool(offer.architecture), offer.size),
            default=None,
        )
