"""What `discover` finds in each kind of file, what it leaves alone, and what it owns up to."""

import json
from pathlib import Path
from textwrap import dedent

import pytest

import modelvet_hub.discover as package
from modelvet_hub.discover import Gap, Use, discover, repo_list
from modelvet_hub.model.errors import UsageError


@pytest.fixture
def found(tmp_path, monkeypatch):
    """Write files, and return the list's lines as {request: comment} with the gaps."""
    monkeypatch.chdir(tmp_path)

    def run(files, root="."):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        results = list(discover([Path(root)]))
        text = repo_list(each for each in results if isinstance(each, Use))
        lines = dict(line.split("  # ") for line in text.splitlines())
        return lines, [str(each) for each in results if isinstance(each, Gap)]

    return run


PYTHON = {
    'AutoModel.from_pretrained("a/b", revision="v2")': ["a/b@v2"],
    'X.from_pretrained(pretrained_model_name_or_path="gpt2", revision="main")': ["gpt2"],
    'PeftModel.from_pretrained(base, "a/lora")': ["a/lora"],
    'from transformers import pipeline as p\n\np("ner", "a/b", tokenizer="a/t")': ["a/b", "a/t"],
    'import transformers as t\nt.pipeline(task="ner", model="a/b")': ["a/b"],
    'X.from_encoder_decoder_pretrained("a/b", "a/c")': ["a/b", "a/c"],
    'Arguments(teacher_name_or_path="a/b", output="a/c")': ["a/b"],
    'pipeline("ner", model="a/b")': ["a/b"],
    'hf_hub_download("a/b", "w[1].bin", subfolder="x")': ['a/b --include "x/w[[]1].bin"'],
    'hub.hf_hub_download(repo_id="a/b", filename="f", repo_type="dataset")': [
        'datasets/a/b --include "f"'
    ],
    'snapshot_download("a/b", allow_patterns=["*.json", "m #1"], ignore_patterns="x/*")': [
        'a/b --include "*.json" --include "m ?1" --exclude "x/*"'
    ],
    'SentenceTransformer("all-MiniLM-L6-v2")': ["sentence-transformers/all-MiniLM-L6-v2"],
    'SentenceTransformer("bert-base-uncased")': ["bert-base-uncased"],
    'from vllm import LLM\nLLM(model="a/b", revision="refs/pr/1")': ["a/b@refs/pr/1"],
    'import timm\ntimm.create_model("resnet18.a1_in1k", pretrained=True)': [
        "timm/resnet18.a1_in1k"
    ],
    'import timm\ntimm.create_model("hf_hub:a/b@v1")': ["a/b@v1"],
    'Llama.from_pretrained(repo_id="a/b", filename="*q8.gguf")': ['a/b --include "*q8.gguf"'],
    'URL = "https://huggingface.co/a/b/resolve/v1/m.onnx?download=true"': [
        'a/b@v1 --include "m.onnx"'
    ],
    'import subprocess\nsubprocess.run(["vllm", "serve", "a/b"])': ["a/b"],
    'O = "a"\nN: str = f"{O}/b" + "-c"\ndef f():\n  X.from_pretrained(N)': ["a/b-c"],
    'm = "a/old"\nm = "a/new"\nm = X.from_pretrained(m)': ["a/new"],
    'm = "a/b"\nif big:\n  m = "a/c"\nX.from_pretrained(m)': ["a/b", "a/c"],
    'm = "a/b"\nm += "-c"\nX.from_pretrained(m)': ["a/b-c"],
    'X.from_pretrained("a/b" if big else "a/c")': ["a/b", "a/c"],
    'for m in ["a/b", "a/c"]:\n  X.from_pretrained(m)': ["a/b", "a/c"],
    'M = {"x": "a/b"}\n[X.from_pretrained(v) for k, v in M.items()]': ["a/b"],
    'M = {"x": "a/b", "y": "a/c"}\nX.from_pretrained(M["y"])': ["a/c"],
    'm, r = "a/b", "v1"\no = dict(revision=r)\nX.from_pretrained(m, **o)': ["a/b@v1"],
    'class C:\n  M = "a/b"\nX.from_pretrained(C.M)': ["a/b"],
    'class C:\n def i(self): self.m = "a/b"\n def f(self): X.from_pretrained(self.m)': ["a/b"],
    '@cached(X.from_pretrained("a/b"))\ndef f(): ...': ["a/b"],
    # These name no repo.
    'X.from_pretrained("./a/b"); X.from_pretrained("/m"); X.from_pretrained("a/b/c")': [],
    'X.from_pretrained("outputs/final"); X.from_pretrained("x/model.pt")': [],
    '"""X.from_pretrained("a/b")"""\n# X.from_pretrained("a/c")\nT = "text/plain"': [],
    'redis.pipeline("a/b", "a/c")\nfrom x import pipeline, LLM\npipeline(model="a/b")': [],
    'import timm\ntimm.create_model("resnet18.a1_in1k")': [],
    "nn.Embedding.from_pretrained(weights)": [],
}


@pytest.mark.parametrize("code", PYTHON)
def test_python(found, code):
    lines, gaps = found({"app.py": code})
    assert (list(lines), gaps) == (PYTHON[code], [])


PARTLY_KNOWN = {
    "X.from_pretrained(get_name())": [],
    'M = "a/b"\ndef f(M):\n  X.from_pretrained(M)': [],
    'def f(m="a/b"):\n  X.from_pretrained(m)\nf("a/c")': ["a/b", "a/c"],
    'X.from_pretrained(os.environ.get("M", "a/b"))': ["a/b"],
    'p.add_argument("--my-model", default="a/b")\nX.from_pretrained(args.my_model)': ["a/b"],
    'class A:\n  m: str = field(default="a/b")\nX.from_pretrained(args.m)': ["a/b"],
    'X.from_pretrained("a/b", revision=latest())': ["a/b"],
    'hf_hub_download("a/b", name)': ["a/b"],
    'M = ["a/b"]\nM.append(x)\nfor m in M: X.from_pretrained(m)': ["a/b"],
    'from transformers import pipeline\npipeline("ner")': [],
    'import timm\ntimm.create_model("resnet18", pretrained=True)': [],
    'X.from_pretrained("my_model")': [],
    "a = b\nb = a\nX.from_pretrained(a + a)": [],
    'X.from_pretrained("a/b", revision="../x")': [],
}


@pytest.mark.parametrize("code", PARTLY_KNOWN)
def test_what_cannot_be_worked_out_is_reported(found, code):
    lines, gaps = found({"app.py": code})
    line = next(n for n, text in enumerate(code.split("\n"), 1) if _is_the_call(text))
    assert list(lines) == PARTLY_KNOWN[code]
    assert [gap.split(" ")[0] for gap in gaps] == [f"app.py:{line}:"]


def _is_the_call(text):
    return any(word in text for word in ("from_pretrained(", "download(", "pipeline(", "model("))


def test_names_that_double_forty_times_end_soon(found):
    doubling = "".join(f"m{n + 1} = m{n} + m{n}\n" for n in range(40))
    lines, gaps = found({"app.py": f'm0 = "a"\n{doubling}X.from_pretrained(m40)'})
    assert not lines and len(gaps) == 1


def test_a_constant_is_followed_into_the_code_bases_own_modules(found):
    lines, gaps = found(
        {
            "pkg/names.py": 'CHAT = "a/chat"\nEMBED = "a/embed"\nraise SystemExit',
            "pkg/app.py": """\
                from .names import CHAT
                from pkg import names
                X.from_pretrained(CHAT)
                X.from_pretrained(names.EMBED)
                """,
        }
    )
    assert (lines, gaps) == ({"a/chat": "pkg/app.py:3", "a/embed": "pkg/app.py:4"}, [])


def test_a_folder_that_exists_is_no_repo(found):
    lines, _ = found({"a/b/x.txt": "", "app.py": 'X.from_pretrained("a/b")'})
    assert not lines


SHELL = {
    "hf download a/b config.json --revision v1 --local-dir x/y": ['a/b@v1 --include "config.json"'],
    'huggingface-cli download --quiet a/b --include "*.json" "*.txt" > x/log': [
        'a/b --include "*.json" --include "*.txt"'
    ],
    "hf download --repo-type=dataset a/b": ["datasets/a/b"],
    'M=a/b\ncd x && uv run vllm serve "$M" \\\n  --served-model-name x/y': ["a/b"],
    'export M="${M:-a/b}"\nhf download ${M} f': ['a/b --include "f"'],
    "llama-server -hf a/b:Q4_K_M -hfd a/c": ["a/b:Q4_K_M", "a/c"],
    "llama-cli --hf-repo a/b --hf-file m.gguf": ['a/b --include "m.gguf"'],
    "ollama run hf.co/a/b:Q8_0; ollama run library/llama3": ["a/b:Q8_0"],
    "for m in a/b a/c; do hf download $m; done": ["a/b", "a/c"],
    'L=(a/b "a/c")\nfor m in "${L[@]}"; do\n hf download "$m"\ndone': ["a/b", "a/c"],
    "if x; then M=a/b; else M=a/c; fi; hf download $M": ["a/b", "a/c"],
    'P="$(hf download a/b)"; Q=$(hf download a/c)': ["a/b", "a/c"],
    "python train.py --model_name_or_path a/b --output_dir x/y": ["a/b"],
    "docker run -e MODEL_ID=a/b some/image": ["a/b"],
    "python -c \"X.from_pretrained('a/b')\"; bash -c 'hf download a/c'": ["a/b", "a/c"],
    "python - <<'EOF'\nX.from_pretrained('a/b')\nEOF\nhf download a/c": ["a/b", "a/c"],
    "wget https://huggingface.co/a/b/resolve/main/m.gguf": ['a/b --include "m.gguf"'],
    "git clone https://huggingface.co/a/b.git": ["a/b"],
    "# hf download a/b\necho hf download a/b\ncat <<EOF\nit's hf download a/b\nEOF": [],
    'vllm serve /models/x; curl -H "Content-Type: text/plain" x': [],
}


@pytest.mark.parametrize("code", SHELL)
def test_shell(found, code):
    lines, gaps = found({"run.sh": code})
    assert (list(lines), gaps) == (SHELL[code], [])


@pytest.mark.parametrize(
    "code", ['hf download "$1"', "vllm serve $(cat name)", "hf download a/b $F", "echo 'open"]
)
def test_a_command_that_cannot_be_worked_out_is_reported(found, code):
    assert found({"run": f"#!/bin/sh\n{code}"})[1][0].startswith("run:2: ")


def test_dockerfile(found):
    text = """\
        FROM vllm/vllm-openai
        # It's a comment.
        ARG SMALL=a/small
        ENV EMBEDDING_MODEL a/embed
        RUN pip install x \\
            # why
            && hf download $SMALL
        ENTRYPOINT ["vllm", "serve"]
        CMD ["a/served", "--port", "80"]
        """
    expected = {"a/embed": 4, "a/served": 9, "a/small": 7}
    lines, gaps = found({"Dockerfile.gpu": text})
    assert (lines, gaps) == ({repo: f"Dockerfile.gpu:{n}" for repo, n in expected.items()}, [])


def test_configs(found):
    lines, gaps = found(
        {
            "c.yaml": """\
                base_model: a/base
                revision: 1.10
                hub_model_id: a/pushed
                content_type: text/plain
                image: vllm/vllm-openai
                llm: {name: a/nested, model: openai/gpt-4o}
                models: [a/listed, text/plain, gpt-4]
                ---
                steps:
                  - run: |
                      pip install x
                      hf download $NAME
                    env: {NAME: a/ci}
                  - args: ["--model", "a/args"]
                    env: [{name: MODEL_ID, value: a/k8s}]
                    environment: ["MODEL=${MODEL:-a/compose}"]
                    custom: !!python/object/apply:print [x]
                """,
            "c.json": '{"_name_or_path": "a/past",\n "x": [{"modelId": "a/json"}]}',
            "c.toml": '[train]\nlicense = "MIT/X"\nmodel-name-or-path = "gpt2"',
        }
    )
    assert not gaps
    assert lines == {
        "a/args": "c.yaml:14",
        "a/base@1.10": "c.yaml:1",
        "a/ci": "c.yaml:12",
        "a/compose": "c.yaml:16",
        "a/json": "c.json:2",
        "a/k8s": "c.yaml:15",
        "a/listed": "c.yaml:7",
        "a/nested": "c.yaml:6",
        "gpt2": "c.toml:3",
    }


def test_yaml_aliases_are_not_multiplied(found):
    levels = "".join(f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}]\n" for n in range(60))
    assert list(found({"c.yml": f"l0: &l0 [a/b]\n{levels}models: *l60"})[0]) == ["a/b"]


def test_notebook(found):
    cells = [
        ("markdown", 'X.from_pretrained("a/prose")'),
        ("code", '%pip install x\nname = "a/python"\nother = "a/bang"'),
        ("code", "def broken(:"),
        ("code", "%%time\nif x:\n    !hf download {other}\nX.from_pretrained(name)"),
        ("code", "%%bash\nvllm serve a/cell"),
        ("code", '%time m = X.from_pretrained("a/timed")\nm?'),
        ("code", "%%html\n<b>it's</b>"),
    ]
    listed = [{"cell_type": kind, "source": code.splitlines(True)} for kind, code in cells]
    text = json.dumps({"cells": listed}, indent=1)

    def place(words):
        return next(f"n.ipynb:{n}" for n, line in enumerate(text.split("\n"), 1) if words in line)

    lines, gaps = found({"n.ipynb": text})
    assert lines == {
        "a/bang": place("!hf"),
        "a/cell": place("vllm"),
        "a/python": place("(name)"),
        "a/timed": place("a/timed"),
    }
    assert [gap.split(": ")[0] for gap in gaps] == [place("broken")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "def f(:"),
        ("a.py", b"x = '\xff'"),
        ("a.py", b"\0"),
        ("a.json", "{"),
        ("a.json", "[" * 100_000),
        ("a.yaml", "a: [b"),
        ("a.yaml", "[" * 1000),
        ("a.toml", "a ="),
        ("a.ipynb", "[]"),
        ("a.sh", "hf download a/b".encode("utf-16")),
        ("a.sh", "python -c 'def'"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_parsed_is_reported_and_the_rest_is_read(found, name, text):
    lines, gaps = found({name: text, "z.sh": "hf download a/z"})
    assert list(lines) == ["a/z"]
    assert len(gaps) == 1 and gaps[0].startswith(f"{name}:") and "cannot be parsed" in gaps[0]


def test_a_file_over_the_limit_is_reported(found, monkeypatch):
    monkeypatch.setattr(package, "MAX_FILE_BYTES", 3)
    assert "not read" in found({"a.py": "x = 1"})[1][0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", '#\nX.from_pretrained(\n"a/b")'),
        ("a.sh", "#\nhf download \\\n a/b\n"),
        ("a.toml", "#\nmodel = 'a/b'\n"),
    ],
)
def test_files_saved_on_windows(found, name, text):
    saved = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert found({name: saved}) == ({"a/b": f"{name}:2"}, [])


def test_gitignore(found):
    names = ["src/a", "src/gen/b", "src/x.tmp", "src/keep.tmp", "build/c", "env/d", "src/mine"]
    files = {f"{name}.sh": f"hf download x/{Path(name).stem}" for name in names} | {
        ".git/info/exclude": "mine.sh",
        ".gitignore": "/build\n*.tmp.sh\nsrc/gen/\n!\n",
        "src/.gitignore": "!keep.tmp.sh",
        "env/pyvenv.cfg": "",
    }
    assert list(found(files)[0]) == list(found({}, "src")[0]) == ["x/a", "x/keep"]
    assert list(found({}, "build")[0]) == list(found({}, "build/c.sh")[0]) == ["x/c"]


def test_a_path_that_is_missing_or_of_an_unknown_kind(found):
    assert "not read" in found({"a.rs": ""}, "a.rs")[1][0]
    with pytest.raises(UsageError, match="no file or folder"):
        found({}, "nowhere")


def test_a_files_name_cannot_add_a_line_to_the_list(found):
    lines, _ = found({"x\nother\n.sh": "hf download a/b\n" * 12})
    assert list(lines) == ["a/b"] and lines["a/b"].endswith(".sh:10, and 2 more")
