"""A CycloneDX 1.6 inventory (an ML-BOM): a component for each repo, with its files inside.

It is drawn from the same report as every other output, so it needs no weights. A file that a pull
would leave out is not part of the model, and is not listed.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from modelvet_hub.model.address import Address, parse_address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.reports import FileReport, Outcome, RepoReport, worst
from modelvet_hub.model.wording import json_text
from modelvet_hub.report import sentences
from modelvet_hub.version import __version__

_COMPONENT_TYPES = {
    "model": "machine-learning-model",
    "dataset": "data",
    "space": "application",
    "kernel": "library",
}
_DEFAULT_REPOSITORY = ("https://huggingface.co", "https://hf.co")
# The SPDX id of each Hub licence that has one. Any other is given by its Hub name, because the
# schema refuses an id that SPDX does not know.
_SPDX_IDS = {
    spdx.lower(): spdx
    for spdx in (
        *("Apache-2.0", "MIT", "BSD-2-Clause", "BSD-3-Clause", "BSD-3-Clause-Clear", "ISC"),
        *("AFL-3.0", "Artistic-2.0", "BSL-1.0", "ECL-2.0", "EPL-1.0", "EPL-2.0", "etalab-2.0"),
        *("EUPL-1.1", "EUPL-1.2", "LPPL-1.3c", "MPL-2.0", "MS-PL", "NCSA", "OFL-1.1", "OSL-3.0"),
        *("PostgreSQL", "Unlicense", "WTFPL", "Zlib"),
        *("AGPL-3.0", "GPL-2.0", "GPL-3.0", "LGPL-2.1", "LGPL-3.0"),
        *("CDLA-Permissive-1.0", "CDLA-Permissive-2.0", "CDLA-Sharing-1.0", "CC0-1.0"),
        *(
            f"CC-BY{terms}-{version}"
            for terms in ("", "-SA", "-ND", "-NC", "-NC-SA", "-NC-ND")
            for version in ("2.0", "2.5", "3.0", "4.0")
        ),
    )
} | {
    "c-uda": "C-UDA-1.0",
    "lgpl-lr": "LGPLLR",
    "odbl": "ODbL-1.0",
    "odc-by": "ODC-By-1.0",
    "pddl": "PDDL-1.0",
}


def render(repos: Sequence[RepoReport]) -> str:
    tool = {"type": "application", "name": "modelvet-hub", "version": __version__}
    return json_text(
        {
            "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "serialNumber": uuid.uuid4().urn,
            "version": 1,
            "metadata": {
                "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
                "tools": {"components": [tool]},
                "properties": _properties({"verdict": worst(repo.outcome for repo in repos)}),
            },
            "components": [_repo(repo, number) for number, repo in enumerate(repos, 1)],
        }
    )


def _repo(repo: RepoReport, number: int) -> dict[str, Any]:
    address = _address(repo.repo) if repo.is_on_the_hub else None
    identity = _identity(repo.repo, address, repo.commit, repo.endpoint)
    is_model = identity["type"] == _COMPONENT_TYPES["model"]
    ancestors = [
        _identity(name, _address(name), None, repo.endpoint)
        for name in dict.fromkeys(repo.base_models)
    ]
    facts = {
        "verdict": repo.outcome,
        "signer": repo.signer,
        "revision": repo.revision,
        "selection": repo.selection,
        "findings": sentences.main_reason(repo),
        "error": next((error for _, error in repo.all_errors()), None),
        "hashed": str(repo.hashed).lower(),
    }
    return _present(
        {
            # One repo can be audited twice, for two quantisations, so its purl is not unique.
            "bom-ref": f"repo-{number}",
            **identity,
            "licenses": [{"license": _license(it, repo.license_name)} for it in repo.licenses],
            "modelCard": _model_card(repo, number) if is_model else None,
            "pedigree": {"ancestors": ancestors} if ancestors else None,
            "properties": _properties(facts),
            "components": [_file(f) for f in repo.files if f.outcome is not Outcome.SKIPPED],
        }
    )


def _address(name: str) -> Address | None:
    """Read a repo's name. A model card may give anything as a base model, such as a local path."""
    try:
        address = parse_address(name)
    except UsageError:
        return None
    return address if address.name == name else None


def _identity(
    name: str, address: Address | None, commit: str | None, endpoint: str | None
) -> dict[str, Any]:
    repo_type = address.repo_type if address else "model"
    purl = None
    if address and repo_type == "model":  # the purl type is defined for models only
        purl = f"pkg:huggingface/{quote(address.repo)}{f'@{commit}' if commit else ''}"
        if endpoint and endpoint not in _DEFAULT_REPOSITORY:
            purl += f"?repository_url={quote(endpoint, safe=':')}"
    kind = _COMPONENT_TYPES[repo_type]
    return _present({"type": kind, "name": name or ".", "version": commit, "purl": purl})


def _license(hub_id: str, custom_name: str | None) -> dict[str, str]:
    """Describe one licence. A custom name is the publisher's free text, so it is never an id."""
    if hub_id == "other" and custom_name:
        return {"name": custom_name}
    spdx = _SPDX_IDS.get(hub_id.lower())
    return {"id": spdx} if spdx else {"name": hub_id}


def _model_card(repo: RepoReport, number: int) -> dict[str, Any]:
    """Describe a model. Its architecture is that of its largest file, and not a projector's."""
    named = [file for file in repo.files if "architecture" in file.summary]
    largest = max(named, key=lambda file: file.size, default=None)
    parameters = largest and {"modelArchitecture": str(largest.summary["architecture"])}
    return _present({"bom-ref": f"repo-{number}-card", "modelParameters": parameters})


def _file(file: FileReport) -> dict[str, Any]:
    facts = {"verdict": file.outcome, "size": file.size, "format": file.format, **file.summary}
    facts["signed"] = "true" if file.signed else ""
    return _present(
        {
            "type": "file",
            "name": file.path,
            "hashes": [{"alg": "SHA-256", "content": file.sha256}] if file.sha256 else None,
            "properties": _properties(facts),
        }
    )


def _properties(facts: Mapping[str, object]) -> list[dict[str, str]]:
    return [
        {"name": f"modelvet-hub:{name}", "value": str(value)}
        for name, value in _present(facts).items()
    ]


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the fields that have no value, since CycloneDX has no null."""
    return {name: value for name, value in fields.items() if value not in (None, "", [])}
