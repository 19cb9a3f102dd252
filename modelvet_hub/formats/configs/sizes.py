"""What a config says of its model: sizes to compare with the weights, and facts for `show`."""

from typing import Any

from modelvet_hub.formats.side_files import Members

# Families of models have their own word for a size. The first word found counts.
_SIZE_KEYS = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "vocabulary": ("vocab_size",),
    "width": ("embedding_size", "word_embed_proj_dim", "hidden_size", "n_embd", "d_model", "dim"),
}
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")
_MAX_TYPE_LENGTH = 64
# With these, only the model's own code knows how the sizes relate to its tensors.
_OWN_CODE = "auto_map"
_TWO_STACKS = ("is_encoder_decoder", "decoder_layers")
_SHARED_LAYERS = ("num_hidden_groups", "num_layers_per_stack", "block_repeats")
_EXTRA_ROWS = ("pad_vocab_size_multiple", "padded_vocab_size", "additional_vocab_size")
# The model types of transformers whose tensors follow other rules than these keys suggest.
_OTHER_RULES = (
    "csm",
    "dory",
    "efficientnet",
    "kyutai_speech_to_text",
    "mllama",
    "mllama_text_model",
    "moshi",
    "neomme",
    "rembert",
)


def model_facts(document: object) -> dict[str, Any]:
    """Return the facts of a config.json. For a multimodal model they are those of its text part."""
    top = dict(document) if isinstance(document, Members) else {}
    text = top.get("text_config")
    config = dict(text) if isinstance(text, Members) else top
    facts = {"config": _sizes(top, config), "model": _description(top, config)}
    return {name: known for name, known in facts.items() if known}


def _description(top: dict[str, object], config: dict[str, object]) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if isinstance(kind := top.get("model_type"), str):
        described["architecture"] = kind[:_MAX_TYPE_LENGTH]
    if context := _first_size(config, _CONTEXT_KEYS) or _first_size(top, _CONTEXT_KEYS):
        described["context_length"] = context[1]
    if attention := _attention(top, config):
        described["attention"] = attention
    return described


def _attention(top: dict[str, object], config: dict[str, object]) -> dict[str, int] | None:
    """Return what sizes a text generator's cache of keys and values, if it has the usual kind."""

    def size(*keys: str) -> int:
        return (_first_size(config, keys) or ("", 0))[1]

    classes = top.get("architectures")
    name = classes[0] if isinstance(classes, list) and classes else "ForCausalLM"
    multimodal = () if config is top else ("ForConditionalGeneration",)
    generates = isinstance(name, str) and name.endswith(("ForCausalLM", "LMHeadModel", *multimodal))
    layers, heads = size(*_SIZE_KEYS["layers"]), size("num_attention_heads", "n_head", "n_heads")
    unusual = size("kv_lora_rank") or any(map(top.get, _TWO_STACKS))
    if unusual or not (generates and layers and heads):
        return None
    head = size("head_dim") or size("hidden_size", "n_embd", "d_model", "dim") // heads
    shared = 1 if config.get("multi_query") else size("num_key_value_heads", "n_kv_heads") or heads
    window = size("sliding_window") if config.get("use_sliding_window", True) else 0
    if isinstance(kinds := config.get("layer_types"), list):
        full, sliding = kinds.count("full_attention"), kinds.count("sliding_attention")
    else:
        full, sliding = (0, layers) if window else (layers, 0)
    width = shared * head
    return {"full_layers": full, "sliding_layers": sliding, "window": window, "width": width}


def _first_size(config: dict[str, object], keys: tuple[str, ...]) -> tuple[str, int] | None:
    """Return the first of these keys that is set, with its value, if that can be a size."""
    key = next((key for key in keys if config.get(key) is not None), "")
    value = config.get(key) if key else None
    if isinstance(value, float) and value.is_integer() and 0 < value < 2**53:
        return key, int(value)
    return None


def _sizes(top: dict[str, object], config: dict[str, object]) -> dict[str, Any]:
    """Return each size that is certain, as its key and its value."""
    if top.get(_OWN_CODE) or any(top.get(key) for key in _TWO_STACKS):
        return {}
    if top.get("model_type") in _OTHER_RULES:
        return {}
    sizes: dict[str, Any] = {}
    for size, keys in _SIZE_KEYS.items():
        if found := _first_size(config, keys):
            sizes[size] = list(found)
    if any(config.get(key) for key in _SHARED_LAYERS):
        sizes.pop("layers", None)
    if any(config.get(key) for key in _EXTRA_ROWS):
        sizes.pop("vocabulary", None)
    return sizes and {**sizes, "multimodal": config is not top}
