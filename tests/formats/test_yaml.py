"""YAML configs: tags and targets that call code, and the ordinary ones that look like them."""

import argparse
import collections
import pathlib

import numpy as np
import pytest
import yaml

from modelvet_hub.formats.budget import Budget, OverBudget
from modelvet_hub.formats.yaml_configs.check import MAX_FINDINGS, MAX_YAML_BYTES
from testkit.corpus import unpacked
from testkit.inspecting import inspect, message, rules

CODE, UNREADABLE = ["yaml.code"], ["config.unreadable"]


def found(text):
    return rules("model_config.yaml", text.encode())


DANGEROUS = """builtins.print builtins.eval eval os.getcwd subprocess.Popen timeit.timeit io.open
    functools.partial logging.FileHandler pathlib.Path.home torch.load torch.hub.list numpy.fromfile
    torch.utils.cpp_extension.load_inline pandas.read_csv hydra.utils.instantiate yaml.unsafe_load
    omegaconf.OmegaConf.create nemo.utils.os.getcwd nemo.core.model.torch.hub.list app.np.fromfile
    nemo.Model.__init__.__globals__.get torch.nn.functional.warnings.warn nemo.Model.restore_from
    nemo.utils.cloud.maybe_download_from_cloud app.Path.write_text""".split()  # noqa: SIM905
ORDINARY = """nemo.collections.asr.modules.ConformerEncoder torch.optim.AdamW
    torch.nn.functional.gelu
    lightning.pytorch.callbacks.ModelCheckpoint torch.utils.data.DataLoader builtins.dict
    transformers.AutoTokenizer.from_pretrained ldm.models.diffusion.ddpm.LatentDiffusion
    nemo.collections.tts.torch.tts_tokenizers.IPATokenizer src.data.load_data app.io.Reader
    hydra._internal.core_plugins.basic_launcher.BasicLauncher scipy.signal.butter""".split()  # noqa: SIM905
CALLS = ["_target_: {}", "a: [{{class_path: {}}}]", "a: !new:{} []", "a: !!python/name:{} ''"]


@pytest.mark.parametrize("form", CALLS)
def test_a_name_is_judged_wherever_a_loader_would_import_it(form):
    assert [name for name in DANGEROUS if found(form.format(name)) != CODE] == []
    assert [name for name in ORDINARY if found(form.format(name))] == []


REFUSED = {
    "apply": "a: !!python/object/apply:app.main []",
    "new": "a: !!python/object/new:app.Thing []",
    "object": "a: !!python/object:subprocess.Popen {}",
    "module": "a: !!python/module:os ''",
    "a bare builtin": "a: !!python/name:map ''",
    "a tag in full": "a: !<tag:yaml.org,2002:python/object/apply:os.getcwd> []",
    "a tag with a handle": "%TAG !e! tag:yaml.org,2002:python/\n---\n!e!object/apply:a.b []",
    "an escaped tag": "a: !!%70ython/object/apply:os.getcwd []",
    "a tag on a key": "? !!python/object/apply:os.getcwd []\n: 1",
    "a second document": "a: 1\n---\n_target_: os.getcwd",
    "an escaped key": '"_\\x74arget_": os.getcwd',
    "a key over two lines": '? "_tar\\\n  get_"\n: os.getcwd',
    "a key by alias": "a: &k _target_\nb: {*k : os.getcwd}",
    "a name by alias": "a: &n os.getcwd\nb: {_target_: *n}",
    "a merge": "a: &m {_target_: os.getcwd}\nb: {<<: *m}",
    "a repeated key": "_target_: os.getcwd\n_target_: torch.nn.ReLU",
    "an argument": "_target_: torch.nn.Sequential\n_args_: [{_target_: os.getcwd}]",
    "a key as a mapping": "? !!str {=: _target_}\n: os.getcwd",
    "an interpolated name": "m: os\n_target_: ${m}.getcwd",
    "a name that is a mapping": "_target_: {_target_: app.name}",
    "a name in other letters": "_target_: \uff4fs.getcwd",
    "NeMo's key": "target: os.getcwd",
    "NeMo's key, in an everyday module": "target: time.sleep",
    "NeMo's key, through an everyday module": "target: random._os.getcwd",
    "Hydra's key, with a metric's name": "_target_: time.elapsed",
    "NeMo's key, computed": "target: ${name}",
    "latent-diffusion's key, computed": "model: {target: '${name}', params: {}}",
    "a lookup": "_target_: hydra.utils.get_method\npath: os.getcwd",
    "a lookup with more": "{_target_: hydra.utils.get_class, path: torch.nn.ReLU, _args_: [a]}",
    "remote code": "_target_: transformers.AutoModel.from_pretrained\ntrust_remote_code: true",
    "a config from text": "a: ${oc.decode:${text}}",
    "evaluated text": "a: ${eval:'1'} ${eval:'print(1)'}",
    "a computed resolver": "a: ${${name}:text}",
}


@pytest.mark.parametrize("how", REFUSED)
def test_refused(how):
    assert found(REFUSED[how]) == CODE


ACCEPTED = {
    "empty": "",
    "a comment": "# _target_: os.getcwd\na: 1",
    "a text": "note: 'never write !!python/object/apply:os.getcwd'",
    "a column": "target: price\ndata: {target: '${column}', cls: code.txt}",
    "a metric": "target: time.elapsed\nstop: {target: queue.length.max}",
    "a missing target": "a: {_target_: '???'}\nb: {_target_: null}\nc: {_target_: }",
    "a lookup": "_target_: hydra.utils.get_class\npath: torch.nn.GELU",
    "no remote code": "_target_: app.Tokenizer\ntrust_remote_code: false",
    "resolvers": "a: ${eval:'int(${b.c} * 2e3)'}\nd: ${oc.decode:${oc.env:N,8}}\ne: ${add:1,2}",
    "SpeechBrain": "s: !apply:torch.manual_seed [1]\nm: !new:speechbrain.Linear\n  n: !ref <s>",
    "CosyVoice": "__set_seed4: !apply:torch.cuda.manual_seed_all [1986]",
    "a cycle": "&a [*a]",
    "a template that is no YAML": "{{ if .Values.on }}\na: [\n",
    "a dataset's link": "names: [cat]\ndownload: https://example.org/cats.zip",
}


@pytest.mark.parametrize("how", ACCEPTED)
def test_accepted(how):
    seen = inspect("hparams.YML", ACCEPTED[how].encode())
    assert (seen.format, seen.findings) == ("yaml", ())


def test_the_hyperparameters_that_pyyaml_dumps_are_accepted():
    values = [(1, 2), pathlib.Path("a"), collections.OrderedDict(a=1), np.float32(1), dict, {1}]
    text = yaml.dump({"args": argparse.Namespace(values=values), "own": yaml.Mark(*range(6))})
    assert "python/object/apply" in text
    assert found(text.replace("yaml.error.Mark", "app.Settings")) == []


def test_the_finding_names_the_line_and_the_call():
    text = b"a: 1\nb:\n  _target_: os.getcwd\n"
    assert message("a.yaml", text) == "Line 3 makes a loader call 'os.getcwd'."
    assert len(rules("a.yaml", b"- _target_: os.getcwd\n" * 50)) == MAX_FINDINGS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_an_editor_saves_it(encoding):
    assert rules("a.yaml", "a: é\r\n_target_: os.getcwd\r\n".encode(encoding)) == CODE
    assert rules("a.yaml", "a: é\r\n_target_: app.Model\r\n".encode(encoding)) == []


def test_a_datasets_download_script_warns():
    assert found("names: [cat]\ndownload: |\n  print(1)\n") == ["repo.remote-code"]


LAUGHS = "a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
CANNOT_BE_READ = {
    "is not valid YAML": b"_target_: [",
    "is not YAML text": b"_target_: \xff",
    "it is not YAML": b'_target_: "\\UFFFFFFFF"',
    "unknown alias": b"_target_: *a",
    "nested too deeply": b"_target_: " + b"[" * 200,
    "aliases that expand": LAUGHS.encode(),
    "over the limit": b" " * MAX_YAML_BYTES + b"_target_: a",
}


@pytest.mark.parametrize("reason", CANNOT_BE_READ)
def test_what_cannot_be_read_is_no_pass(reason):
    assert rules("a.yaml", CANNOT_BE_READ[reason]) == UNREADABLE
    assert reason in message("a.yaml", CANNOT_BE_READ[reason])


HELM = b"""{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
labels: {app.kubernetes.io/name: {{ include "chart.fullname" . }}}
targetPort: {{ .Values.http.port }}
target:
  averageUtilization: {{ .Values.target }}
{{- end }}
"""
LATIN_1 = "# Télécharger (download) les données.\ntarget: durée\ncls: app.Model\n".encode("latin-1")


@pytest.mark.parametrize("text", [HELM, LATIN_1], ids=["Helm", "Latin-1"])
def test_what_does_not_parse_is_refused_only_if_it_could_call_code(text):
    assert rules("a.yaml", text) == []
    for more in (
        b"target: os.getcwd",
        b'a: {"cls":os.getcwd}',
        b"? target # note\n: >-\n  os.getcwd",
        b"target: ${name}",
        b'target: "os\\x2egetcwd"',
        b"_target_: eval",
        b"a: !!python/name:eval",
        b"nc: 1\ndownload: print(1)",
    ):
        assert rules("a.yaml", text + more) == UNREADABLE, more


def test_a_large_file_of_plain_data_arrives():
    assert rules("train.yaml", b"- {offset: 1.5, wav: talk_1.wav}\n" * 150_000) == []


def test_parsing_is_charged_to_the_budget():
    with Budget(10_000).in_force(), pytest.raises(OverBudget):
        found("target: [" + "1," * 1000 + "]")


def test_nemos_own_configs_are_accepted(tmp_path):
    files = list((unpacked("more-formats.tar.xz", tmp_path) / "yaml").iterdir())
    assert len(files) > 10
    assert {file.name: rules(file.name, file.read_bytes()) for file in files} == {
        file.name: [] for file in files
    }
