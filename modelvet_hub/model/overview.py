"""What `show` tells about a repo: the models that it offers, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from modelvet_hub.model.reports import FileReport, Outcome, RepoReport, worst


class Loads(StrEnum):
    """Whether a model should load."""

    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class MemoryEstimate(NamedTuple):
    """The bytes that it takes to run a model with a context of so many tokens."""

    context: int  # 0 if only the weights are counted
    weights: int
    cache: int  # keys and values for the context, and the state of recurrent layers
    work: int  # the buffer for computing one batch, which is known only for llama.cpp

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
    format: str = "gguf"
    # Of an export, whichever are known: opsets, operators, layers, inputs and outputs.
    description: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_export(self) -> bool:
        return self.format not in ("gguf", "safetensors")

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def outcome(self) -> Outcome:
        outcome = worst(file.outcome for file in self.files)
        is_partly_read = self.is_export and self.files[0].outcome is Outcome.UNVERIFIED
        return Outcome.UNVERIFIED if is_partly_read and outcome is Outcome.ACCEPTED else outcome

    @property
    def parameters(self) -> int | None:
        """The number of weights, if every shard's header was read."""
        counts = [file.summary.get("parameters") for file in self.files]
        known = [count for count in counts if isinstance(count, int)]
        if self.is_export:  # its other files hold data or a config
            return max(known, default=None)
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
            key=lambda offer: (
                offer.loads is Loads.YES,
                not offer.is_export,
                bool(offer.architecture),
                offer.size,
            ),
            default=None,
        )
