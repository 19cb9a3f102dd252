"""Seeded GGUF and safetensors files, valid or damaged, for differential and property tests."""

import json
import math
import random
import struct

from testkit.models import gguf_string

EDGES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 31, 32, 42, 43, 64, 127, 128, 255, 256, 257, 1024, 1025]
EDGES += [8192, 8193, 65536, 1 << 17, 1 << 20, (1 << 20) + 1, 1 << 22, (1 << 22) + 1, 1 << 31]
EDGES += [(1 << bits) - less for bits in (32, 61, 62, 63, 64) for less in (1, 2, 8)]
EDGES += [1 << 32, 1 << 61, 1 << 62, 1 << 63]

TEXTS = ["", "a", "b", "ab", "weight", "é", "日本語", "\U0001f600", "x" * 127, "y" * 128, "z" * 256]
BAD_UTF8 = [b"\xff", b"\x80", b"\xc0\x80", b"\xc3", b"\xe2\x82", b"\xed\xa0\x80", b"\xf4\x90\x80"]
WIDTHS = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
BLOCKS = {0: (1, 4), 1: (1, 2), 2: (32, 18), 8: (32, 34), 12: (256, 144), 24: (1, 1), 42: (64, 18)}
DTYPES = {"F4": 4, "F6_E2M3": 6, "BOOL": 8, "U8": 8, "BF16": 16, "F32": 32, "C64": 64}
JSON_SCRAPS = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \t\n\r\x00\x0b\x7f-.e019'),
    *(rb"\n", rb"\x", rb"\u0041", rb"\ud800", rb"\udc00", rb"\ud83d\ude00", rb"\u12", b"null"),
    *(b'"dtype":"U8",', b'"x":[1,{"y":null}],', b'"__metadata__":{},', b'"a":"b",', b"1,", b"0,"),
    *BAD_UTF8,
]


def mutated_gguf(seed: int) -> bytes:
    rng = random.Random(seed)
    writer = _GgufWriter(rng, rng.choice([0, 0, 0.01, 0.04]))
    return _damaged(rng, writer.file(), writer.header_bytes, BAD_UTF8)


def mutated_safetensors(seed: int) -> bytes:
    rng = random.Random(seed)
    text, size = _safetensors_json(rng, rng.choice([0, 0, 0.02, 0.1]))
    text = _damaged(rng, text, len(text), JSON_SCRAPS)
    data = struct.pack("<Q", len(text)) + text + bytes(size)
    return _damaged(rng, data, 8, BAD_UTF8) if rng.random() < 0.15 else data


def _damaged(rng: random.Random, original: bytes, header_bytes: int, scraps: list[bytes]) -> bytes:
    data = bytearray(original)
    for _ in range(rng.choice([0, 0, 1, 1, 1, 2, 3])):
        at = rng.randrange(min(header_bytes, len(data)) + 1)
        scrap = rng.choice(scraps)
        match rng.randrange(8):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                data[at : at + len(scrap)] = scrap
            case 2:
                data[at:at] = scrap
            case 3:
                del data[at : at + rng.randint(1, 8)]
            case 4:
                del data[at:]
            case 5:
                del data[-rng.randint(1, 40) :]
            case 6:
                data += rng.choice([b"\0", b" "]) * rng.randint(1, 40)
            case 7:
                data[at : at + 8] = struct.pack("<Q", rng.choice(EDGES))
    return bytes(data)


class _GgufWriter:
    """Writes a file in which each field is wrong with the chance `fault`."""

    def __init__(self, rng: random.Random, fault: float) -> None:
        self.rng = rng
        self.fault = fault
        self.header_bytes = 0

    def file(self) -> bytes:
        rng = self.rng
        alignment = rng.choice([32, 32, 1, 8, 64])
        pairs = [self.name(index) + self.value() for index in range(rng.randrange(7))]
        if alignment != 32 or rng.random() < 0.1:
            pair = self.string("general.alignment") + self.number(4, 4) + self.number(alignment, 4)
            pairs.insert(rng.randint(0, len(pairs)), pair)
        records, offset = [], 0
        for index in range(rng.randrange(7)):
            type_id = rng.choice(list(BLOCKS))
            elements, size = BLOCKS[type_id]
            shape = [rng.randint(1, 3) for _ in range(rng.randint(elements > 1, 4))]
            fields = [self.name(index), self.number(len(shape), 4)]
            fields += [self.number(n * (1 if i else elements), 8) for i, n in enumerate(shape)]
            records.append(b"".join([*fields, self.number(type_id, 4), self.number(offset, 8)]))
            offset += -(-math.prod(shape) * size // alignment) * alignment
        counts = self.number(len(records), 8) + self.number(len(pairs), 8)
        version = self.number(rng.choice([2, 3]), 4)
        header = b"".join([b"GGUF", version, counts, *pairs, *records])
        self.header_bytes = len(header)
        return header + bytes(-len(header) % alignment + offset)

    def number(self, value: int, width: int) -> bytes:
        if self.rng.random() < self.fault:
            value = self.rng.choice([*EDGES, value + 1, value << 24])
        return (value % (1 << 8 * width)).to_bytes(width, "little")

    def string(self, text: str) -> bytes:
        data = text.encode()
        if self.rng.random() < self.fault:
            at = self.rng.randint(0, len(data))
            data = data[:at] + self.rng.choice(BAD_UTF8) + data[at:]
        return self.number(len(data), 8) + data

    def name(self, index: int) -> bytes:
        if self.rng.random() < 12 * self.fault:
            return self.string(self.rng.choice(TEXTS[1:4] * 4 + TEXTS))
        return self.string(f"name.{index}")

    def value(self) -> bytes:
        tag = self.rng.choice([*WIDTHS, 7, 8, 8, 8, 8])
        if self.rng.random() < 0.6:
            return self.number(tag, 4) + self.item(tag)
        count = self.rng.choice([0, 1, 2, 5, 64, 150])
        items = [
            gguf_string(f"té{index}") if tag == 8 else bytes(WIDTHS[tag]) for index in range(count)
        ]
        for index in self.rng.sample(range(count), min(count, 2)):
            items[index] = self.item(tag)
        return b"".join([self.number(9, 4), self.number(tag, 4), self.number(count, 8), *items])

    def item(self, tag: int) -> bytes:
        if tag == 8:
            return self.string(self.rng.choice(TEXTS))
        return self.number(self.rng.randrange(2), WIDTHS[tag])


def _safetensors_json(rng: random.Random, fault: float) -> tuple[bytes, int]:
    """A header in which each field is wrong with the chance `fault`, and the size of its data."""

    def maybe(value, *wrong):
        return rng.choice(wrong) if rng.random() < fault else value

    style = {
        "separators": rng.choice([(",", ":"), (",", ":"), (", ", ": ")]),
        "indent": rng.choice([None, None, None, 1]),
        "ensure_ascii": rng.random() < 0.3,
        "sort_keys": rng.random() < 0.3,
    }
    members, offset = [], 0
    for index in range(rng.randrange(6)):
        dtype = rng.choice(list(DTYPES))
        shape = [rng.choice([0, 1, 1, 2, 4, 4]) for _ in range(rng.randrange(4))]
        shape += [4] * (DTYPES[dtype] < 8)
        end = offset + math.prod(shape) * DTYPES[dtype] // 8
        extent = [maybe(offset, *EDGES), maybe(end, *EDGES)]
        fields = [
            ("dtype", maybe(dtype, "F4", "f32", "", 5)),
            ("shape", [maybe(length, *EDGES, -1, 1.0, 1 << 64) for length in shape]),
            ("data_offsets", maybe(extent, [], [0], [0, 0, 0], [offset + 1, end + 1])),
        ]
        if rng.random() < 0.2:
            rng.shuffle(fields)
        entry = dict(maybe(fields, fields[1:], [*fields, ("extra", [1, {"a": None}])]))
        members.append(
            (maybe(f"t{index}{rng.choice(TEXTS[:9])}", *TEXTS, "a", "a", "q" * 257), entry)
        )
        offset = end
    if rng.random() < 0.5:
        metadata = {
            rng.choice(TEXTS): maybe(rng.choice([*TEXTS, 'a"\\\n']), 1, None) for _ in "abc"
        }
        members.append(("__metadata__", maybe(metadata, None, [], {})))
    if rng.random() < 0.3:
        rng.shuffle(members)
    texts = [json.dumps({name: value}, **style)[1:-1] for name, value in members]
    return ("{" + ",".join(texts) + "}" + " " * rng.randrange(4)).encode(), offset
