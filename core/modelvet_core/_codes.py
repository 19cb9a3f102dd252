"""The stable violation codes."""

from enum import IntEnum


class Code(IntEnum):
    """Each comment gives the two detail values. Numbers below 900 are those of modelvet 0.1.1."""

    NONE = 0
    TRUNCATED = 1  # bytes wanted, bytes left

    MAGIC = 100  # the first four bytes as an integer, the same for "GGUF"
    VERSION_UNKNOWN = 101  # version, newest version
    VERSION_OBSOLETE = 102  # version
    BIG_ENDIAN = 103  # version
    TOO_MANY_TENSORS = 110  # count, cap
    TOO_MANY_KEYS = 111  # count, cap

    KEY_EMPTY = 200
    KEY_TOO_LONG = 201  # length, cap
    KEY_NOT_UTF8 = 202  # index of the byte
    KEY_REPEATED = 203  # offsets of the two
    VALUE_TYPE = 204  # tag, highest tag
    ITEM_TYPE = 205  # tag, highest tag
    ARRAY_NESTED = 206  # tag
    ARRAY_TOO_LONG = 207  # count, cap
    BOOLEAN = 208  # byte, 1
    METADATA_TOO_LARGE = 209  # size it would reach, cap
    STRING_TOO_LONG = 210  # length, cap
    STRING_NOT_UTF8 = 211  # index of the byte
    ALIGNMENT_TYPE = 220  # tag, the tag of u32
    ALIGNMENT_VALUE = 221  # value, cap

    NAME_TOO_LONG = 300  # length, cap
    NAME_NOT_UTF8 = 301  # index of the byte
    NAME_REPEATED = 302  # offsets of the two
    TOO_MANY_DIMENSIONS = 303  # count, cap
    DIMENSION_RANGE = 304  # value, its index
    ELEMENTS_OVERFLOW = 305  # value, its index
    TYPE_UNKNOWN = 306  # id, highest id
    TYPE_RETIRED = 307  # id
    PARTIAL_BLOCK = 308  # row length, block length
    TENSOR_OFFSET = 309  # declared, expected
    SIZE_OVERFLOW = 310  # the two operands
    DATA_EXTENT = 311  # length needed, file length
    TRAILING_BYTES = 400  # length expected, file length

    ST_HEADER_TOO_LARGE = 500  # length, cap
    ST_SYNTAX = 510  # the byte, or 0 at the end of the header
    ST_NOT_UTF8 = 511  # index of the byte
    ST_ESCAPE = 512  # the byte after the backslash
    ST_KEY_ESCAPED = 513  # the byte after the backslash
    ST_NUMBER = 514
    ST_KEY_TOO_LONG = 515  # length, cap
    ST_KEY_REPEATED = 516  # offsets of the two
    ST_TOO_MANY_TENSORS = 520  # count, cap
    ST_TOO_MANY_KEYS = 521  # count, cap
    ST_FIELDS = 530  # fields seen (dtype 1, shape 2, data_offsets 4), 7
    ST_DTYPE = 531
    ST_OFFSET_COUNT = 532  # count, 2
    ST_OFFSETS_REVERSED = 540  # start, end
    ST_SIZE_OVERFLOW = 541  # the two operands
    ST_PARTIAL_BYTE = 542  # bits, 8
    ST_SIZE_MISMATCH = 543  # bytes declared, bytes the shape needs
    ST_GAP_OR_OVERLAP = 544  # declared start, expected start
    ST_DATA_EXTENT = 545  # bytes the tensors cover, bytes after the header

    NAMES_TOO_LARGE = 900  # total size, cap
    ST_EXTRA_TOO_COMPLEX = 901  # depth or number of values, cap
