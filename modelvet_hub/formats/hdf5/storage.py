"""The structures in which HDF5 stores things: the superblock, B-trees and heaps.

The layouts are those of the HDF5 File Format Specification, version 3. Whatever is not understood
raises `UnreadableHdf5`, so that a file passes only if all of its objects were seen.
"""

from __future__ import annotations

from collections.abc import Iterator

from modelvet_hub.formats.budget import BYTES_PER_STEP, spend
from modelvet_hub.formats.hdf5 import SIGNATURE
from modelvet_hub.formats.inspection import Source

MAX_BLOCK_BYTES = 32 << 20  # of one header, node or attribute
MAX_TREE_DEPTH = 32

_STEPS_PER_READ = 2
_KEPT_COLLECTIONS = 16


class UnreadableHdf5(Exception):
    """The file is damaged or cannot be followed. The text says why, as a clause."""


class CutShort(UnreadableHdf5):
    """The file is shorter than it says, so the library does not open it."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnreadableHdf5(reason)


def find_superblock(source: Source) -> int | None:
    """Return where the HDF5 data begins. The library looks at 0, 512, 1024, 2048 and so on."""
    start = 0
    while start < source.size:
        if source.read(start, len(SIGNATURE)) == SIGNATURE:
            return start
        start = 2 * start or 512
    return None


class Cursor:
    """Reads the fields of one structure in turn."""

    def __init__(self, file: File, data: bytes, at: int = 0) -> None:
        self._file, self._data, self._at = file, data, at

    def take(self, length: int) -> bytes:
        self._at += length
        require(self._at <= len(self._data), "a structure ends before its last field")
        return self._data[self._at - length : self._at]

    def rest(self) -> bytes:
        return self._data[self._at :]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def length(self) -> int:
        return self.number(self._file.length_bytes)

    def address(self) -> int | None:
        """Return an address, or None for the value that means "not there"."""
        width = self._file.address_bytes
        address = self.number(width)
        return None if address == (1 << 8 * width) - 1 else address


class File:
    """One HDF5 file. Addresses count from `base`, where its superblock is."""

    def __init__(self, source: Source, base: int) -> None:
        self.source, self.base = source, base
        self._seen: set[int] = set()
        self._collections: dict[int | None, dict[int, tuple[int, int]]] = {}
        start = self.read(0, 16)
        version = start[8]
        self.address_bytes, self.length_bytes = start[13:15] if version < 2 else start[9:11]
        widths = {self.address_bytes, self.length_bytes}
        require(version <= 3 and widths <= {2, 4, 8}, "its superblock is of an unknown kind")
        fields = self.at((24, 28, 12, 12)[version], 128)
        stated_base, self.extension, end = fields.address(), fields.address(), fields.address()
        if version < 2:
            fields.take(self.address_bytes + self.length_bytes)  # the driver, and the root's name
        self.root = fields.address()
        needed = (end or 0) - (stated_base or 0) + base
        if needed > source.size:
            raise CutShort(f"it has {source.size:,} of its {needed:,} bytes")

    def read(self, address: int | None, length: int) -> bytes:
        if address is None or self.base + address + length > self.source.size:
            raise UnreadableHdf5("it points past its own end")
        require(0 <= length <= MAX_BLOCK_BYTES, "one of its structures is too large to check")
        spend(_STEPS_PER_READ + length / BYTES_PER_STEP)
        return self.source.read(self.base + address, length)

    def at(self, address: int | None, most: int, signature: bytes = b"") -> Cursor:
        """Start reading a structure of at most `most` bytes, after its signature."""
        data = self.read(address, max(1, min(most, self.source.size - self.base - (address or 0))))
        require(data.startswith(signature), f"a structure lacks its mark {signature[:4].decode()}")
        return Cursor(self, data, len(signature))

    def visit(self, address: int | None) -> int:
        """Note a node of a tree. A second visit would be a loop, or work that is done twice."""
        if address is None or address in self._seen:
            raise UnreadableHdf5("one of its trees is not a tree")
        self._seen.add(address)
        return address

    def symbol_table(self, tree: int | None) -> Iterator[tuple[int, int | None]]:
        """Yield the members of a group in the old layout, as a name's offset and an address."""
        pending = [tree]
        entry_bytes = self.length_bytes + self.address_bytes
        while pending:
            address = self.visit(pending.pop())
            node = self.at(address, 8, b"TREE\0")
            level, count = node.number(1), node.number(2)
            keys = self.at(address + 8 + 2 * self.address_bytes, count * entry_bytes)
            for _ in range(count):
                _, child = keys.length(), keys.address()
                if level:
                    pending.append(child)
                    continue
                leaf = self.visit(child)
                used = self.at(leaf, 8, b"SNOD\1\0").number(2)
                entries = self.at(leaf + 8, used * (entry_bytes + 24))
                for _ in range(used):
                    spend(3)
                    name, target, cached = entries.length(), entries.address(), entries.number(4)
                    entries.take(20)
                    if cached != 2:  # a soft link, which stays inside the file
                        yield name, target

    def local_heap_text(self, heap: int | None, offset: int) -> bytes:
        header = self.at(heap, 32, b"HEAP\0")
        header.take(3 + 2 * self.length_bytes)
        return self.at((header.address() or 0) + offset, 128).rest().partition(b"\0")[0]

    def records(self, tree: int | None) -> Iterator[bytes]:
        """Yield every record of a version 2 B-tree."""
        header = self.at(self.visit(tree), 38, b"BTHD\0")
        _, node_bytes, record_bytes, depth, _ = (header.number(n) for n in (1, 4, 2, 2, 2))
        root, count = header.address(), header.number(2)
        require(record_bytes and depth <= MAX_TREE_DEPTH, "one of its trees is of an unknown kind")
        # A pointer to a child has two counts, each as wide as its largest possible value.
        most = (node_bytes - 10) // record_bytes
        count_bytes, total_bytes = _width_of(most), [0]
        for _ in range(depth):
            pointer = self.address_bytes + count_bytes + total_bytes[-1]
            here = (node_bytes - 10 - pointer) // (record_bytes + pointer)
            most = (here + 1) * most + here
            total_bytes.append(_width_of(most))
        pending = [] if root is None else [(root, count, depth)]
        while pending:
            address, count, depth = pending.pop()
            node = self.at(self.visit(address), node_bytes, b"BTIN\0" if depth else b"BTLF\0")
            node.take(1)
            for _ in range(count):
                spend(2)
                yield node.take(record_bytes)
            for _ in range(count + 1 if depth else 0):
                pending.append((node.address() or 0, node.number(count_bytes), depth - 1))
                node.take(total_bytes[depth - 1])

    def global_object(self, collection: int | None, index: int) -> tuple[int, int]:
        """Return the address and size of a value of variable length, such as most text."""
        if collection not in self._collections:
            if len(self._collections) >= _KEPT_COLLECTIONS:
                self._collections.clear()
            self._collections[collection] = self._read_collection(collection)
        require(index in self._collections[collection], "a text is missing from its heap")
        return self._collections[collection][index]

    def _read_collection(self, address: int | None) -> dict[int, tuple[int, int]]:
        header = self.at(address, 16, b"GCOL\1")
        header.take(3)
        at, end = (address or 0) + 16, (address or 0) + header.length()
        objects: dict[int, tuple[int, int]] = {}
        while at + 16 <= end:
            entry = self.at(at, 16)
            index, _, size = entry.number(2), entry.take(6), entry.length()
            require(index not in objects and (index or size), "one of its heaps is damaged")
            objects[index] = (at + 16, size)
            at += 16 + padded(size) if index else size  # index 0 is the free space
        return objects


class FractalHeap:
    """Where a group with many links, or an object with many attributes, keeps them."""

    def __init__(self, file: File, address: int) -> None:
        self._file = file
        header = file.at(address, 160, b"FRHP\0")
        self._id_bytes, filters, _, largest = (header.number(n) for n in (2, 2, 1, 4))
        require(not filters, "it compresses its list of links or attributes")
        _, self._huge_tree = header.length(), header.address()
        header.take(9 * file.length_bytes + file.address_bytes)
        self._width, self._first_size, self._largest_block = (
            header.number(2),
            header.length(),
            header.length(),
        )
        self._offset_bytes, _ = (header.number(2) + 7) // 8, header.take(2)
        self._root, self._rows = header.address(), header.number(2)
        sizes = (self._width, self._first_size, self._largest_block)
        require(all(size.bit_count() == 1 for size in sizes), "one of its heaps is damaged")
        self._length_bytes = min((self._largest_block.bit_length() + 6) // 8, _width_of(largest))
        self._huge: dict[int, tuple[int | None, int]] | None = None

    def get(self, heap_id: bytes) -> bytes:
        file, fields = self._file, Cursor(self._file, heap_id)
        first = fields.number(1)
        if first >> 4 == 0:
            offset, length = fields.number(self._offset_bytes), fields.number(self._length_bytes)
            return file.read(self._address_of(offset), length)
        if first >> 4 == 2 and self._id_bytes <= 18:  # a tiny object is its own id
            return fields.take((first & 0x0F) + 1)
        require(first >> 4 == 1, "one of its heaps is damaged")
        if self._id_bytes > file.address_bytes + file.length_bytes:
            return file.read(fields.address(), fields.length())
        if self._huge is None:
            self._huge = {}
            for record in file.records(self._huge_tree):
                entry = Cursor(file, record)
                place, number = (entry.address(), entry.length()), entry.length()
                require(self._huge.setdefault(number, place) == place, "a heap is damaged")
        return file.read(*self._huge.get(fields.number(min(self._id_bytes - 1, 8)), (None, 0)))

    def _address_of(self, offset: int) -> int:
        """Follow the table of blocks, whose rows double in size from the third on."""
        file, block, is_table = self._file, self._root, self._rows > 0
        for _ in range(MAX_TREE_DEPTH):
            if block is None:
                break
            if not is_table:
                file.at(block, 5, b"FHDB\0")
                return block + offset
            file.at(block, 5, b"FHIB\0")
            row = (offset // (self._first_size * self._width)).bit_length()
            size = self._first_size << max(row - 1, 0)
            column, offset = divmod(offset - (size * self._width if row else 0), size)
            entry = 5 + self._offset_bytes + (1 + row * self._width + column) * file.address_bytes
            block, is_table = file.at(block + entry, 8).address(), size > self._largest_block
        raise UnreadableHdf5("one of its heaps is damaged")


def padded(length: int) -> int:
    return length + -length % 8


def _width_of(largest: int) -> int:
    return max(largest.bit_length() - 1, 0) // 8 + 1
