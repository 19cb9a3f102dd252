"""Records what a release offers and what it stores, as fixtures for `tests/released/`.

Run it with the release's own Python and checkout:

    PYTHONPATH=RELEASE RELEASE/.venv/bin/python -P testkit/release.py tests/released/31fdf33

It uses only the public interface, so the tests call the same functions to describe today's code.
The signing key is made on the spot, and only its public half is kept.
"""

import dataclasses
import importlib
import inspect
import json
import operator
import os
import pickle
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace

from testkit import faults, models
from testkit.hub import Hub
from testkit.machine import Machine

MIB = 1 << 20
PACKAGES = ("modelvet_hub", "modelvet_hub.bundle", "modelvet_core")
ENDPOINT = "ENDPOINT"  # stands for the loopback Hub's address, whose port changes
FIXTURES = Path(__file__).parents[1] / "tests" / "released" / "31fdf33"

POLICY = """\
version = 1
profile = "strict"
allow = ["keras.code"]
allowed-publishers = ["org", "google-*"]
denied-publishers = ["google-old"]
max-size = "20 MB"
trusted-keys = "keys"
require-signature = false

[severities]
"repo.remote-code" = "block"

[key-scopes]
"{fingerprint}" = ["org/*"]

[[waivers]]
rule = "pickle.code"
repo = "org/legacy-*"
reason = "Reviewed."
expires = 2999-12-31
"""


def zero_weights(size: int) -> bytes:
    """A safetensors file that takes almost no room in an archive."""
    return models.safetensors_header({"weight": size}) + bytes(size)


def repos() -> dict[str, dict[str, bytes]]:
    return {
        "org/m": {
            "config.json": b"{}",
            "model.safetensors": zero_weights(MIB),
            "pytorch_model.bin": models.CODE_PICKLE,  # a pull leaves it out
        },
        "org/large": {"model.safetensors": zero_weights(12 * MIB)},
        "org/bad": {"model.gguf": models.gguf()[:-64], "extra.pkl": models.CODE_PICKLE},
    }


def public_objects(folder: Path) -> dict[str, object]:
    """An instance of each public class and exception. `folder` is filled with a bad model."""
    import modelvet_core as core
    from modelvet_hub import ModelRejectedError, Policy, scan
    from modelvet_hub.bundle import ModelValidationError, load_model

    folder.mkdir()
    for name, data in repos()["org/bad"].items():
        (folder / name).write_bytes(data)
    waiver = {"rule": "pickle.code", "repo": "org/legacy-*", "reason": "Reviewed."}
    report = scan(folder, policy=Policy())
    good, arena = models.gguf(), core.Arena(1 << 20)
    return {
        "policy": Policy(allow=["keras.code"], max_size="20 MB", waivers=[waiver]),
        "report": report,
        "rejected_error": ModelRejectedError(report),
        "validation_error": ModelValidationError("Differs.", 1, -1, 1, {"numpy": ("1.0", "2.0")}),
        "usage_error": _raised(lambda: Policy(profile="lax")),
        "could_not_check": _raised(lambda: load_model(folder, trusted_keys=folder / "absent")),
        "core_accepted": _verified(core.GgufVerifier(len(good), arena=arena), good),
        "core_rejected": _verified(core.GgufVerifier(len(good) - 64), good[:-64]),
        "core_profile": core.STRICT,
        "core_arena": arena,
        "core_code": next(iter(core.Code)),
        "core_arena_error": core.ArenaTooSmallError("Too small."),
    }


def _verified(verifier, data: bytes):
    verifier.feed(data)
    return verifier.report


def _raised(call) -> Exception:
    try:
        call()
    except Exception as error:
        return error
    raise AssertionError("Nothing was raised.")


def public_surface() -> dict[str, dict]:
    """Everything that a program or a script may rely on, as JSON."""
    from typer.main import get_command

    from modelvet_core import Code
    from modelvet_hub.cli.app import make_app
    from modelvet_hub.rules import CATALOGUE

    members, calls = {}, {}
    for package in map(importlib.import_module, PACKAGES):
        members[package.__name__] = sorted(package.__all__)
        for name in package.__all__:
            value, name = getattr(package, name), f"{package.__name__}.{name}"
            if inspect.isclass(value) and value is not Code:
                members[name] = _members(value)
                for method, function in inspect.getmembers(value, inspect.isfunction):
                    if method == "__init__" or not method.startswith("_"):
                        calls[f"{name}.{method}"] = _parameters(function)
            elif inspect.isfunction(value):
                calls[name] = _parameters(value)
    root = get_command(make_app())
    return {
        "members": members,
        "calls": calls,
        "flags": {name: _flags(command) for name, command in {"": root, **root.commands}.items()},
        "rules": {r.id: "waivable" if r.waivable else "fixed" for r in CATALOGUE.values()},
        "codes": {code.name: code.value for code in Code},
    }


def _members(kind: type) -> list[str]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    names = {*dir(kind), *(field.name for field in fields)} - set(dir(OSError))
    return sorted(name for name in names if not name.startswith("_"))


def _parameters(function) -> list[str]:
    """Each as its kind and its text without the annotation: `KEYWORD_ONLY hash=False`."""
    parameters = inspect.signature(function).parameters.values()
    return [f"{p.kind.name} {p.replace(annotation=p.empty)}" for p in parameters]


def _flags(command) -> list[str]:
    """Each option's spellings, and `--format=json` for each value of one with fixed choices."""
    options = [option for option in command.params if option.param_type_name == "option"]
    flags = [flag for option in options for flag in (*option.opts, *option.secondary_opts)]
    choices = [(o.opts[0], c) for o in options for c in getattr(o.type, "choices", ())]
    return sorted([*flags, *(f"{flag}={choice}" for flag, choice in choices)])


def record(out: Path, hub: Hub, machine: Machine) -> None:
    os.chdir(machine.cwd)
    for name, files in repos().items():
        hub.add(name, files)
    (out / "pickles").mkdir()
    for name, value in public_objects(Path("bad")).items():
        data = pickle.dumps(value, protocol=2)  # this protocol has no frames to go out of step
        (out / "pickles" / f"{name}.pickle").write_bytes(_without_folder(data, machine.cwd))
    _record_signed(out, machine)
    machine.cli("lock", "org/m", "--lockfile", out / "modelvet.lock").check_returncode()
    _write_json(out / "report.json", machine.report("audit", "org/m", "org/bad", "org/absent")[1])
    _record_stores(out, hub, machine)


def _without_folder(data: bytes, folder: Path) -> bytes:
    """Reports name files by their absolute paths, which must not tell of the recording machine."""
    return data.replace(bytes(folder), b"/" + b"x" * (len(bytes(folder)) - 1))


def _record_signed(out: Path, machine: Machine) -> None:
    from pysequoia import Tsk

    from modelvet_hub.bundle import save_model

    secret = Tsk.generate("Publisher <models@example.org>", validity_seconds=None)
    public = secret.extract_certificate()
    Path("secret.asc").write_text(str(secret))
    for folder in ("keys", "signed"):
        (out / folder).mkdir()
    (out / "keys/publisher.asc").write_text(str(public))
    (out / "modelvet.toml").write_text(POLICY.format(fingerprint=public.fingerprint.upper()))
    (out / "signed/model.safetensors").write_bytes(zero_weights(16))
    (out / "signed/extra.pkl").write_bytes(models.CODE_PICKLE)
    signing = machine.cli("sign", out / "signed", "--repo", "org/signed", "--key", "secret.asc")
    signing.check_returncode()
    model = SimpleNamespace(predict=operator.neg, labels=["ham", "spam"], raw=b"raw")
    options = {"parts": {"labels": "json", "raw": "bytes"}, "samples": [1, 2.5]}
    for name in ("bundle", "bundle.tar.gz"):
        save_model(model, out / name, repo_id="org/bundle", key="secret.asc", **options)


def _record_stores(out: Path, hub: Hub, machine: Machine) -> None:
    """A cache, a local folder and an audit memory. The cache holds an unfinished download too."""
    machine.cli("pull", "org/m", "--local-dir", "local").check_returncode()
    machine.cli("pull", "org/m").check_returncode()
    hub.faults.append(faults.on("cdn", faults.status(404), when=lambda r: r.range[0] >= 8 * MIB))
    assert machine.cli("pull", "org/large", "--max-workers", "1").returncode == 3
    for folder in (machine.cache, Path("local")):
        for listing in folder.glob("**/listings/*.json"):
            listing.write_text(listing.read_text().replace(hub.endpoint, ENDPOINT))

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(out / "stores.tar.xz", "w:xz") as archive:
        archive.add(machine.home, "hf", filter=anonymous)
        archive.add("local", "work/local", filter=anonymous)


def _write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    with Hub() as loopback, tempfile.TemporaryDirectory() as scratch:
        record(target, loopback, Machine(Path(scratch), loopback.endpoint))
