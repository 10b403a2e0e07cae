"""Known bugs of vLLM releases, how each shows in a log, and which launches meet it.

Last reviewed 2026-12-26.
"""

from typing import NamedTuple


class Trigger(NamedTuple):
    """All of these hold for a launch that meets the bug."""

    model_types: tuple[str, ...] = ("",)
    """The model's type starts with one of them."""
    methods: tuple[str, ...] = ()
    dtype: str = ""
    has_experts: bool | None = None
    tensor: str = ""
    """A pattern for the name of one in the checkpoint."""
    raised_in: str = ""
    """Empty where the failure is only reported, which makes it a warning."""
    no_workaround_with: str = ""
    """A setting of the quantization."""
    unless: str = ""
    """A setting of the quantization that spares a checkpoint."""
    about_dtype: bool = False
    """Another dtype avoids it, so `preflight` reports it as an unsupported dtype."""


class Bug(NamedTuple):
    source: str
    versions: str
    """Empty where the releases that it hits are not known."""
    summary: str
    cues: tuple[str, ...] = ()
    """Any one of these is in the error."""
    within: tuple[str, ...] = ()
    """Any one of these is in its frames."""
    settings: tuple[tuple[str, str], ...] = ()
    """Engine arguments that the log must show, and how each one's value begins."""
    fixed_in: str = ""
    workaround: str = ""
    flag: tuple[str, str] | None = None
    """The flag and the value that carry the workaround out."""
    trigger: Trigger | None = None


_ROUTER = Trigger(
    ("qwen3_moe",),
    tensor=r"\.mlp\.gate\.qweight$",
    raised_in="load_weights, in models/qwen3_moe.py",
)
# The releases are read from `self.gate` in each wheel's models/qwen3_moe.py.
_QUANTIZED_ROUTER = Bug(
    "vllm-project/vllm#25029",
    ">=0.8.4,<0.10.1",
    "Qwen3 MoE checkpoints with a quantized router fail with KeyError on gate.g_idx",
    cues=(".mlp.gate.g_idx'", ".mlp.gate.qweight'", ".mlp.gate.qzeros'", ".mlp.gate.scales'"),
    fixed_in="0.11.1",
    workaround="Use a checkpoint whose router is not quantized, such as Qwen's own",
    trigger=_ROUTER,
)
KNOWN_BUGS = (
    Bug(
        "vislee/leevis.com#225",
        ">=0.8.3,<0.9",
        "GPTQ mixture-of-experts models fail on Marlin; try --quantization moe_wna16",
        cues=("is not supported forfused Marlin MoE", "has no attribute 'warning_one'"),
        fixed_in="0.9.0",
        workaround="Use the other kernels, which take 4 or 8 bits without desc_act",
        flag=("--quantization", "moe_wna16"),
        trigger=Trigger(
            methods=("gptq_marlin",),
            has_experts=True,
            raised_in="GPTQMarlinMoEMethod.apply",
            no_workaround_with="desc_act",
        ),
    ),
    _QUANTIZED_ROUTER,
    # 0.10.1 loads such a router. 0.10.2 does too, unless it is GPTQ and not AutoRound's.
    _QUANTIZED_ROUTER._replace(
        versions="==0.10.2",
        trigger=_ROUTER._replace(methods=("gptq", "gptq_marlin"), unless="autoround_version"),
    ),
    # A log shows this one as an invalid choice, whose signature gives the workaround.
    Bug(
        "vllm-project/vllm#17452",
        ">=0.8.4,<0.9",
        "there is no qwen3 reasoning parser; use deepseek_r1",
    ),
    Bug(
        "vllm-project/vllm#17327",
        "==0.8.4",
        "Qwen3's dense FP8 checkpoints do not load",
        cues=("start out of range",),
        within=("load_qkv_weight",),
        fixed_in="0.8.5",
        trigger=Trigger(
            ("qwen3",), ("fp8",), has_experts=False, raised_in="load_qkv_weight, in parameter.py"
        ),
    ),
    Bug(
        "discussion 3 of Qwen/Qwen3.5-35B-A3B-GPTQ-Int4 on Hugging Face",
        "",
        "Qwen3.5's GPTQ checkpoints mix float16 and bfloat16, and crash in float16",
        cues=("BFloat16", "bf16", "bfloat16"),
        within=("qwen3_5", "qwen3_next", "fla/ops", "causal_conv1d"),
        settings=(("model", "qwen3.5"), ("dtype", "float16")),
        workaround="Compute in bfloat16",
        flag=("--dtype", "bfloat16"),
        trigger=Trigger(
            ("qwen3_5",),
            ("gptq", "gptq_marlin", "auto_gptq", "moe_wna16"),
            "float16",
            about_dtype=True,
        ),
    ),
)
