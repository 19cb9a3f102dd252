"""PyTorch checkpoints, written without torch and without a pickler."""

import io
import struct
import warnings
import zipfile


def text(value: str) -> bytes:
    data = value.encode()
    return b"X" + struct.pack("<I", len(data)) + data


def number(value: int) -> bytes:
    return b"J" + struct.pack("<i", value)


EMPTY_ORDERED_DICT = b"ccollections\nOrderedDict\n)R"


def tensor(key: str = "0", count: int = 4, legacy: bool = False) -> bytes:
    """The opcodes that rebuild `count` floats from the storage `key`."""
    storage = text("storage") + b"ctorch\nFloatStorage\n" + text(key) + text("cpu") + number(count)
    view = number(0) + number(count) + b"\x85" + number(1) + b"\x85"
    return b"".join(
        [
            b"ctorch._utils\n_rebuild_tensor_v2\n((",
            storage + (b"N" if legacy else b"") + b"tQ",
            view + b"\x89" + EMPTY_ORDERED_DICT + b"tR",
        ]
    )


def state_dict(tensors: int = 1, count: int = 4, legacy: bool = False) -> bytes:
    items = (text(f"layer{n}.weight") + tensor(str(n), count, legacy) for n in range(tensors))
    return b"\x80\x02" + EMPTY_ORDERED_DICT + b"(" + b"".join(items) + b"u."


def zip_of(members, compression=zipfile.ZIP_STORED) -> bytes:
    """`members` is pairs of name and bytes; a name may repeat."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, data in members:
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()


def torch_zip(pickle: bytes | None = None, tensors: int = 1, count: int = 4, extra=()) -> bytes:
    """A checkpoint of tensors only, unless `pickle` replaces its data.pkl."""
    return zip_of(
        [
            ("archive/data.pkl", state_dict(tensors, count) if pickle is None else pickle),
            *((f"archive/data/{n}", bytes(4 * count)) for n in range(tensors)),
            ("archive/version", b"3\n"),
            *extra,
        ]
    )


def torch_legacy(pickle: bytes | None = None, count: int = 4) -> bytes:
    """The format of PyTorch before 1.6: five pickles, then the storages."""
    return b"".join(
        [
            b"\x80\x02\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little") + b".",
            b"\x80\x02" + number(1001) + b".",
            b"\x80\x02}.",
            state_dict(1, count, legacy=True) if pickle is None else pickle,
            b"\x80\x02]" + text("0") + b"a.",
            struct.pack("<Q", count) + bytes(4 * count),
        ]
    )
