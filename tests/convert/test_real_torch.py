"""Conversions compared bit for bit with what `torch.load` reads."""

import io
import random
from collections import Counter

import pytest

from modelvet_hub.convert.values import Unconvertible
from testkit.converting import converted
from testkit.corpus import unpacked
from testkit.inspecting import rules

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

TYPES = [
    *("float64", "float32", "float16", "bfloat16", "complex64", "bool"),
    *("int64", "int32", "int16", "int8", "uint8"),
]
# PyTorch cannot load these from the legacy form.
ZIP_TYPES = [
    *("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"),
]


def bits(tensors):
    def raw(tensor):
        whole = getattr(torch, f"int{8 * tensor.element_size()}")
        return tensor.detach().view(whole).flatten().tolist()

    return {name: (t.dtype, t.shape, raw(t)) for name, t in tensors.items()}


def loaded(data, folder):
    (folder / "result").write_bytes(converted(data, folder))
    return safetensors.load_file(folder / "result")


def save(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def random_views(chance, dtype):
    raw = torch.tensor(list(chance.randbytes(360 * dtype.itemsize)), dtype=torch.uint8)
    base = (raw % 2 if dtype is torch.bool else raw).view(dtype).reshape(3, 4, 5, 6)
    yield from (base, base, base[1], base[:, 1:3, ::2], base[..., :0])
    yield base.permute(*chance.sample(range(4), 4))
    yield base[:, :1].expand(3, 7, 5, 6)
    yield base.flatten().unfold(0, chance.randint(2, 9), chance.randint(1, 4))
    yield base.diagonal(0, 1, 3)
    if dtype is not torch.float4_e2m1fn_x2:
        yield base[2, 1, 0, 3]


@pytest.mark.parametrize("seed", range(20))
def test_random_checkpoints(seed, tmp_path):
    chance, is_zip = random.Random(seed), seed % 2 == 0
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
    state = layers.to(memory_format=torch.channels_last).state_dict(keep_vars=seed % 3 == 0)
    for name in TYPES + ZIP_TYPES * is_zip:
        views = random_views(chance, getattr(torch, name))
        state.update((f"{name}.{number}", view) for number, view in enumerate(views))
    data = save(state, _use_new_zipfile_serialization=is_zip)
    assert bits(loaded(data, tmp_path)) == bits(torch.load(io.BytesIO(data), weights_only=True))


def test_a_transposed_tensor_of_several_blocks(tmp_path):
    tensor = torch.arange(3001 * 2999, dtype=torch.int32).reshape(3001, 2999).T
    assert torch.equal(loaded(save({"w": tensor}), tmp_path)["w"], tensor)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("reason", "make"),
    [
        ("quantised", lambda: torch.quantize_per_tensor(torch.ones(4), 0.1, 0, torch.qint8)),
        ("conjugated", lambda: torch.ones(4, dtype=torch.complex64).conj()),
        ("negated", lambda: torch.ones(4, dtype=torch.complex64).conj().imag),
        ("would grow", lambda: torch.ones(1).expand(1 << 20, 1 << 20)),
    ],
)
def test_what_cannot_be_carried_over(reason, make, tmp_path):
    with pytest.raises(Unconvertible, match=reason):
        converted(save({"w": make()}), tmp_path)


def test_the_corpus(tmp_path):
    """Run with `-s` to see how many convert, and why the others do not."""
    outcomes = Counter()
    for file in sorted(unpacked("ordinary.tar.xz", tmp_path).glob("**/torch/*/*")):
        data = file.read_bytes()
        if (found := rules(file.name, data)) != ["pickle.tensors-only"]:
            outcomes[f"is {found}"] += 1
            continue
        try:
            result = loaded(data, tmp_path)
        except Unconvertible as reason:
            outcomes[str(reason).partition(" (")[0].partition(" '")[0]] += 1
            continue
        expected = torch.load(file, weights_only=True, map_location="cpu")
        while len(expected) == 1 and isinstance(inner := next(iter(expected.values())), dict):
            expected = inner
        assert bits(result) == bits(expected), file
        outcomes["converts"] += 1
    print(*outcomes.most_common(), sep="\n")
    assert outcomes["converts"] >= 10
