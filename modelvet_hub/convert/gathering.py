"""Reading a tensor's elements in row-major order, whatever its strides, in bounded memory.

The output is made one block at a time. A block is filled from tiles, each small enough that all of
its elements lie in one read of the source. Within a tile, `memoryview` copies one line of elements
at a time, so the loop over single elements runs in C.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from operator import mul
from typing import Literal

from modelvet_hub.convert.values import Tensor

CHUNK_BYTES = 1 << 20  # of a contiguous tensor
BLOCK_BYTES = 16 << 20
TILE_BYTES = 4 << 20

_BYTES_PER_STEP = 2000  # what is read in about the time that a line takes to set up
_STEPS_PER_TILE = 20
_CONTIGUOUS_BONUS = 16  # a line without gaps is copied about this much faster
_FORMATS: dict[int, Literal["B", "H", "I", "Q"]] = {1: "B", 2: "H", 4: "I", 8: "Q"}

Read = Callable[[int, int], bytes]  # takes an offset in the storage and a length
Box = tuple[tuple[int, ...], tuple[int, ...]]  # its first corner and its extents


def elements(tensor: Tensor, read: Read) -> Iterator[bytes | bytearray]:
    """Yield the bytes that the tensor would have if it were contiguous."""
    if not tensor.size:
        return
    view = _View(tensor)
    if view.is_contiguous:
        start = tensor.offset * tensor.width
        for done in range(0, tensor.size, CHUNK_BYTES):
            yield read(start + done, min(CHUNK_BYTES, tensor.size - done))
    else:
        for corner, extents in _boxes(view.shape, view.block):
            yield view.gather(tensor.offset + _dot(corner, view.strides), extents, read)


def steps_to_gather(tensor: Tensor) -> int:
    """Estimate the work of `elements` beyond a plain copy. A step is about a microsecond."""
    if not tensor.size or (view := _View(tensor)).is_contiguous:
        return 0
    tiles = _count(view.shape, view.block) * _count(view.block, view.tile)
    lines = math.prod(view.tile) // view.tile[view.line]
    return tiles * (_STEPS_PER_TILE + lines + view.span(view.tile) // _BYTES_PER_STEP)


class _View:
    """A tensor with as few dimensions as describe it, and the sizes of its blocks and tiles."""

    def __init__(self, tensor: Tensor) -> None:
        self._width = tensor.width
        self.shape, self.strides = _simplified(tensor)
        self.is_contiguous = self.strides in ([], [1])
        if self.is_contiguous:
            return
        self.block: list[int] = []
        room = BLOCK_BYTES // tensor.width
        for extent in reversed(self.shape):
            self.block.insert(0, max(1, min(extent, room)))
            room //= extent
        axes = range(len(self.shape))
        self.tile = list(self.block)
        while self.span(self.tile) > TILE_BYTES:
            widest = max(axes, key=lambda axis: (self.tile[axis] - 1) * self.strides[axis])
            self.tile[widest] = (self.tile[widest] + 1) // 2
        bonus = {axes[-1]: _CONTIGUOUS_BONUS} if self.strides[-1] == 1 else {}
        self.line = max(axes, key=lambda axis: self.tile[axis] * bonus.get(axis, 1))

    def span(self, extents: Sequence[int]) -> int:
        """Count the bytes of the source from a box's first element to its last."""
        return (1 + _dot([extent - 1 for extent in extents], self.strides)) * self._width

    def gather(self, start: int, block: Sequence[int], read: Read) -> bytearray:
        """Fill the block whose first element is the storage's element `start`."""
        kind = _FORMATS[self._width]
        result = bytearray(math.prod(block) * self._width)
        places = [math.prod(block[axis + 1 :]) for axis in range(len(block))]
        for corner, extents in _boxes(block, self.tile):
            data = read((start + _dot(corner, self.strides)) * self._width, self.span(extents))
            source = memoryview(data).cast(kind)
            target = memoryview(result).cast(kind)[_dot(corner, places) :]
            count, stride, gap = extents[self.line], self.strides[self.line], places[self.line]
            others = [range(1 if axis == self.line else n) for axis, n in enumerate(extents)]
            for position in product(*others):
                first, place = _dot(position, self.strides), _dot(position, places)
                if stride:
                    line = source[first : first + count * stride : stride]
                else:
                    line = memoryview(source[first : first + 1].tobytes() * count).cast(kind)
                target[place : place + count * gap : gap] = line
        return result


def _simplified(tensor: Tensor) -> tuple[list[int], list[int]]:
    """Drop the dimensions of one element, and join those that follow on from each other."""
    shape: list[int] = []
    strides: list[int] = []
    for extent, stride in zip(tensor.shape, tensor.strides, strict=True):
        if extent > 1 and shape and strides[-1] == extent * stride:
            shape[-1], strides[-1] = shape[-1] * extent, stride
        elif extent > 1:
            shape.append(extent)
            strides.append(stride)
    return shape, strides


def _boxes(whole: Sequence[int], part: Sequence[int]) -> Iterator[Box]:
    """Cut `whole` into boxes of at most `part`, in row-major order."""
    for corner in product(*map(range, [0] * len(whole), whole, part)):
        yield corner, tuple(min(p, w - c) for p, w, c in zip(part, whole, corner, strict=True))


def _count(whole: Sequence[int], part: Sequence[int]) -> int:
    return math.prod(-(-w // p) for w, p in zip(whole, part, strict=True))


def _dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(map(mul, left, right))
