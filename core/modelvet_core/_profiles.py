"""Which files are accepted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    name: str


STRICT = Profile("strict")
DEFAULT = Profile("default")
