"""Structural verification of GGUF and safetensors files. Standard library only, no I/O."""

from ._profiles import DEFAULT, STRICT, Profile

__all__ = ["DEFAULT", "STRICT", "Profile"]
