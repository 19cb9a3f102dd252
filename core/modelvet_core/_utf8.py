"""Checking text that may arrive in pieces."""

from codecs import utf_8_decode

from ._codes import Code
from ._report import Rejected


class Utf8Check:
    """Rejects one string at the first byte that cannot continue it."""

    def __init__(self, code: Code, offset: int) -> None:
        self._code = code
        self._offset = offset
        self._checked = 0
        self._unfinished = b""

    def feed(self, piece: bytes, final: bool) -> str:
        data = self._unfinished + piece
        try:
            text, consumed = utf_8_decode(data, "strict", final)
        except UnicodeDecodeError as error:
            starts_a_character = 0xC2 <= data[error.start] <= 0xF4
            index = self._checked + (error.end if starts_a_character else error.start)
            raise Rejected(self._code, self._offset + index, index) from None
        self._checked += consumed
        self._unfinished = data[consumed:]
        return text


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
