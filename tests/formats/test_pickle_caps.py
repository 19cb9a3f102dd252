"""Ordinary data that comes near the caps of the search for pickles."""

import lzma

import pytest

from testkit.inspecting import message, rules
from testkit.models import CODE_PICKLE


@pytest.mark.parametrize("size", [80_000, 3_000_001])
@pytest.mark.parametrize("start", [b"\x5d\0", b"\x5d\0\0\0\x40"])
def test_zeros_that_start_like_lzma_are_no_pickle(start, size):
    assert rules("weights.bin", start.ljust(size, b"\0")) == []


@pytest.mark.parametrize("empty_streams", [0, 1, 5000])
def test_empty_lzma_headers_do_not_hide_the_pickle_after_them(empty_streams):
    padding = b"\x5d".ljust(18 * empty_streams, b"\0") if empty_streams else b""
    packed = lzma.compress(CODE_PICKLE, lzma.FORMAT_ALONE)
    data = padding + packed[:1] + bytes(4) + packed[5:]  # no real writer's dictionary size
    assert lzma.decompress(data) == CODE_PICKLE
    assert "it imports" in message("weights.bin", data)
