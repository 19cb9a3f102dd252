"""Manifests that are signed with OpenPGP: `modelvet.manifest.json` and its `.asc` file.

Start at `verify.py`. It checks the signatures (`detached.py`) against the folder of trusted keys
(`keyring.py`, `keys.py`), and only then reads the manifest. `secret_key.py` signs.
"""
