"""Rules about imports that import-linter cannot state."""

import ast
from pathlib import Path

import modelvet_hub

PACKAGE = Path(modelvet_hub.__file__).parent
IMPORTS = (ast.Import, ast.ImportFrom)
# The same in every supported version, and all that may be used outside api/hf_compat.
PUBLIC_IN_THE_LIBRARY = {"constants", "errors", "get_token", "__version__"}
# The only functions in api/ that import, and why they do.
SEAMS = {
    "api/policy_edits.py:_locked": "each system has its own way to lock a folder",
    "api/signing.py:_write_model_sig": "it needs the optional cryptography package",
}


def modules():
    for path in sorted(PACKAGE.rglob("*.py")):
        yield path.relative_to(PACKAGE).as_posix(), ast.parse(path.read_text(encoding="utf-8"))


def library_names(tree):
    """List what a module takes from huggingface_hub, by import or as an attribute."""
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module="huggingface_hub"):
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom(module=str(name)) if name.startswith("huggingface_hub."):
                yield name.removeprefix("huggingface_hub.")
            case ast.alias(name=name) if name.startswith("huggingface_hub."):
                yield name.removeprefix("huggingface_hub.")
            case ast.Attribute(value=ast.Name(id="huggingface_hub"), attr=name):
                yield name
            case ast.Constant(value=str(name)) if name.startswith("huggingface_hub."):
                yield name.removeprefix("huggingface_hub.")  # a module to be imported by name


def test_only_hf_compat_leans_on_the_private_parts_of_huggingface_hub():
    leaning = {name for name, tree in modules() if set(library_names(tree)) - PUBLIC_IN_THE_LIBRARY}
    assert {name.rpartition("/")[0] for name in leaning} == {"api/hf_compat"}, leaning


def test_functions_in_api_import_only_at_the_named_seams():
    """A command imports inside its function, for the sake of `--help`."""
    importing = {
        f"{name}:{function.name}"
        for name, tree in modules()
        for function in ast.walk(tree)
        if name.startswith("api/")
        and isinstance(function, ast.FunctionDef)
        and any(isinstance(node, IMPORTS) for node in ast.walk(function))
    }
    assert importing == set(SEAMS)
