"""OpenSSF model signatures: the `model.sig` file that the model-signing tool writes.

The file is a Sigstore bundle (`envelope.py`) around a list of each file's sha256 (`statement.py`).
The Hub's listing has those digests too, so a repo can be verified before it is downloaded.
Start at `verify.py`. It asks `claims.py` who made the signature, and that uses `ec_keys.py`,
`certificates.py` or `keyless.py`. These four need optional libraries, so they are imported late.
"""

MODEL_SIG = "model.sig"
