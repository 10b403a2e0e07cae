"""The classes of vLLM that people's code builds."""

PUBLIC_CLASSES = {
    "LLM": "vllm.entrypoints.llm",
    "EngineArgs": "vllm.engine.arg_utils",
    "AsyncEngineArgs": "vllm.engine.arg_utils",
    "SamplingParams": "vllm.sampling_params",
    "BeamSearchParams": "vllm.sampling_params",
    "GuidedDecodingParams": "vllm.sampling_params",
    "PoolingParams": "vllm.pooling_params",
    "LoRARequest": "vllm.lora.request",
}
"""Each with the module that has it, in every release from 0.6.0 to 0.36.0 that has it at all.
pydantic's dataclasses, such as `StructuredOutputsParams`, refuse no keyword."""

TAKE_ENGINE_ARGUMENTS = ("LLM", "EngineArgs", "AsyncEngineArgs")
"""Their keywords are the server's flags, with underscores."""
