"""Finds out who vouches for a repo's bytes. Each source gives the gate an `Attestation`.

- `lockfile.py`: the user's own record of what they reviewed.
- `openpgp/`: a manifest of the files, signed with an OpenPGP key.
- `openssf/`: a `model.sig`, signed with a key, a certificate or a Sigstore identity.

The first two share `manifest.py`. Nothing here asks a server, and all cryptography is done by the
optional libraries that the "sign" and "sigstore" extras install.
"""
