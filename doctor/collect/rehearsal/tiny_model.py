"""A Llama of two small layers, with its tokenizer, that every release and every GPU can load."""

import json
import math
from pathlib import Path

_HIDDEN, _WIDTH, _LAYERS, _VOCABULARY = 256, 512, 2, 320
_SPECIAL = ("<unk>", "<s>", "</s>")
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": _HIDDEN,
    "intermediate_size": _WIDTH,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "vocab_size": _VOCABULARY,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "tie_word_embeddings": False,
    "torch_dtype": "float16",
}
_TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    **dict(zip(("unk_token", "bos_token", "eos_token"), _SPECIAL, strict=True)),
    "chat_template": "{% for m in messages %}{{ m['role'] }}: {{ m['content'] }}\n{% endfor %}",
}


def write_tiny_model(folder: Path) -> None:
    """Write the model into a new folder. Its weights are zeros."""
    folder.mkdir()
    files = {"config": _CONFIG, "tokenizer": _tokenizer(), "tokenizer_config": _TOKENIZER_CONFIG}
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    header, size = {}, 0
    for name, shape in _shapes().items():
        end = size + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + size)


def _shapes() -> dict[str, tuple[int, ...]]:
    layer = {
        **{f"self_attn.{part}_proj": (_HIDDEN, _HIDDEN) for part in "qkvo"},
        "mlp.gate_proj": (_WIDTH, _HIDDEN),
        "mlp.up_proj": (_WIDTH, _HIDDEN),
        "mlp.down_proj": (_HIDDEN, _WIDTH),
        "input_layernorm": (_HIDDEN,),
        "post_attention_layernorm": (_HIDDEN,),
    }
    return {
        "model.embed_tokens": (_VOCABULARY, _HIDDEN),
        **{f"model.layers.{n}.{name}": s for n in range(_LAYERS) for name, s in layer.items()},
        "model.norm": (_HIDDEN,),
        "lm_head": (_VOCABULARY, _HIDDEN),
    }


def _tokenizer() -> dict[str, object]:
    """One token for each byte. Source: "BPE" and "ByteFallback" in the manual of tokenizers."""
    tokens = [*_SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True, **plain}
            for n, token in enumerate(_SPECIAL)
        ],
        "decoder": {"type": "ByteFallback"},
        "model": {
            "type": "BPE",
            "vocab": {token: n for n, token in enumerate(tokens)},
            "merges": [],
            "unk_token": _SPECIAL[0],
            "byte_fallback": True,
        },
    }
