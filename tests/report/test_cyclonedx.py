"""The CycloneDX inventory is valid by the official schema, and says what the report says."""

from hashlib import sha256

import pytest
from packageurl import PackageURL

from modelvet_hub.model.reports import RepoReport
from modelvet_hub.report import cyclonedx
from testkit import models
from testkit.schemas import valid_cyclonedx

WEIGHTS = models.safetensors(4 << 20)
FILES = {"model.safetensors": WEIGHTS, "config.json": b"{}", "vocab.dat": b"\0" * 400_000}


def properties(component):
    return {p["name"].removeprefix("modelvet-hub:"): p["value"] for p in component["properties"]}


def digests(component):
    return {file["name"]: file["hashes"][0]["content"] for file in component["components"]}


def component_of(**fields):
    repo = RepoReport("org/m", "main", **fields)
    (component,) = valid_cyclonedx(cyclonedx.render([repo]))["components"]
    return component


def test_an_audit_lists_every_digest_without_downloading_weights(hub, machine):
    commit = hub.add("org/m", FILES | {"pytorch_model.bin": models.CODE_PICKLE})
    hub.repos["org/m"].card = {"license": "mit", "base_model": "org/base"}
    hub.add("org/bad", {"m.pkl": models.CODE_PICKLE})
    hub.add("datasets/org/d", {"a.txt": "a"})
    repos = ["org/m", "org/bad", "org/none", "datasets/org/d"]
    done = machine.cli("audit", *repos, "--format", "cyclonedx")
    good, bad, missing, dataset = valid_cyclonedx(done.stdout)["components"]
    assert done.returncode == 1
    assert (good["type"], good["version"]) == ("machine-learning-model", commit)
    mirror = {"repository_url": hub.endpoint}
    assert PackageURL.from_string(good["purl"]) == PackageURL(
        "huggingface", "org", "m", commit, mirror
    )
    assert good["licenses"] == [{"license": {"id": "MIT"}}]
    base = PackageURL.from_string(good["pedigree"]["ancestors"][0]["purl"])
    assert base == PackageURL("huggingface", "org", "base", None, mirror)
    assert "modelCard" in good and "modelCard" not in dataset
    assert digests(good) == {path: sha256(data).hexdigest() for path, data in FILES.items()}
    assert sum(r.sent for r in hub.log if r.path == "model.safetensors") < len(WEIGHTS) // 4
    verdicts = [properties(repo)["verdict"] for repo in (good, bad, missing)]
    assert verdicts == ["accepted", "rejected", "error"]
    assert properties(bad)["findings"] == "pickle.code" and properties(missing)["error"]
    assert dataset["type"] == "data" and "purl" not in dataset


def test_a_scan_gives_a_purl_to_a_cached_repo_but_not_to_a_folder(hub, machine):
    commit = hub.add("org/m", FILES)
    machine.cli("pull", "org/m")
    (machine.cwd / "some/folder").mkdir(parents=True)
    (machine.cwd / "some/folder/m.safetensors").write_bytes(WEIGHTS)
    done = machine.cli("scan", machine.cache, "some/folder", "--hash", "--format", "cyclonedx")
    cached, folder = valid_cyclonedx(done.stdout)["components"]
    assert cached["purl"].startswith(f"pkg:huggingface/org/m@{commit}") and "purl" not in folder
    assert digests(cached) == {path: sha256(data).hexdigest() for path, data in FILES.items()}
    assert digests(folder) == {"m.safetensors": sha256(WEIGHTS).hexdigest()}


@pytest.mark.parametrize(
    ("card", "written"),
    [
        ({"license": ["mit", "apache-2.0"]}, [{"id": "MIT"}, {"id": "Apache-2.0"}]),
        ({"license": "cc-by-nc-3.0"}, [{"id": "CC-BY-NC-3.0"}]),
        ({"license": "odbl"}, [{"id": "ODbL-1.0"}]),
        ({"license": "llama3.1"}, [{"name": "llama3.1"}]),
        ({"license": "other", "license_name": "mit"}, [{"name": "mit"}]),
        ({"license": ["mit", "other"], "license_name": "own"}, [{"id": "MIT"}, {"name": "own"}]),
        ({}, []),
    ],
)
def test_the_licences_of_a_card(hub, machine, card, written):
    hub.add("org/m", {"config.json": b"{}"})
    hub.repos["org/m"].card = card
    done = machine.cli("audit", "org/m", "--format", "cyclonedx")
    (component,) = valid_cyclonedx(done.stdout)["components"]
    assert [entry["license"] for entry in component.get("licenses", [])] == written


def test_the_hub_itself_is_the_purls_default_repository():
    assert component_of(endpoint="https://huggingface.co")["purl"] == "pkg:huggingface/org/m"


def test_the_model_card_has_the_models_architecture_and_not_its_projectors(hub, machine):
    projector = models.gguf({"general.architecture": "clip"}, {"v.weight": (8,)})
    hub.add("org/m", {"mmproj.gguf": projector, "model.gguf": models.gguf()})
    done = machine.cli("audit", "org/m", "--format", "cyclonedx")
    (component,) = valid_cyclonedx(done.stdout)["components"]
    assert component["modelCard"]["modelParameters"] == {"modelArchitecture": "llama"}


def test_every_spdx_id_is_one_that_the_schema_knows():
    repos = [RepoReport("org/m", "main", licenses=(name,)) for name in cyclonedx._SPDX_IDS]
    components = valid_cyclonedx(cyclonedx.render(repos))["components"]
    assert all("id" in component["licenses"][0]["license"] for component in components)


def test_base_models_and_the_signer():
    component = component_of(base_models=("org/base", "org/base", "/home/me/ckpt"), signer="Acme")
    ancestors = component["pedigree"]["ancestors"]
    assert [ancestor.get("purl") for ancestor in ancestors] == ["pkg:huggingface/org/base", None]
    assert properties(component)["signer"] == "Acme"
