"""From a code base to a model that loads with no Hub, as docs/lock.md shows it."""

import json
import shutil
from importlib.util import find_spec

import pytest

from testkit import models
from testkit.hub import Hub
from testkit.machine import Machine

CONFIG = {"model_type": "gpt2", "n_embd": 4, "n_head": 1, "n_layer": 0, "n_positions": 2}
APP = """
from huggingface_hub import snapshot_download
from transformers import AutoConfig

MODEL = "acme/chat"
snapshot_download(MODEL)
print(AutoConfig.from_pretrained(MODEL).vocab_size)
"""
WITH_TORCH = """
from transformers import AutoModel

print(AutoModel.from_pretrained(MODEL).wte.weight.sum().item())
"""


def release(vocabulary, template):
    """The files of a GPT-2 with no layers, whose weights are all 1."""
    shapes = {
        "wte.weight": [vocabulary, 4],
        "wpe.weight": [2, 4],
        "ln_f.weight": [4],
        "ln_f.bias": [4],
    }
    header, data = {}, b""
    for name, shape in shapes.items():
        ones = b"\0\0\x80\x3f" * shape[0] * (shape[1] if shape[1:] else 1)
        offsets = [len(data), len(data := data + ones)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    return {
        "config.json": json.dumps(CONFIG | {"vocab_size": vocabulary}),
        "model.safetensors": len(text).to_bytes(8, "little") + text + data,
        "pytorch_model.bin": models.CODE_PICKLE,
        "chat_template.jinja": template,
    }


@pytest.mark.parametrize("weights", [False, True], ids=["config", "weights"])
def test_the_whole_way(tmp_path, weights):
    if weights and not find_spec("torch"):
        pytest.skip("loading the weights needs torch")
    with Hub() as hub:
        near, far = (Machine(tmp_path / name, hub.endpoint) for name in ("near", "far"))
        hub.add("acme/chat", release(3, "{{ messages }}"), card={"license": "apache-2.0"})
        (near.cwd / "app.py").write_text(APP + WITH_TORCH * weights)
        listed = near.cli("discover", ".").stdout
        assert listed.startswith("acme/chat  # app.py:6, app.py:7")
        (near.cwd / "models.txt").write_text(listed)
        assert near.cli("lock", "-r", "models.txt").returncode == 0
        assert near.cli("lock", "-r", "models.txt", "--check").returncode == 0

        hub.repos["acme/chat"].card = {"license": "cc-by-nc-4.0"}
        hub.add("acme/chat", release(5, "Be brief.\n{{ messages }}"))
        review = near.cli("lock", "-r", "models.txt", "--format", "markdown").stdout
        for change in ("apache-2.0 -&gt; cc-by-nc-4.0", "\n+Be brief.\n", "28 -&gt; 36"):
            assert change in review

        hub.add("acme/chat", release(7, "Nobody has reviewed this."))
        assert near.cli("export", "--locked", "-o", far.cwd / "models.tar").returncode == 0

    for name in ("app.py", "modelvet.lock"):
        shutil.copy(near.cwd / name, far.cwd)
    assert far.cli("import", "models.tar", "--locked").returncode == 0
    loaded = far.python("app.py", env={"HF_HUB_OFFLINE": "1"})
    assert loaded.stdout.split() == (["5", "20.0"] if weights else ["5"]), loaded.stderr
