"""The stages at which vLLM can fail, and the frames that show each. From 0.6.0 to 0.36.0."""

from typing import Literal

FailureStage = Literal[
    "install", "import", "arguments", "configuration", "tokenizer", "weights", "adapter",
    "profiling", "graph capture", "serving",
]  # fmt: skip
READ_MODEL_FILES = ("configuration", "tokenizer", "weights", "adapter")

READS_TENSORS = (
    "load_weights",
    "weight_loader",
    "process_weights_after_loading",
    "load_module",
    "load_param",
    "load_qkv_weight",
    "load_merged_column_weight",
    "load_column_parallel_weight",
    "load_row_parallel_weight",
    "safetensors_weights_iterator",
    "pt_weights_iterator",
)
SETS_UP_A_WORKER = ("init_device", "mem_get_info", "set_device", "init_distributed_environment")

FUNCTIONS: dict[FailureStage, tuple[str, ...]] = {
    "adapter": (
        "load_adapter",
        "load_lora",
        "add_lora",
        "init_static_loras",
        "from_local_checkpoint",
        "from_lora_tensors",
        "activate_adapter",
        "set_lora",
        "create_lora_manager",
        "check_unexpected_modules",
        "validate_legal",
    ),
    "graph capture": ("capture_model", "capture_cudagraphs", "profile_cudagraph_memory"),
    "profiling": (
        "profile_run",
        "determine_available_memory",
        "determine_num_available_blocks",
        "profile_num_available_blocks",
        "dummy_sampler_run",
        "dummy_pooler_run",
        "dummy_run",
        "allocate_kv_cache",
        "allocate_gpu_cache",
        "initialize_kv_cache",
        "init_cache_engine",
        "kernel_warmup",
        "deep_gemm_warmup",
        "warmup_kernels",
        "warm_up_model",
        "compile_or_warm_up_model",
        "check_enough_kv_cache_memory",
        "get_kv_cache_config",
        "initialize_cache",
        "raise_if_cache_size_invalid",
    ),
    "tokenizer": (
        "get_tokenizer",
        "get_cached_tokenizer",
        "init_tokenizer",
        "cached_tokenizer_from_config",
        "get_processor",
        "cached_processor_from_config",
        "load_chat_template",
    ),
    "weights": (
        *READS_TENSORS,
        "create_weights",
        "load_model",
        "initialize_model",
        "make_layers",
        "get_model",
        "prepare_weights",
    ),
    "configuration": (
        "create_engine_config",
        "create_model_config",
        "get_config",
        "get_model_arch_config",
        "maybe_override_with_speculators",
        "check_and_update_config",
        "initialize_ray_cluster",
        "init_workers_ray",
        "init_worker",
        *SETS_UP_A_WORKER,
    ),
    "arguments": ("parse_args", "parse_known_args", "validate_parsed_serve_args", "add_cli_args"),
    "serving": (
        "run_busy_loop",
        "process_engine_step",
        "run_engine_loop",
        "engine_step",
        "step_async",
        "run_engine",
        "execute_model",
        "sample_tokens",
        "execute_mm_encoder",
        "get_logprobs",
        "get_prompt_logprobs",
        "wake_up",
        "add_request",
        "process_inputs",
        "create_chat_completion",
        "create_completion",
        "run_asgi",
        "create_server_socket",
    ),
}
"""A traceback is at the first of these stages that one of its frames shows: a warm-up runs the same
code as a request does. Names are without their leading underscores."""

PATHS: dict[FailureStage, tuple[str, ...]] = {
    "install": ("/pip/_internal/", "build_meta.py", "pyproject_hooks"),
    "adapter": ("vllm/lora/",),
    "graph capture": ("torch/cuda/graphs.py",),
    "tokenizer": ("/tokenization_", "vllm/tokenizers/", "transformers_utils/tokenizer"),
    "weights": ("vllm/model_executor/model_loader/",),
    "configuration": (
        "vllm/config",
        "vllm/transformers_utils/config",
        "vllm/platforms/",
        "engine/arg_utils.py",
        "/configuration_",
    ),
    "arguments": ("/argparse", "/cli_args.py"),
    "serving": (
        "/serving",
        "/starlette/",
        "/fastapi/",
        "sampling_params.py",
        "-packages/openai/",
        "/sample/",
    ),
}
"""For a paste that has too few frames to hold one of the functions."""
