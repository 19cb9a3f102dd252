"""Which Python names a config may ask a loader to call.

An ordinary config names classes of its own project, which cannot be known here, so those pass.
Python's standard library and the general libraries that are installed beside every model are the
other way round: only the parts that build data, layers and optimisers pass.
"""

import importlib
import re
import sys


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*([.:][A-Za-z_]\w*)*", re.ASCII)
_WORD = re.compile(r"[a-z]+")

# Calling these only builds a value.
_DATA = re.compile(
    r"(builtins|__builtin__)\.(bool|bytes|complex|dict|float|frozenset|int|list|range|set|slice|str"
    r"|tuple)|collections\.(Counter|OrderedDict|defaultdict|deque)|argparse\.Namespace"
    r"|types\.SimpleNamespace|pathlib\.(_local\.)?(Pure)?(Posix|Windows)?Path"
    r"|datetime\.(date|datetime|time|timedelta|timezone)|decimal\.Decimal|fractions\.Fraction"
    r"|typing\.(Any|Dict|List|Optional|Tuple|Union)|math\.[a-z]\w*|(numpy\.)?random\.seed"
    r"|easydict\.EasyDict|omegaconf\.(dictconfig\.|listconfig\.)?(Dict|List)Config"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))"
    r"|torch\.(Size|device|(cuda\.)?manual_seed(_all)?|torch_version\.TorchVersion)"
)
_GENERAL_LIBRARIES = _words(
    """IPython __builtin__ aiohttp boto3 cffi cloudpickle commands cv2 dill distutils fsspec git
    h5py httpx huggingface_hub hydra hyperpyyaml imp jinja2 joblib keras numexpr numpy omegaconf
    pandas paramiko pexpect pip pkg_resources psutil pytest requests ruamel scipy setuptools sh
    six sympy tensorflow torch urllib3 wget yaml"""
)
_BUILDING_BLOCKS = re.compile(
    r"torch\.(nn|optim|distributions|amp|cuda\.amp|distributed\.(fsdp|optim|algorithms))\.[\w.]+"
    r"|torch\.utils\.data\.((dataloader|dataset|sampler|distributed)\.)?([A-Z]\w*|default_collate)"
    r"|(torch|numpy)\.(b?float\d*|u?int\d*|bool|half|double|long|[A-Za-z]*Tensor|(as_)?tensor"
    r"|(as)?array|arange|linspace|logspace|zeros|ones|full|eye|rand|randn|cat|stack|mean|sum|abs"
    r"|exp|log|log1p|sqrt|sin|cos|tanh|sigmoid|softmax|relu|argmax|clamp|Generator|\w+_window)"
    r"|(tensorflow\.)?keras\.(activations|initializers|losses|metrics|optimizers)\.[\w.]+"
    r"|scipy\.(signal|stats|special)\.[\w.]+|omegaconf\.(base|nodes)\.[A-Z]\w*"
    r"|hydra\._internal\.core_plugins\.basic_(launcher\.BasicLauncher|sweeper\.BasicSweeper)"
)
# Any module that imports one of these offers it as an attribute, as in `mypackage.os.system`.
_DANGEROUS_PARTS = _words(
    """FileHandler FileIO _os _sys asyncio builtins cProfile cloudpickle ctypes dill functools
    importlib joblib marshal multiprocessing nt os pathlib pdb pickle pkgutil posix pty pydoc
    runpy shelve shutil socket subprocess sys tarfile tempfile timeit urllib webbrowser zipfile"""
)
_IMPORTED_AS = {"np": "numpy", "pd": "pandas", "tf": "tensorflow", "OmegaConf": "omegaconf"}
_OFTEN_IMPORTED = frozenset({"torch", "numpy", "pandas", "omegaconf", "requests", "yaml", "wget"})
_DANGEROUS_FUNCTIONS = _words(
    """call compile dump eval get_class get_method get_obj_from_str get_object getattr instantiate
    load load_from_checkpoint loads locate open read_bytes read_text remove restore_from rmtree
    run save save_to system unlink"""
)
_DANGEROUS_WORDS = _words(
    """cmd download exec execute import pickle pkl popen shell subprocess unpickle write"""
)
# Standard modules with everyday names. None has submodules, and importing them does nothing.
_EVERYDAY_MODULES = _words(
    """array calendar copy keyword numbers queue random select signal stat statistics time token"""
)


def names_nothing(name: str) -> bool:
    """Whether this only looks like a name from the standard library, as `time.elapsed` does."""
    module, attribute, *_ = re.split(r"[.:]", name)
    return module in _EVERYDAY_MODULES and not hasattr(importlib.import_module(module), attribute)


def is_python_name(text: str) -> bool:
    return bool(_PLAIN_NAME.fullmatch(text))


def builds_data(name: str) -> bool:
    return bool(_DATA.fullmatch(name))


def is_dangerous(name: str) -> bool:
    """Whether calling this dotted name could run other code, or reach files or the network."""
    if builds_data(name):
        return False
    parts = re.split(r"[.:]", name)
    if not is_python_name(name) or parts[0] in sys.stdlib_module_names:
        return True
    if any(part in _DANGEROUS_PARTS or part.startswith("__") for part in parts[1:]):
        return True
    function = parts[-1]
    if function in _DANGEROUS_FUNCTIONS or _DANGEROUS_WORDS.intersection(_WORD.findall(function)):
        return True
    if parts[0] in _GENERAL_LIBRARIES:
        imported = sys.stdlib_module_names.intersection(parts[2:-1])
        if imported or not _BUILDING_BLOCKS.fullmatch(name):
            return True
    return _reaches_a_library(parts)


def _reaches_a_library(parts: list[str]) -> bool:
    """Whether the name goes on through a library that a module imported: `a.torch.hub.list`.

    A project may also have a module of its own called `torch`, so its classes pass.
    """
    for at, part in enumerate(parts[1:-1], 1):
        library = _IMPORTED_AS.get(part, part)
        if library in _OFTEN_IMPORTED:
            rest = ".".join([library, *parts[at + 1 :]])
            is_own_class = parts[-1][0].isupper() and parts[0] not in _GENERAL_LIBRARIES
            if not (is_own_class or builds_data(rest) or _BUILDING_BLOCKS.fullmatch(rest)):
                return True
    return False
