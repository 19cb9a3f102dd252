"""The fast path through a vocabulary, which is most of a GGUF header.

It steps over strings that are certainly valid and stops at anything else, so that every
violation is found by the careful reader, the same way however the input was cut.
"""

import re
import struct
from functools import cache

from ._profiles import Profile
from ._utf8 import is_utf8

_BATCH = 64
# A length below 128 is stored as ASCII, so a batch is valid UTF-8 exactly when its strings are.
_LONGEST_IN_BATCH = 127
_LONGEST_UNROLLED = 16
_U64 = struct.Struct("<Q")


@cache
def _batch_pattern() -> re.Pattern[bytes]:
    def string_of(length: int) -> bytes:
        body = b"." * length if length <= _LONGEST_UNROLLED else b".{%d}" % length
        return re.escape(_U64.pack(length)) + body

    any_string = b"|".join(map(string_of, range(_LONGEST_IN_BATCH + 1)))
    return re.compile(b"(?:%b){%d}+" % (any_string, _BATCH), re.DOTALL)


def _match_batches(data: bytes, at: int, stop: int, most: int) -> tuple[int, int]:
    match_batch = _batch_pattern().match
    for matched in range(most):
        batch = match_batch(data, at, stop)
        if not batch:
            return at, matched
        at = batch.end()
    return at, most


def skip_short_strings(
    data: bytes, at: int, stop: int, count: int, profile: Profile
) -> tuple[int, int]:
    """Step over up to `count` strings in `data[at:stop]`. Returns the index and the count left."""
    any_bytes, cap, length_at = profile.lenient, profile.max_token_bytes, _U64.unpack_from
    in_batches = cap >= _LONGEST_IN_BATCH
    while count:
        if in_batches and count >= _BATCH:
            end, batches = _match_batches(data, at, stop, count // _BATCH)
            in_batches = any_bytes or is_utf8(data[at:end])
            if in_batches:
                at, count = end, count - batches * _BATCH
        # A whole batch goes singly after a miss, or one long string could cost many retries.
        for _ in range(min(count, _BATCH)):
            start = at + 8
            if start > stop:
                return at, count
            (length,) = length_at(data, at)
            end = start + length
            if end > stop or length > cap or not (any_bytes or is_utf8(data[start:end])):
                return at, count
            at = end
            count -= 1
    return at, count
