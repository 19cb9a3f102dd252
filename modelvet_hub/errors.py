"""The ways a command ends without a verdict."""


class UsageError(ValueError):
    """The caller's arguments, list, policy or lock file are wrong."""


class CouldNotCheck(Exception):
    """The network, access rights or the disk kept the gate from reaching a verdict."""
