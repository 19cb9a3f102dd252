"""How the gate tells a front end what is going on. Any thread may call it."""

import logging

from modelvet_hub.model.wording import visible

logger = logging.getLogger("modelvet_hub")


class Observer:
    """Logs notices and shows no progress."""

    def notice(self, text: str) -> None:
        """Say something that is good to know. `--quiet` hides it."""
        logger.warning("modelvet-hub: %s", visible(text))

    def warning(self, text: str) -> None:
        """Say something that bears on the verdict. Even `--quiet` shows it."""
        self.notice(text)

    def hint(self, text: str) -> None:
        """Suggest a better way to ask for the files that are about to be fetched."""
        self.notice(text)

    def checking(self, total: int) -> None:
        """This many files or repos are about to be checked."""

    def checked(self) -> None:
        """One of them is done."""

    def reusing(self, path: str) -> None:
        """A file is about to be built from the tensor data of an earlier revision."""

    def downloading(self, sizes: dict[str, int], resumed: dict[str, int]) -> None:
        """These files are about to be fetched, some with bytes left by an earlier run."""

    def received(self, path: str, count: int) -> None:
        """More bytes of a file have arrived."""


class NoticesOnly(Observer):
    """Passes on notices and warnings alone, for a caller that counts its progress in repos."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def notice(self, text: str) -> None:
        self._observer.notice(text)

    def warning(self, text: str) -> None:
        self._observer.warning(text)

    def hint(self, text: str) -> None:
        """Nothing is about to be fetched."""
