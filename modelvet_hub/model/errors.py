"""The ways a command ends without a verdict."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto


class UsageError(ValueError):
    """The caller's arguments, list, policy or lock file are wrong."""


class CouldNotCheck(Exception):
    """The network, access rights or the disk kept the gate from reaching a verdict."""


class Unreachable(CouldNotCheck):
    """The Hub did not answer, or may not be asked, and nothing on disk stands in for it."""


class Incomplete(CouldNotCheck):
    """What is on disk passed, but is known to be only part of what was asked for."""


class Denial(Enum):
    NO_REPO = auto()
    NO_REVISION = auto()
    NO_FILE = auto()
    GATED = auto()
    DISABLED = auto()
    OTHER = auto()
    EGRESS_LIMIT = auto()


class HubDenied(CouldNotCheck):
    """The Hub answered, and the answer was no."""

    def __init__(
        self,
        message: str,
        denial: Denial = Denial.OTHER,
        status: int = 404,
        headers: Mapping[str, str] | None = None,
        reason: str = "",
    ) -> None:
        super().__init__(message)
        self.denial = denial
        self.status = status
        self.headers = dict(headers or {})
        self.reason = reason  # the Hub's own words, as inert text


class RefusedByServer(CouldNotCheck):
    """The endpoint is a modelvet-hub server, and its gate said no. Ours reports that refusal."""

    def __init__(self, reasons: Sequence[tuple[str, str]], host: str, contact: str | None) -> None:
        super().__init__(" ".join(message for _, message in reasons))
        self.reasons = reasons  # the id and the message of each rule, as inert text
        self.host, self.contact = host, contact


class WrongBytes(Exception):
    """A file's bytes are not those its listing promises: a refusal, not a failure."""


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, CouldNotCheck | ValueError | OSError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}"
