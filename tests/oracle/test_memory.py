"""The memory estimate, beside the buffers that llama.cpp reports."""

import re
import subprocess

import pytest

from modelvet_hub.formats.gguf.loading.language_models import language_models
from modelvet_hub.formats.gguf.loading.memory_estimate import estimate_memory
from testkit.language_models.families import FAMILIES
from testkit.language_models.judging import inspected
from testkit.language_models.real_sizes import REAL_SIZES, hollow_shards

MIB = 1 << 20
LARGEST_ERROR = 0.02


def buffers(log, kind):
    return [float(it) * MIB for it in re.findall(rf"{kind} +buffer size = +([\d.]+) MiB", log)]


def fit_params(prefix, path, context):
    """Run llama-fit-params. On a busy machine the end of its log can be lost, so try again."""
    command = [prefix / "bin/llama-fit-params", "-m", path, "-c", str(context), "-v"]
    for _ in range(5):
        done = subprocess.run([*command, "--fit-print", "on"], capture_output=True, text=True)
        if buffers(done.stderr, "compute"):
            return done
    pytest.fail(f"The log never gave the buffers' sizes:\n{done.stderr[-2000:]}")


def header_of(path):
    [(_, header)] = language_models(inspected([path]))
    return header


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cache_is_the_size_that_llama_cpp_allocates(family, llama_cpp, tmp_path):
    [path] = FAMILIES[family]().write(tmp_path / "model.gguf")
    ran, log = llama_cpp.run(path, context=3000)
    assert ran
    estimate = estimate_memory(header_of(path), path.stat().st_size, 3000)
    assert estimate.cache == pytest.approx(sum(buffers(log, "(?:KV|RS)")), abs=0.02 * MIB)


@pytest.mark.parametrize("name", REAL_SIZES)
def test_the_total_is_close_at_the_sizes_of_real_models(name, prefix, tmp_path):
    """llama-fit-params sizes every buffer without filling it. Run with -s to see the figures."""
    [hollow] = hollow_shards(REAL_SIZES[name]())
    path = hollow.write(tmp_path / "model.gguf")
    header = header_of(path)
    for context in (4096, 32_768, 131_072):
        done = fit_params(prefix, path, context)
        _, weights, cache, _ = done.stdout.split()
        # Its own sum counts the buffer for computing twice, once for each backend that shares it.
        work = max(buffers(done.stderr, "compute")) + sum(buffers(done.stderr, "output"))
        actual = (int(weights) + int(cache)) * MIB + work
        estimate = estimate_memory(header, hollow.size, context)
        print(f"{name}, {context}: {actual / 1e9:.2f} GB, {estimate.total / actual - 1:+.1%}")
        assert estimate.total == pytest.approx(actual, rel=LARGEST_ERROR)
