"""A file that two checks both read whole is still tied to its digest."""

import hashlib

import pytest

from modelvet_hub.gate.reader import Reader
from modelvet_hub.model.errors import WrongBytes
from modelvet_hub.model.listing import Entry

RIGHT, WRONG = bytes(600_000), bytes(599_999) + b"x"
SHA256 = hashlib.sha256(RIGHT).hexdigest()


def read_twice(first, second):
    replies = iter([RIGHT, first, second])

    def stream(start, end):
        yield next(replies)[start:end]

    reader = Reader(Entry("a", len(RIGHT), SHA256, lfs=True), stream, [], hashing=True)
    reader.read(0, len(RIGHT))
    reader.read(0, len(RIGHT))
    return reader.digests().sha256


def test_each_pass_is_compared_with_the_digest():
    assert read_twice(RIGHT, RIGHT) == SHA256
    assert read_twice(RIGHT, WRONG) != SHA256
    with pytest.raises(WrongBytes):
        read_twice(WRONG, RIGHT)
