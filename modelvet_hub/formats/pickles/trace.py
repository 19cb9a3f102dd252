"""The record of what the pickles in one file would do if they were loaded, and its finding."""

import re
from dataclasses import dataclass, field

from modelvet_hub.formats.pickles.allowed import ALLOWED, Import
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import some

_NAME = re.compile(r"[\w.-]+")


@dataclass
class Trace:
    imports: dict[Import, None] = field(default_factory=dict)  # in order of appearance
    oddity: str | None = None  # the first thing that plain data would not do; goes on from "it"
    storages: dict[str, int] = field(default_factory=dict)  # each tensor storage's size in bytes
    calls: bool = False  # whether an import is called with arguments
    torchscript: bool = False
    finished: int = 0  # how many pickles were read up to their STOP
    gave_up: bool = False  # whether the check stopped where a loader might go on
    opcodes: int = 0
    kept_bytes: int = 0  # of the opcodes' arguments

    def note(self, oddity: str) -> None:
        self.oddity = self.oddity or oddity

    @property
    def imports_a_real_name(self) -> bool:
        """Random bytes can spell the import opcode, but not a module and a name after it."""
        return any(
            _NAME.fullmatch(module) and _NAME.fullmatch(name) for module, name in self.imports
        )

    def finding(self) -> Finding:
        imports = [str(name) for name in self.imports]
        rule = "pickle.code"
        if foreign := [str(name) for name in self.imports if name not in ALLOWED]:
            script = " and holds TorchScript code" if self.torchscript else ""
            message = (
                f"This pickle can run code as it is loaded: it imports {some(foreign)}{script}."
            )
        elif self.oddity is not None:
            seen = f" (imports seen: {some(imports, 3)})" if imports else ""
            message = f"This file may run code as it is loaded: it {self.oddity}{seen}."
        else:
            rule = "pickle.tensors-only"
            what = f"only what rebuilds tensors and data: {some(imports)}" if imports else "nothing"
            message = f"This file is a pickle, though it imports {what}."
        return Finding(rule, message, imports=tuple(imports))
