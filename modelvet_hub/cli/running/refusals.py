"""Printing why the gate refused a model, even when a loader has hidden our error in its own."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator

from modelvet_hub.model.reports import RepoReport
from modelvet_hub.report.public import ModelRejectedError, Report

_REMEMBERED = 32  # a server may run for months, and go on being refused


class Refusals:
    """The latest refusals of one process. Any thread may add to them."""

    def __init__(self) -> None:
        self._recent: deque[ModelRejectedError] = deque(maxlen=_REMEMBERED)
        self._shown: deque[str] = deque(maxlen=_REMEMBERED)
        self._lock = threading.RLock()

    def remember(self, error: ModelRejectedError) -> None:
        with self._lock:
            # A copy, since the error's traceback would keep a half-loaded model in memory.
            self._recent.append(ModelRejectedError(error.report))

    def show(self, error: ModelRejectedError) -> None:
        """Print a refusal, unless it was just printed. Clients retry, and loaders ask twice."""
        from modelvet_hub.cli import terminal
        from modelvet_hub.report import text

        with self._lock:
            if str(error) not in self._shown:
                self.remember(error)
                self._shown.append(str(error))
                terminal.stderr().print(text.refusals(error.report.repos))

    def show_report(self, report: RepoReport) -> None:
        self.show(ModelRejectedError(Report([report])))

    def latest(self) -> ModelRejectedError | None:
        return self._recent[-1] if self._recent else None

    def behind(self, error: BaseException) -> ModelRejectedError | None:
        """Return the refusal that caused `error`, if one did.

        diffusers raises its own error from ours. transformers' `pipeline()` keeps no link to ours,
        and only quotes its text.
        """
        with self._lock:
            for cause in causes(error):
                if isinstance(cause, ModelRejectedError):
                    return cause
                for refusal in reversed(self._recent):
                    if str(refusal) in str(cause):
                        return refusal
        return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """List an error, the error that it was raised from, and so on."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
