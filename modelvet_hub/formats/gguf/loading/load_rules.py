"""Rules for well-formed GGUF models that llama.cpp will not load.

They only warn, because runtimes differ and llama.cpp changes from week to week.
"""

from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule

_CONVERT_AGAIN = (
    "Take another file, or the runtime that the model's page names. The publisher can convert "
    "the model again with a current llama.cpp."
)


def _warning(rule_id: str, title: str, why: str, advice: str = _CONVERT_AGAIN) -> Rule:
    return Rule(rule_id, title, why, advice, Severity.WARN, waivable=True)


ARCHITECTURE = _warning(
    "gguf.load-architecture",
    "Architecture that llama.cpp does not know",
    "llama.cpp has code for each architecture and refuses all others. A new kind of model needs "
    "a new build, and some are only ever supported by a fork.",
    "Check that your build of llama.cpp, or your other runtime, supports this architecture.",
)
HYPERPARAMETER = _warning(
    "gguf.load-hyperparameter",
    "Hyperparameter that stops llama.cpp",
    "llama.cpp stops at a required key that is absent, at a key of another type than it expects, "
    "at a list that does not have one item for each layer, and at sizes that cannot go together.",
)
MISSING_TENSOR = _warning(
    "gguf.load-missing-tensor",
    "Tensor that the model needs is missing",
    "The architecture and the hyperparameters say which tensors a model has. llama.cpp stops with "
    "'missing tensor' at the first that it cannot find in any shard.",
)
SURPLUS_TENSOR = _warning(
    "gguf.load-surplus-tensor",
    "Tensor that llama.cpp has no use for",
    "llama.cpp stops with 'wrong number of tensors' unless it has a place for each one. Files "
    "made for a newer build or for another runtime often have more.",
)
SHAPE = _warning(
    "gguf.load-shape",
    "Tensor of the wrong shape",
    "llama.cpp works out each tensor's shape from the hyperparameters and the number of tokens, "
    "and stops if the file has another. Tokens added in fine-tuning are a common cause.",
)
TOKENIZER = _warning(
    "gguf.load-tokenizer",
    "Tokenizer that stops llama.cpp",
    "llama.cpp needs a kind of tokenizer that it knows, with its tokens. A BPE tokenizer also "
    "needs its merges and a pre-tokenizer that the build knows.",
)
TENSOR_TYPE = _warning(
    "gguf.load-tensor-type",
    "Tensor type that only newer builds know",
    "llama.cpp refuses a file with a tensor type that was added after it was built.",
    "Check that your build of llama.cpp supports this type, or take another quantisation.",
)

RULES = (
    ARCHITECTURE,
    HYPERPARAMETER,
    MISSING_TENSOR,
    SURPLUS_TENSOR,
    SHAPE,
    TOKENIZER,
    TENSOR_TYPE,
)
