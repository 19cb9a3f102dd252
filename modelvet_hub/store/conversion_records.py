"""The records of which file was converted to which, in the folder `converted-1` of a store.

    sources/KEY.json      what a source was converted to; KEY stands for its digest and path
    commits/COMMIT/KEY    an empty file: that conversion was delivered for this commit

A local folder holds the converted files themselves like any others. In the cache, the commit's
snapshot holds only the Hub's bytes, so `converted-1` also has:

    blobs/SHA256          a converted file
    snapshots/COMMIT/     the folder to load: links to those blobs, and to the snapshot's files
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from modelvet_hub.model.attestation import Pin
from modelvet_hub.model.conversion import Conversion
from modelvet_hub.model.listing import Entry, is_hex_id, path_fault
from modelvet_hub.store import staging
from modelvet_hub.store.disk import write_atomically

FOLDER = "converted-1"  # the number is the version of the layout and the records


class ConversionRecords:
    """The records in the private folder of a cached repo, or in that of the folder `local_dir`."""

    def __init__(self, private: Path, local_dir: Path | None = None) -> None:
        self.folder = private / FOLDER
        self._local_dir, self._scratch = local_dir, private / staging.FOLDER

    def place_of(self, result: Entry) -> Path:
        """Return the file that holds a conversion's bytes."""
        local_dir = self._local_dir
        return local_dir / result.path if local_dir else self.folder / "blobs" / str(result.etag)

    def get(self, source: Entry) -> Conversion | None:
        """Return the record of a source. Its converted file may have gone or changed since."""
        return self._read(_key(source))

    def delivered(self, commit: str = "*") -> list[Conversion]:
        """List the conversions of one commit, or of all."""
        keys = {marker.name for marker in self.folder.glob(f"commits/{commit}/*")}
        return [found for key in sorted(keys) if (found := self._read(key))]

    def add(self, commit: str, conversion: Conversion) -> None:
        key = _key(conversion.source)
        recorded = self._read(key)
        if not recorded or recorded.result != conversion.result:
            record = {
                "source": _fields(conversion.source),
                "source_sha256": conversion.source_sha256,
                "result": _fields(conversion.result),
                "shards": conversion.shards,
            }
            write_atomically(self.folder / f"sources/{key}.json", json.dumps(record), self._scratch)
        if not (marker := self.folder / "commits" / commit / key).exists():
            write_atomically(marker, "", self._scratch)

    def _read(self, key: str) -> Conversion | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads((self.folder / f"sources/{key}.json").read_bytes())
            source, result = Entry(*record["source"]), Entry(*record["result"])
            if _key(source) == key and is_hex_id(result.etag) and not path_fault(result.path):
                file = self.place_of(result)
                return Conversion(source, record["source_sha256"], result, file, record["shards"])
        return None


def converted_pins(
    pins: Mapping[str, Pin], conversions: Iterable[Conversion], present: Collection[str]
) -> dict[str, Pin]:
    """Restate a lock's or a signature's pins for a folder with the paths `present`.

    What they say of a source goes for the file that this machine converted it to.
    """
    restated = dict(pins)
    for conversion in conversions:
        source, result = conversion.source.path, conversion.result
        if source in pins and pins[source].sha256 == conversion.source_sha256:
            if source not in present and conversion.file.exists():
                del restated[source]
            if result.path in present:
                restated.setdefault(result.path, Pin(result.size, str(result.etag)))
    return restated


def _key(source: Entry) -> str:
    """The path is part of it, since a converted file's metadata names its source."""
    return hashlib.sha256(json.dumps([source.etag, source.path]).encode()).hexdigest()


def _fields(entry: Entry) -> list[object]:
    return [entry.path, entry.size, entry.etag, entry.lfs]
