"""Reading compressed data as a source, in bounded memory however much it unpacks to."""

from __future__ import annotations

import bz2
import copy
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.inspection import HEAD_BYTES, Source
from modelvet_hub.formats.sources import Unreadable, read_in_chunks

MAX_DICTIONARY_BYTES = 136 << 20  # halved for each container around the data, three times at most

_PIECE_BYTES = 64 << 10
_KEPT_BYTES = 2 << 20  # of the latest output, for a check that looks back a little
_FIRST_STRIDE, _MAX_BOOKMARKS = 2 << 20, 64
_OUTPUT_BYTES_PER_STEP = 256
_BZ2_BLOCK_STEPS = 5000  # bz2 decodes up to 900 kB before it gives its first byte
_ZLIB_METHODS = ("gzip", "zlib", "deflate")
# What may lie between two streams. For LZMA that includes headers that declare no content, which
# is how a run of zeros reads: a loader goes on to whatever follows them.
_PADDING = {
    "gzip": re.compile(rb"\0*"),
    **dict.fromkeys(("xz", "lzma"), re.compile(rb"\0+(?=\xfd7zXZ)|(?:.{5}\0{13})*", re.DOTALL)),
}


class _Damaged(Exception):
    pass


class Decompressed:
    """The content of compressed data, unpacked only as far as it is asked for.

    `method` is gzip, zlib, deflate, bz2, xz, lzma or zstd. Damage ends the content, as it would
    end a load. Reading far back means unpacking again, so two decoders are kept: one can stay at a
    zip's directory while the other follows its members.
    """

    size_is_known = False

    def __init__(self, method: str, packed: Source, depth: int = 0) -> None:
        self.cheap = packed.cheap
        self._decoders: list[_Decoder] = []
        # Places to start again from. Only zlib's state can be copied in the middle of a stream.
        self._bookmarks = [_Decoder(method, packed, MAX_DICTIONARY_BYTES >> min(depth, 3))]
        self._stride = _FIRST_STRIDE if method in _ZLIB_METHODS else sys.maxsize
        self._damaged_after = self._end = sys.maxsize
        self.head = self.read(0, HEAD_BYTES)
        if method == "bz2" and len(self.head) == HEAD_BYTES:
            spend(_BZ2_BLOCK_STEPS)

    @property
    def size(self) -> int:
        self.read(sys.maxsize - 1, 1)
        return self._end

    def read(self, offset: int, length: int) -> bytes:
        if offset >= self._end:
            return b""
        decoder = self._decoder_for(offset)
        while decoder.position < min(offset + length, self._end):
            # A call that meets damage loses its output, so the last of it is fetched bytewise.
            most = _PIECE_BYTES if decoder.position else HEAD_BYTES
            try:
                if not decoder.advance(max(1, min(most, self._damaged_after - decoder.position))):
                    self._end = decoder.position
            except _Damaged:
                if self._damaged_after == sys.maxsize:
                    self._damaged_after = decoder.position
                    self._decoders.remove(decoder)
                    return self.read(offset, length)
                self._end = decoder.position
            decoder.forget_before(min(offset, decoder.position - _KEPT_BYTES))
            self._bookmark(decoder)
        index = offset - decoder.start
        return bytes(decoder.output[index : index + length])

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        return read_in_chunks(self, start, end)

    def _decoder_for(self, offset: int) -> _Decoder:
        """Return the decoder that has the least to unpack before it reaches `offset`."""
        behind = [each for each in (*self._decoders, *self._bookmarks) if each.start <= offset]
        nearest = max(behind, key=lambda decoder: decoder.position)
        if nearest not in self._decoders:
            nearest = nearest.fork()
            leader = sorted(self._decoders, key=lambda decoder: decoder.position)[-1:]
            self._decoders = [*leader, nearest]
        return nearest

    def _bookmark(self, decoder: _Decoder) -> None:
        if self._bookmarks[-1].position + self._stride <= decoder.position < self._damaged_after:
            self._bookmarks.append(decoder.fork())
            if len(self._bookmarks) > _MAX_BOOKMARKS:
                del self._bookmarks[1::2]
                self._stride *= 2


class _Decoder:
    """Unpacks forward through the streams of a file, which may follow one another."""

    def __init__(self, method: str, packed: Source, memory: int) -> None:
        self.output = bytearray()  # the content from `start` up to `position`
        self.start = self.position = 0
        self._method, self._packed, self._memory = method, packed, memory
        self._at = 0  # in the packed data
        self._stream: Any = None  # the library's decompressor; they have no common type
        self._errors: tuple[type[Exception], ...] = (zlib.error, OSError, lzma.LZMAError)

    def fork(self) -> _Decoder:
        twin = copy.copy(self)
        twin.output, twin.start = bytearray(), self.position
        twin._stream = self._stream and self._stream.copy()
        return twin

    def forget_before(self, offset: int) -> None:
        if offset > self.start:
            del self.output[: offset - self.start]
            self.start = offset

    def advance(self, most: int) -> bool:
        """Unpack up to `most` bytes. Return False at the end of the content."""
        if self._stream is None and not self._open_stream():
            return False
        stream = self._stream
        hungry = getattr(stream, "needs_input", True)
        data = self._input() if hungry else b""
        try:
            piece = stream.decompress(data, most)
        except self._errors as error:
            if "memory" in str(error).lower():  # the libraries have no class or code for this
                raise Unreadable("needs too much memory to unpack") from None
            raise _Damaged from None
        left = stream.unused_data if stream.eof else getattr(stream, "unconsumed_tail", b"")
        self._at += len(data) - len(left)
        spend(3 + len(piece) / _OUTPUT_BYTES_PER_STEP)
        self.output += piece
        self.position += len(piece)
        if stream.eof:
            self._stream = None
            self._at += 8 if self._method == "gzip" else 0  # the checksum and the length
        return bool(piece or data or stream.eof or not hungry)

    def _input(self) -> bytes:
        """Read up to the next boundary, so that no byte is fetched twice."""
        block = HEAD_BYTES if self._at < HEAD_BYTES else _PIECE_BYTES
        return self._packed.read(self._at, block - self._at % block)

    def _open_stream(self) -> bool:
        method = self._method
        if method == "deflate" and self._at:
            return False
        while data := self._packed.read(self._at, 1024):
            spend(20)
            padding = _PADDING[method].match(data) if method in _PADDING else None
            if not (padding and padding.end()):
                break
            self._at += padding.end()
        if not data or (method == "gzip" and not self._skip_gzip_header(data)):
            return False
        if method in _ZLIB_METHODS:
            self._stream = zlib.decompressobj(zlib.MAX_WBITS * (1 if method == "zlib" else -1))
        elif method == "bz2":
            self._stream = bz2.BZ2Decompressor()
        elif method == "zstd":
            self._open_zstd()
        else:
            self._stream = lzma.LZMADecompressor(memlimit=self._memory)
        return True

    def _open_zstd(self) -> None:
        # Imported late, since few repos have such a file.
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        window = {int(zstd.DecompressionParameter.window_log_max): self._memory.bit_length() - 1}
        self._stream, self._errors = zstd.ZstdDecompressor(options=window), (zstd.ZstdError,)

    def _skip_gzip_header(self, data: bytes) -> bool:
        """Step over the header as Python's gzip does. zlib is stricter, and would stop sooner."""
        if len(data) < 10 or not data.startswith(b"\x1f\x8b\x08"):
            return False
        flags = data[3]
        self._at += 10
        if flags & 4:  # an extra field
            self._at += 2 + int.from_bytes(data[10:12], "little")
        for _ in range((flags & 24).bit_count()):  # a name and a comment
            while (text := self._input()) and b"\0" not in text:
                spend(len(text) / _OUTPUT_BYTES_PER_STEP)
                self._at += len(text)
            self._at += text.find(b"\0") + 1
        self._at += flags & 2  # a checksum of two bytes
        return True
