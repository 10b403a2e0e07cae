"""Model configurations, written from the models' published dimensions."""

import json


def dense(architecture, kind, layers, hidden, width, heads, kv_heads, vocabulary, length, **more):
    return {
        "architectures": [f"{architecture}ForCausalLM"],
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": length,
        "torch_dtype": "bfloat16",
        **more,
    }


def qwen3(layers, hidden, width, heads, **more):
    return dense(
        "Qwen3", "qwen3", layers, hidden, width, heads, 8, 151936, 40960, head_dim=128, **more
    )


def qwen3_moe(layers, hidden, width, heads, expert_width):
    experts = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": expert_width}
    sizes = (layers, hidden, width, heads, 4, 151936, 40960)
    return dense("Qwen3Moe", "qwen3_moe", *sizes, head_dim=128, **experts)


def gpt_oss(layers, experts):
    return dict(
        dense("GptOss", "gpt_oss", layers, 2880, 2880, 64, 8, 201088, 131072),
        head_dim=64,
        num_local_experts=experts,
        num_experts_per_tok=4,
        sliding_window=128,
        layer_types=["sliding_attention", "full_attention"] * (layers // 2),
        quantization_config={
            "quant_method": "mxfp4",
            "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router"],
        },
    )


def quantized(config, settings, **more):
    return {**config, "quantization_config": settings, **more}


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": True}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}

LLAMA_3_8B = dense("Llama", "llama", 32, 4096, 14336, 32, 8, 128256, 8192)
LLAMA_3_1_8B = {**LLAMA_3_8B, "max_position_embeddings": 131072}
LLAMA_2_7B = dense("Llama", "llama", 32, 4096, 11008, 32, 32, 32000, 4096, torch_dtype="float16")
LLAMA_2_70B = dense("Llama", "llama", 80, 8192, 28672, 64, 8, 32000, 4096, torch_dtype="float16")
QWEN2_5_32B = dense("Qwen2", "qwen2", 64, 5120, 27648, 40, 8, 152064, 32768)
QWEN3_06B = qwen3(28, 1024, 3072, 16, tie_word_embeddings=True)
QWEN3_1_7B = qwen3(28, 2048, 6144, 16, tie_word_embeddings=True)
QWEN3_8B = qwen3(36, 4096, 12288, 32)
QWEN3_30B = qwen3_moe(48, 2048, 6144, 32, 768)
QWEN3_235B = qwen3_moe(94, 4096, 12288, 64, 1536)
QWEN3_30B_GPTQ = quantized(QWEN3_30B, GPTQ, torch_dtype="float16")
QWEN3_235B_FP8 = quantized(QWEN3_235B, FP8)
GEMMA_2_9B = dense("Gemma2", "gemma2", 42, 3584, 14336, 16, 8, 256000, 8192, sliding_window=4096)
GPT_OSS_20B, GPT_OSS_120B = gpt_oss(24, 32), gpt_oss(36, 128)
DEEPSEEK_V3 = dict(
    dense("DeepseekV3", "deepseek_v3", 61, 7168, 18432, 128, 128, 129280, 163840),
    q_lora_rank=1536,
    kv_lora_rank=512,
    qk_rope_head_dim=64,
    qk_nope_head_dim=128,
    v_head_dim=128,
    n_routed_experts=256,
    n_shared_experts=1,
    num_experts_per_tok=8,
    moe_intermediate_size=2048,
    first_k_dense_replace=3,
    quantization_config=FP8,
)
QWEN3_5_35B_GPTQ = {
    "architectures": ["Qwen3_5MoeForConditionalGeneration"],
    "model_type": "qwen3_5_moe",
    "tie_word_embeddings": False,
    "text_config": {
        "model_type": "qwen3_5_moe_text",
        "dtype": "bfloat16",
        "vocab_size": 248320,
        "num_hidden_layers": 40,
        "hidden_size": 2048,
        "max_position_embeddings": 262144,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "mamba_ssm_dtype": "float32",
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 10,
    },
    "vision_config": {
        "depth": 27,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_heads": 16,
        "out_hidden_size": 2048,
        "spatial_merge_size": 2,
        "patch_size": 16,
    },
    "quantization_config": {
        **GPTQ,
        "dynamic": {f"-:.*{part}.*": {} for part in ("attn", "shared_expert", "mtp", "visual")},
    },
}


def saved(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def safetensors(tensors):
    """The header of a file with tensors of these (dtype, bytes), and the size of the whole."""
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, size) in tensors.items():
        shape = [size // {"F32": 4, "I32": 4, "BF16": 2, "F16": 2}.get(dtype, 1)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text, 8 + len(text) + offset


def save_weights(path, tensors):
    """As a sparse file."""
    header, size = safetensors(tensors)
    with path.open("wb") as file:
        file.write(header)
        file.truncate(size)
    return path
