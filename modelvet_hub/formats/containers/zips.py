"""The check of a zip archive.

Two layouts of zip are formats of their own. The records of a PyTorch checkpoint are judged together
by `pickles/checkpoints.py`, and a Keras model is described by its config. All other members are
judged one by one.
"""

import stat
from collections.abc import Iterable
from dataclasses import replace
from zipfile import ZipInfo

from modelvet_hub.formats import pickles
from modelvet_hub.formats.containers import ZIP_MAGIC
from modelvet_hub.formats.containers.members import Members, unreadable
from modelvet_hub.formats.containers.zip_reader import AMBIGUOUS_DIRECTORY, Damaged, Zip
from modelvet_hub.formats.inspection import Candidate, Inspection, Role
from modelvet_hub.formats.pickles import checkpoints
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.routing import NameHints
from modelvet_hub.formats.sources import OutOfRequests, Unreadable


def inspect(file: Candidate) -> Inspection | None:
    # Zip readers start from the end of a file, so a zip may come after anything else.
    starts_as_zip = file.head.startswith(ZIP_MAGIC)
    if file.kind == "checkpoint" and not (starts_as_zip or file.recognised):
        return None
    search = _Search(file)
    try:
        search.run(Zip(file.source, file.depth))
    except OutOfRequests:
        done = search.members.count
        search.members.unread = f"the members after the first {done:,}" if done else "its members"
    except Unreadable as error:
        # Neither the first slice of a split archive nor the last can be opened by itself.
        is_slice = not (starts_as_zip and (file.kind or search.may_be_unpickled))
        if not (isinstance(error, Damaged) and is_slice and not search.first_is_pickle):
            search.refuse(str(error))
    return search.result()


class _Search:
    def __init__(self, file: Candidate) -> None:
        self.members = Members(file)
        self._file = file
        self._pickle_kind = dict(file.hints.kinds).get("pickle")
        self.may_be_unpickled = self._pickle_kind is not None
        self.first_is_pickle = checkpoints.starts_with_pickle(file.head)
        self._checkpoint: Trace | None = None
        self._keras_config: Inspection | None = None
        self._keras_weights: Inspection | None = None

    def run(self, archive: Zip) -> None:
        entries: Iterable[ZipInfo] = archive.entries()
        roles: set[Role] = set()
        if archive.can_be_listed:
            entries = listed = archive.members
            if checkpoints.is_checkpoint(listed):
                self._checkpoint = Trace()
                checkpoints.trace_checkpoint(archive, self._checkpoint)
                entries = checkpoints.other_members(listed)
            elif (
                not self._file.source.cheap
            ):  # the requests may run out, so take telling names first
                entries = sorted(listed, key=_has_no_telling_name)
            self._compare_directory(archive)
            if len(listed) == 1 and self._pickle_kind == pickles.OPENED_AS_PICKLE:
                roles.add(Role.WEIGHTS)  # pandas unpickles a zip's only member, under any name
        elif self._pickle_kind not in (None, pickles.NAMED_AS_ARRAYS):
            self.refuse("is too large to read to the end")
        elif self._file.head.startswith(ZIP_MAGIC) and archive.directory_is_ambiguous:
            self.refuse(AMBIGUOUS_DIRECTORY)
        for entry in entries:
            self._inspect_member(archive, entry, roles)

    def _compare_directory(self, archive: Zip) -> None:
        """Refuse a zip in which another reader would find other members."""
        listed = archive.members
        first_is_listed = listed and listed[0].header_offset == 0
        if self._file.head.startswith(b"PK\x03\x04") and not first_is_listed:
            first = "a pickle" if self.first_is_pickle else "a member"
            self.refuse(f"starts with {first} that its zip directory leaves out")
        elif (self._file.head.startswith(ZIP_MAGIC) and archive.directory_is_ambiguous) or (
            self.may_be_unpickled and not archive.directory_is_where_stated(len(listed))
        ):
            self.refuse(AMBIGUOUS_DIRECTORY)

    def _inspect_member(self, archive: Zip, entry: ZipInfo, roles: set[Role]) -> None:
        is_link = stat.S_ISLNK(entry.external_attr >> 16)
        self.members.check_name(entry.orig_filename, link=is_link)
        names = [entry.filename]
        if entry.filename != entry.orig_filename.partition("\0")[0]:
            self.members.check_name(entry.filename)  # only some readers take this second name
            names.append(entry.orig_filename)
        if is_link or (entry.filename.endswith("/") and not entry.file_size):
            return
        try:
            content = archive.content(entry)
            found = [self.members.inspect(name, content, roles) for name in names]
        except Unreadable as error:  # one such member must not hide the next
            if self._file.head.startswith(ZIP_MAGIC) or not isinstance(error, Damaged):
                self.members.add(unreadable(error))
            return
        if entry.filename.startswith("model.weights."):
            self._keras_weights = found[0]
        elif entry.filename == "config.json":
            self._keras_config = found[0]

    def refuse(self, reason: str) -> None:
        """Refuse the whole zip. If a loader may take it for a checkpoint, refuse it as one."""
        if self._checkpoint or self.may_be_unpickled or self.first_is_pickle:
            self._checkpoint = self._checkpoint or Trace()
            self._checkpoint.note(reason)
        else:
            self.members.add(unreadable(reason))

    def result(self) -> Inspection:
        found = self.members.result("zip")
        if self._checkpoint:
            findings = (self._checkpoint.finding(), *found.findings)
            unread = found.unread and "the checkpoint's records"
            return Inspection("pickle", findings, unread=unread)
        if (config := self._keras_config) and (weights := self._keras_weights):
            facts = {name: fact for name, fact in config.facts.items() if name == "description"}
            summary = weights.summary | config.summary
            summary.pop("datasets", None)
            return replace(found, format="keras", summary=summary, facts=facts)
        return found


def _has_no_telling_name(entry: ZipInfo) -> bool:
    return not NameHints.of(entry.filename.rpartition("/")[2]).kinds
