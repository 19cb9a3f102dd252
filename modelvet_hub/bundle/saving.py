"""`save_model`: write a bundle aside, sign it, and only then put it in place."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from modelvet_hub.api.signing import repo_to_sign, sign_folder
from modelvet_hub.bundle import layout, tarball
from modelvet_hub.bundle.packages import imported_packages
from modelvet_hub.bundle.serializers import save_pickle, save_without_parts, serializer_named
from modelvet_hub.bundle.validation import record, run_hook
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.wording import quoted
from modelvet_hub.store.disk import flush, flush_folders, move
from modelvet_hub.system.typed_path import expanded
from modelvet_hub.trust.openpgp.secret_key import unlock


def save_model(
    model: object,
    path: str | os.PathLike[str],
    *,
    repo_id: str,
    key: str | os.PathLike[str],
    parts: Mapping[str, str] | None = None,
    samples: Iterable[object] = (),
    tolerance: float = 0.0,
) -> Path:
    """Save a signed bundle to a folder, or to a file named `*.tar.gz`, `*.tgz` or `*.tar`.

    `parts` maps attributes to serializers, and the rest of the model is pickled. Loading calls
    `model.predict(sample)` again for each sample, and each number may then differ by
    `tolerance * max(1, abs(number))`. `key` is a file that holds an OpenPGP secret key.
    """
    parts, target = dict(parts or {}), expanded(path).resolve()
    as_tarball = Path(path).name.endswith(tarball.SUFFIXES)
    if isinstance(samples, str | bytes | Mapping):
        raise UsageError("samples must be a list, with one argument for predict in each item.")
    samples = list(samples)
    _check_arguments(model, parts, samples, tolerance)
    _check_target(target, as_tarball)
    repo = repo_to_sign(repo_id)
    secret = unlock(expanded(key))
    run_hook(model, "validate_model")

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".modelvet-", dir=target.parent) as scratch:
        folder = Path(scratch, "bundle")
        folder.mkdir()
        _write(model, parts, samples, tolerance, folder)
        manifest = sign_folder(folder, repo, secret, Observer())
        if as_tarball:
            archive = Path(scratch, Path(path).name)
            tarball.write(folder, manifest, archive)
            move(archive, target)
        else:
            # Or a power cut could lose both this bundle and the last.
            flush(filter(Path.is_file, folder.rglob("*")))
            flush_folders([folder, *filter(Path.is_dir, folder.rglob("*"))])
            _swap(folder, target, Path(scratch, "earlier"))
            flush_folders([target.parent])
    return target


def _check_arguments(
    model: object, parts: Mapping[str, str], samples: list[object], tolerance: float
) -> None:
    for attribute, serializer in parts.items():
        if not hasattr(model, attribute):
            raise UsageError(f"The model has no attribute {quoted(attribute)}.")
        serializer_named(serializer)
    if samples and not hasattr(model, "predict"):
        raise UsageError("Samples were given, but the model has no predict method.")
    if not 0 <= tolerance < math.inf:
        raise UsageError("The tolerance must be a finite number, zero or more.")


def _check_target(target: Path, as_tarball: bool) -> None:
    """Raise unless the target is free or an earlier bundle. Nothing else is ever replaced."""
    if not target.exists() or (as_tarball and target.is_file() and _is_replaceable(target)):
        return
    if target.is_dir() and not as_tarball:
        names = {path.name for path in target.iterdir()}
        if not names or layout.is_only_a_bundle(names):
            return
    raise FileExistsError(f"{target} exists, and is not just an earlier bundle.")


def _is_replaceable(file: Path) -> bool:
    return not file.stat().st_size or tarball.is_bundle(file)  # empty, as tempfile makes one


def _write(
    model: object, parts: Mapping[str, str], samples: list[object], tolerance: float, folder: Path
) -> None:
    values = {attribute: getattr(model, attribute) for attribute in parts}
    stored = {}
    for number, (attribute, name) in enumerate(parts.items(), 1):
        serializer = serializer_named(name)
        file = layout.part_file(number, attribute, serializer.suffix)
        (folder / file).parent.mkdir(parents=True)
        try:
            serializer.save(values[attribute], folder / file)
        except TypeError as error:
            raise UsageError(f"Cannot save {quoted(attribute)} as {name}: {error}.") from error
        if not (folder / file).is_file():
            raise UsageError(f"The serializer {quoted(name)} wrote no file at the path it got.")
        stored[attribute] = layout.StoredPart(name, file)
    save_without_parts(model, values, folder / layout.MODEL_NAME)
    # Last, so that a predict that keeps state starts from the state that was saved.
    save_pickle(record(model, samples), folder / layout.SAMPLES_NAME)
    description = layout.Description(stored, float(tolerance), imported_packages())
    (folder / layout.DESCRIPTION_NAME).write_bytes(description.to_bytes())


def _swap(folder: Path, target: Path, earlier: Path) -> None:
    """Put a folder in the target's place. It takes two renames if the target holds files."""
    _check_target(target, as_tarball=False)
    try:
        if target.exists():
            target.rename(earlier)
        folder.rename(target)
    except BaseException:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        raise
