"""Finds the repos in the words of one command, such as `vllm serve org/model`."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from modelvet_hub.discover.uses import Found, SourceFile, Takes, is_download_address
from modelvet_hub.model.wording import quoted

# The commands whose first plain argument is a repo.
_SUBCOMMANDS = {
    ("hf", "download"): Takes.REPO,
    ("huggingface-cli", "download"): Takes.REPO,
    ("modelvet-hub", "pull"): Takes.REPO,
    ("vllm", "serve"): Takes.REPO_OR_PATH,
    ("transformers", "chat"): Takes.REPO_OR_PATH,
    ("ollama", "run"): Takes.ANYTHING,
    ("ollama", "pull"): Takes.ANYTHING,
}
_SWITCH = re.compile(
    r"-q|--(?:quiet|json|minimal|locked|strict|dry-run|print-file|convert|(?:force|resume)-download"
    r"|trust-remote-code|enforce-eager|(?:enable|disable|no)-.*)"
)
_LLAMA_CPP_REPO = ("-hf", "-hfr", "--hf-repo")
_LLAMA_CPP_OTHER_REPOS = ("-hfd", "-hfrd", "--hf-repo-draft", "-hfv", "-hfrv", "--hf-repo-v")
_MODEL_KEY = re.compile(
    r"(?!_name_or_path|.*(?:hub_model_id|served_model|output|save|push))(?:\w*_)?"
    r"(?:(?:model|tokenizer|checkpoint|adapter|encoder|embedder|reranker|llm|vae|pretrained)s?"
    r"(?:_(?:ids?|names?|path|repo|uri))?|name_or_path|repo_id|hf_(?:repo|id|path))"
)
_UNEXPANDED = re.compile(r"[$`]|\{.*\}")


def is_model_key(key: str) -> bool:
    """Tell whether an option, a variable or a config's key is one that usually holds a model."""
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", key.lstrip("-")).lower()
    return len(key) < 100 and _MODEL_KEY.fullmatch(snake_case) is not None


def read_value(
    value: str,
    line: int,
    source: SourceFile,
    takes: Takes,
    revision: str | None = None,
    repo_type: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> Iterator[Found]:
    """Like `SourceFile.uses`, for text in which a variable or a placeholder may be left."""
    if _UNEXPANDED.search(value):
        if not value.startswith(("/", ".", "~")) and "\n" not in value:
            yield source.gap(line, f"Cannot work out the repo {quoted(value)}.")
        return
    if revision and _UNEXPANDED.search(revision):
        yield source.gap(line, f"Cannot work out the revision {quoted(revision)}.")
        revision = None
    if unknown := next(filter(_UNEXPANDED.search, [*include, *exclude]), None):
        yield source.gap(line, f"Cannot work out the file {quoted(unknown)}.")
        include = exclude = ()
    yield from source.uses(
        line, value, takes, revision=revision, repo_type=repo_type, include=include, exclude=exclude
    )


def read_command(words: Sequence[str], line: int, source: SourceFile) -> Iterator[Found]:
    """Read one command. It may stand behind a launcher, such as `uv run` or `docker run`."""
    if not words or words[0] in ("echo", "printf"):
        return
    for index, word in enumerate(words[:-1]):
        if takes := _SUBCOMMANDS.get((word.rpartition("/")[2], words[index + 1])):
            yield from _read_subcommand(words[index:], takes, line, source)
            return
    yield from _read_options(_split(words)[1], line, source)
    clones = "clone" in words
    for word in words:
        if is_download_address(word) or (clones and "://huggingface.co/" in word):
            yield from read_value(word.removesuffix(".git"), line, source, Takes.REPO)


def _read_subcommand(
    words: Sequence[str], takes: Takes, line: int, source: SourceFile
) -> Iterator[Found]:
    plain, options = _split(words[2:])
    yield from _read_options(options, line, source)
    if not plain:
        if takes is not Takes.ANYTHING and not {"--model", "-r", "--locked"} & options.keys():
            yield source.gap(line, f"Cannot work out the repo of `{words[0]} {words[1]}`.")
    elif takes is not Takes.ANYTHING or re.match(r"hf\.co/|huggingface\.co/|\$", plain[0]):
        files = plain[1:] if takes is Takes.REPO else []
        yield from read_value(
            plain[0],
            line,
            source,
            takes,
            _last(options, "--revision"),
            _last(options, "--repo-type", "--type"),
            [*map(glob.escape, files), *options["--include"]],
            options["--exclude"],
        )


def _read_options(options: dict[str, list[str]], line: int, source: SourceFile) -> Iterator[Found]:
    file = _last(options, "-hff", "--hf-file")
    revision = _last(options, "--revision", "--model-revision", "--model_revision")
    for option, values in options.items():
        for value in values:
            if option in _LLAMA_CPP_REPO:
                include = [glob.escape(file)] if file else []
                yield from read_value(value, line, source, Takes.REPO, include=include)
            elif option in _LLAMA_CPP_OTHER_REPOS:
                yield from read_value(value, line, source, Takes.REPO)
            elif is_model_key(option):
                own = revision if re.match(r"--(pretrained.)?model", option) else None
                yield from read_value(value, line, source, Takes.ANYTHING, own)


def _last(options: dict[str, list[str]], *names: str) -> str | None:
    return next((options[name][-1] for name in names if options.get(name)), None)


def _split(words: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Part the plain arguments from the options and their values."""
    plain: list[str] = []
    options: dict[str, list[str]] = defaultdict(list)
    option = None
    for word in words:
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            options[name] += [value] if equals else []
            option = None if equals or _SWITCH.fullmatch(name) else name
        elif option:
            options[option].append(word)
            # The older `huggingface-cli` takes several patterns after one option.
            option = option if option in ("--include", "--exclude") and plain else None
        else:
            plain.append(word)
    return plain, options
