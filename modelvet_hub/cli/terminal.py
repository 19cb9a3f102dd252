"""The screen: consoles, notices and progress bars.

Progress and notices go to stderr. rich's progress module is slow to load, so it is imported only
when there is a terminal to draw a bar on.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import IO, TYPE_CHECKING, Any, Self

from rich.console import Console

from modelvet_hub.model.observer import Observer
from modelvet_hub.model.wording import counted, human_size, quoted
from modelvet_hub.report.blocks import Indented, labelled, plain

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_MAX_FILE_BARS = 6
_OWN_BAR_BYTES = 8 << 20


class _Console(Console):
    def __init__(self, stderr: bool) -> None:
        super().__init__(stderr=stderr, highlight=False, markup=False, emoji=False)

    def print(self, *objects: Any, **options: Any) -> None:
        """Print without cropping, because a command to copy may be wider than the screen."""
        super().print(*objects, **{"crop": False, **options})

    def on_broken_pipe(self) -> None:
        """Carry on in silence. rich would exit with 1, which here means "rejected"."""
        discard_output(self.file)


def stdout() -> Console:
    return _Console(stderr=False)


def stderr() -> Console:
    return _Console(stderr=True)


def discard_output(stream: IO[str]) -> None:
    """Send all that is still written to a closed pipe to the null device instead."""
    with open(os.devnull, "wb") as null:  # noqa: PTH123 - a device, not a path
        os.dup2(null.fileno(), stream.fileno())


def show_error(message: str) -> None:
    for line in message.split("\n"):
        stderr().print(labelled("error:", line, "bold red"), soft_wrap=True)


class TerminalObserver(Observer):
    """Shows bars on a terminal. A log gets only notices, and one line when the download starts."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = stderr()
        self._quiet = quiet
        self._animated = not quiet and sys.stderr.isatty() and not _bars_disabled()
        self._lock = threading.RLock()
        self._progress: Progress | None = None
        self._total: TaskID | None = None
        self._bars: dict[str, TaskID] = {}
        self._left: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._last_notice = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._stop()
        if kind is KeyboardInterrupt and self._left:
            self.notice("Interrupted. Run the same command again to resume.")

    def notice(self, text: str) -> None:
        if not self._quiet:
            self.warning(text)

    def warning(self, text: str) -> None:
        with self._lock:
            if text != self._last_notice:  # threads often fail together
                self._console.print(Indented(plain(text, "yellow")))
            self._last_notice = text

    def checking(self, total: int) -> None:
        self._start("Checking", total, 0, in_bytes=False)

    def checked(self) -> None:
        with self._lock:
            if self._progress and self._total is not None:
                self._progress.advance(self._total)

    def reusing(self, path: str) -> None:
        self.notice(f"Building {quoted(path)} from an earlier revision that is on disk.")

    def downloading(self, sizes: dict[str, int], resumed: dict[str, int]) -> None:
        total, done = sum(sizes.values()), sum(resumed.values())
        title = counted(len(sizes), "file")
        if done:
            self.notice(f"Resuming: {human_size(done)} of {human_size(total)} is already here.")
        elif not self._animated and not self._quiet:
            self._console.print(plain(f"Downloading {title}, {human_size(total)}."))
        self._start(next(iter(sizes)) if len(sizes) == 1 else title, total, done, in_bytes=True)
        self._sizes = sizes if len(sizes) > 1 else {}
        self._left = {path: size - resumed[path] for path, size in sizes.items()}

    def received(self, path: str, count: int) -> None:
        if not self._animated:
            return
        with self._lock:
            progress, size = self._progress, self._sizes.get(path, 0)
            if progress is None or self._total is None:
                return
            progress.advance(self._total, count)
            if (
                path not in self._bars
                and size >= _OWN_BAR_BYTES
                and len(self._bars) < _MAX_FILE_BARS
            ):
                done = size - self._left[path]
                self._bars[path] = progress.add_task(_short(path), total=size, completed=done)
            self._left[path] -= count
            if path in self._bars:
                progress.advance(self._bars[path], count)
                if self._left[path] <= 0:
                    progress.remove_task(self._bars.pop(path))

    def _start(self, title: str, total: int, done: int, *, in_bytes: bool) -> None:
        if not self._animated:
            return
        from rich import progress

        self._stop()
        figures = (
            (
                progress.DownloadColumn(),
                progress.TransferSpeedColumn(),
                progress.TimeRemainingColumn(),
            )
            if in_bytes
            else (progress.MofNCompleteColumn(),)
        )
        with self._lock:
            self._progress = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                *figures,
                console=self._console,
                transient=True,
                redirect_stdout=False,
            )
            self._total = self._progress.add_task(_short(title), total=total, completed=done)
            self._progress.start()

    def _stop(self) -> None:
        with self._lock:
            if self._progress:
                self._progress.stop()
            self._progress, self._bars = None, {}


def _short(name: str) -> str:
    shown = plain(name).plain
    return shown if len(shown) <= 28 else f"...{shown[-25:]}"


def _bars_disabled() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_DISABLE_PROGRESS_BARS)
