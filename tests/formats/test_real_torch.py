"""Checkpoints that PyTorch itself wrote, with picklescan's strict mode as a second opinion."""

import argparse
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from modelvet_hub.formats.pickles.allowed import ALLOWED
from testkit.inspecting import message, requests, rules

torch = pytest.importorskip("torch")


def module():
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))


def training_state():
    model = module()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}


def of_types(*names):
    return {name: torch.zeros(3, dtype=getattr(torch, name)) for name in names}


def views():
    base = torch.zeros(4, 4)
    return [base, base[1:], base.T, torch.zeros(0), torch.tensor(1), base.shape]


def quantised():
    values, scales, zeros = torch.ones(4, 4), torch.ones(4), torch.zeros(4, dtype=torch.long)
    types = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
    return [
        *(torch.quantize_per_tensor(values, 0.1, 0, kind) for kind in types),
        torch.quantize_per_channel(values, scales, zeros, 0, torch.qint8),
        torch.quantize_per_channel(values, scales, zeros.float(), 0, torch.quint8),
    ]


def random_states():
    """What the Trainer of transformers saves as rng_state.pth."""
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "cpu": torch.get_rng_state(),
    }


def scheduler():
    optimizer = torch.optim.SGD(module().parameters())
    return torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5]).state_dict()


TENSORS_ONLY = {
    "quantised": quantised,
    "int8 model": lambda: torch.ao.quantization.quantize_dynamic(module()).state_dict(),
    "random states": random_states,
    "scheduler": scheduler,
    "settings": lambda: [torch.device("cuda", 0), torch.device("cpu"), torch.bfloat16, {1}, b"a"],
    "state dict": lambda: module().state_dict(),
    "parameters": lambda: dict(module().named_parameters()),
    "bf16": lambda: module().bfloat16().state_dict(),
    "training state": training_state,
    "views": views,
    "old types": lambda: of_types(
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
        *("float16", "float64", "complex64", "complex128"),
    ),
    "new types": lambda: of_types("float8_e4m3fn", "float8_e5m2", "uint16"),
}
CODE = {
    "torch.nn.modules.container.Sequential": module,
    "argparse.Namespace": lambda: {"arguments": argparse.Namespace(), "w": torch.zeros(1)},
}

both_forms = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def saved(folder, value, zipped=True, protocol=2):
    path = folder / "model.bin"
    torch.save(value, path, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)
    return path


def picklescan_objects(path):
    command = [Path(sys.executable).with_name("picklescan"), "--strict", "--path", path]
    if not command[0].exists():
        pytest.skip("picklescan is not installed")
    return {0: False, 1: True}[subprocess.run(command, capture_output=True).returncode]


@both_forms
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("kind", TENSORS_ONLY)
def test_tensors_only(tmp_path, kind, protocol, zipped):
    path = saved(tmp_path, TENSORS_ONLY[kind](), zipped, protocol)
    assert rules(path.name, path.read_bytes()) == ["pickle.tensors-only"]


@both_forms
@pytest.mark.parametrize("kind", ["state dict", "bf16", "training state"])
def test_picklescan_agrees_on_tensors(tmp_path, kind, zipped):
    assert not picklescan_objects(saved(tmp_path, TENSORS_ONLY[kind](), zipped))


@both_forms
@pytest.mark.parametrize("imported", CODE)
def test_code(tmp_path, imported, zipped):
    path = saved(tmp_path, CODE[imported](), zipped)
    assert rules(path.name, path.read_bytes()) == ["pickle.code"]
    assert imported in message(path.name, path.read_bytes())
    assert picklescan_objects(path)


def test_every_allowed_name_of_torch_exists_and_is_one_that_it_trusts():
    trusted = torch._weights_only_unpickler._get_allowed_globals()
    ours = {str(name) for name in ALLOWED if name.module.startswith("torch")}
    assert ours - trusted.keys() == set()


def test_torchscript(tmp_path):
    path = tmp_path / "model.dat"
    torch.jit.trace(module().eval(), torch.ones(2, 4)).save(path)
    assert rules(path.name, path.read_bytes()) == ["pickle.code"]
    assert "TorchScript" in message(path.name, path.read_bytes())


@both_forms
def test_many_tensors_take_few_requests(tmp_path, zipped):
    data = saved(tmp_path, {f"w{n}": torch.zeros(500) for n in range(3000)}, zipped).read_bytes()
    assert rules("model.bin", data) == ["pickle.tensors-only"]
    assert requests("model.bin", data) <= 4
