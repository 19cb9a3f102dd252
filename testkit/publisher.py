"""A publisher with a throwaway key."""

from pathlib import Path

from pysequoia import Tsk

from modelvet_hub.bundle import load_model, save_model


class Publisher:
    def __init__(self, folder: Path) -> None:
        secret = Tsk.generate("Publisher <models@example.org>")
        self.keys = folder / "keys"
        self.keys.mkdir(parents=True)
        (self.keys / "publisher.asc").write_text(str(secret.extract_certificate()))
        self.secret = folder / "secret.asc"
        self.secret.write_text(str(secret))

    def save(self, model, path, **options) -> Path:
        return save_model(model, path, repo_id="org/model", key=self.secret, **options)

    def load(self, source, **options):
        return load_model(source, trusted_keys=self.keys, **options)


def files_in(folder: Path) -> dict[str, bytes]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
