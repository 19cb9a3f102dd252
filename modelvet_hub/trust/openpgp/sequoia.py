"""Stands in for pysequoia, the library that does all the OpenPGP cryptography.

It is optional, so it is imported when one of its names is first used, as in `sequoia.Cert`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from modelvet_hub.trust.signature_check import require

if TYPE_CHECKING:
    from pysequoia import Cert as Cert
    from pysequoia import PySigner as PySigner
    from pysequoia import Sig as Sig
    from pysequoia import SignatureMode as SignatureMode
    from pysequoia import Tsk as Tsk
    from pysequoia import packet as packet
    from pysequoia import sign as sign
    from pysequoia import verify as verify
else:  # type checkers would take any misspelt name for one of the library's

    def __getattr__(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        require("pysequoia")
        if name == "packet":
            return import_module("pysequoia.packet")
        return getattr(import_module("pysequoia"), name)


def cause(error: RuntimeError) -> str:
    """Give the reason for a failure. Each is a RuntimeError, and may hold a Rust backtrace too."""
    return str(error).partition("\n")[0].rstrip(".")
