"""Structural verification of GGUF and safetensors files. Standard library only, no I/O."""

from ._arena import Arena, ArenaTooSmallError
from ._codes import Code
from ._profiles import DEFAULT, STRICT, Profile
from ._report import Entry, Report, Summary, Violation
from ._verifiers import GgufVerifier, SafetensorsVerifier, verify_gguf, verify_safetensors

__all__ = [
    "DEFAULT",
    "STRICT",
    "Arena",
    "ArenaTooSmallError",
    "Code",
    "Entry",
    "GgufVerifier",
    "Profile",
    "Report",
    "SafetensorsVerifier",
    "Summary",
    "Violation",
    "verify_gguf",
    "verify_safetensors",
]
