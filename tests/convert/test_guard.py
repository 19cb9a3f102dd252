"""What loaders ask huggingface_hub under `guard(convert=True)`, without needing PyTorch."""

from pathlib import Path

import huggingface_hub as hf
import pytest
from safetensors.numpy import load_file

from modelvet_hub import ModelRejectedError, guard
from testkit.tensors import same_tensors, saved, sharded, weights


@pytest.fixture
def commit(hub, here):
    hub.add("org/trained", {"pytorch_model.bin": saved({"epoch": 3})})
    hub.add("org/sharded", sharded(weights(1, "a"), weights(2, "b")))
    return hub.add("org/m", {"config.json": "{}", "pytorch_model.bin": saved(weights())})


def test_transformers_finds_the_conversion_though_it_once_found_nothing(hub, commit):
    from transformers.utils import cached_file

    def found(name, **options):
        lenient = {"_raise_exceptions_for_missing_entries": False}
        return cached_file("org/m", name, revision=commit, **lenient, **options)

    assert found("model.safetensors") is None  # which the cache remembers
    pickle = found("pytorch_model.bin")
    with guard(convert=True):
        path = found("model.safetensors")
        hub.log.clear()
        assert (
            found("pytorch_model.bin") == found("model.safetensors", local_files_only=True) == path
        )
        assert not hub.log
        assert found("model.safetensors.index.json") is None
    assert same_tensors(load_file(path), weights())
    assert (found("model.safetensors"), found("pytorch_model.bin")) == (None, pickle)


def test_shards_are_fetched_by_the_names_in_the_converted_index(commit):
    from transformers.utils import cached_file
    from transformers.utils.hub import get_checkpoint_shard_files

    with guard(convert=True):
        index = cached_file("org/sharded", "model.safetensors.index.json")
        files, _ = get_checkpoint_shard_files("org/sharded", index)
    assert same_tensors(load_file(files[1]), weights(2, "b"))


def test_a_name_exists_if_asking_for_it_would_give_a_file_or_a_reason(hub, commit):
    api = hf.HfApi(endpoint=hub.endpoint)
    with guard():
        assert not api.file_exists("org/m", "model.safetensors")
        with guard(convert=True):
            assert api.file_exists("org/m", "model.safetensors")
            assert not api.file_exists("org/m", "adapter_model.safetensors")
            assert not api.file_exists("org/none", "model.safetensors")
            assert api.file_exists("org/trained", "model.safetensors")
            with pytest.raises(ModelRejectedError, match="not tensors"):
                hf.hf_hub_download("org/trained", "model.safetensors")
    assert not list(Path.cwd().parent.rglob("converted-1"))


def test_only_diffusers_is_shown_the_converted_names(hub, commit):
    def listed(caller):
        info = eval('api.model_info("org/m")', {"__name__": caller, "api": hf.HfApi(hub.endpoint)})
        return {each.rfilename for each in info.siblings}

    with guard(convert=True):
        assert listed("diffusers.pipelines") - listed("another") == {"model.safetensors"}
        patterns = {"allow_patterns": ["model.safetensors"], "ignore_patterns": ["*.bin"]}
        assert Path(hf.snapshot_download("org/m", **patterns), "model.safetensors").exists()


def test_transformers_cannot_send_the_token_to_its_conversion_service(commit):
    from transformers import safetensors_conversion

    original = safetensors_conversion.spawn_conversion
    with guard():
        assert safetensors_conversion.spawn_conversion is not original
        with pytest.raises(OSError, match="does not let transformers send your token"):
            safetensors_conversion.spawn_conversion("no-token", True, "org/m")
    assert safetensors_conversion.spawn_conversion is original
