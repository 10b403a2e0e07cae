"""The faults. Their causes, stages and owners follow from what is done, not from `explain`.

The owner is the package whose code raised. That is not always the one of the last frame: pydantic
wraps what vLLM's validators raise, and compiled code leaves no frame. Where nothing raised, as with
a signal, there is none.
"""

from functools import partial
from signal import SIGABRT, SIGBUS, SIGILL, SIGINT, SIGKILL, SIGSEGV, SIGTERM

from .damage import (
    HIDDEN,
    LFS_POINTER,
    SITE,
    adapter,
    removed,
    settings,
    tensors,
    truncated,
    uv_pip,
    written,
)
from .fault import NEW, OLD, READY, Fault, Install, Serve, fault
from .running import LISTENER

on_the_processor = partial(Serve, rig=None)
UNREADABLE = "checkpoint-mismatch|model-access"

install = partial(fault, ids="wheel-unavailable", stage="install", owner="uv")
UV, PIP = "uv pip install --dry-run", "pip install --dry-run"
WHEEL = "http://127.0.0.1:8000/vllm-0.8.5%2Bcu118-cp38-abi3-manylinux1_x86_64.whl"
INSTALLS = [
    install("uv-no-version", OLD, Install(f"{UV} vllm==0.8.99"), "no version of vllm"),
    install("pip-no-version", OLD, Install(f"{PIP} vllm==0.8.99"), r"versions: \d", owner="pip"),
    install(
        "uv-no-platform", OLD,
        Install(f"{UV} --python-platform aarch64-manylinux_2_28 --no-build vllm==0.8.5.post1"),
        "no usable wheels|platform tag",
    ),
    install(
        "uv-no-python", OLD, Install(f"{UV} --python-version 3.14 torch==2.6.0"), "cp314",
        ids="wheel-unavailable|python-unsupported",
    ),
    install("uv-404", OLD, Install(f"uv pip install {WHEEL}", on_loopback=True), "404"),
    install("pip-404", OLD, Install(f"pip install {WHEEL}", on_loopback=True), "404", owner="pip"),
    install(
        "uv-conflict", OLD, Install(f"{UV} vllm==0.8.5.post1 torch==2.7.0"), r"torch==2\.6\.0",
        ids="requirement-conflict",
    ),
    install(
        "uv-build", OLD, Install("uv pip install --no-deps flash-attn==2.7.4.post1"),
        "No module named", ids="source-build", owner="flash-attn",
    ),
]  # fmt: skip

importing = partial(fault, ids="requirement-conflict", stage="import", owner="vllm")
IMPORTS = [
    importing(
        "torch-too-new", OLD,
        Serve(packages=uv_pip("install torch==2.7.0 torchvision==0.22.0 torchaudio==2.7.0")),
        "undefined symbol", ids="torch-abi-mismatch",
    ),
    importing(
        "torchvision-too-old", OLD, Serve(packages=uv_pip("install --no-deps torchvision==0.20.1")),
        "torchvision::nms", ids="companion-abi-mismatch", owner="torch|torchvision",
    ),
    importing(
        "transformers-too-new", OLD, Serve(packages=uv_pip("install transformers==5.0.0")),
        "all_special_tokens_extended", ids="transformers-too-new", stage="tokenizer",
        owner="transformers",
    ),
    importing(
        "transformers-too-old", NEW, Serve(packages=uv_pip("install transformers==4.46.3")),
        "ImportError.*[Tt]ransformers", ids="transformers-too-old",
    ),
    importing(
        "hub-too-new", OLD, Serve(packages=uv_pip("install huggingface-hub==1.0.0")),
        "found huggingface-hub==1.0.0", owner="transformers",
    ),
    importing(
        "dependency-missing", NEW, Serve(packages=uv_pip("uninstall msgspec")),
        "No module named 'msgspec'",
    ),
    importing(
        "library-empty", NEW, Serve(packages=truncated(f"{SITE}/torch/lib/libc10.so", 0)),
        "file too short", ids="broken-install", owner="torch",
    ),
    importing(
        "extension-truncated", OLD, Serve(packages=truncated(f"{SITE}/vllm/_C.abi3.so", 0.1)),
        "Bus error", ids="broken-install|native-crash", stage="import|none", owner="none",
    ),
]  # fmt: skip

arguments = partial(fault, ids="flag-invalid", stage="arguments", owner="vllm")
# argparse prints its refusals with no traceback.
parsing = partial(arguments, owner="vllm|none")
ARGUMENTS = [
    parsing("flag-removed", NEW, Serve("--num-scheduler-steps 8"), "unrecognized arguments",
            ids="flag-unknown"),
    parsing("flag-choice", OLD, Serve("--dtype bf16"), "invalid choice: 'bf16'"),
    parsing("flag-json", NEW, Serve("--speculative-config {method:ngram}"), "method:ngram"),
    arguments("tools-without-parser", NEW, Serve("--enable-auto-tool-choice"), "requires --tool"),
    arguments("template-missing", OLD, Serve("--chat-template ./chat.jinja"), "doesn't exist"),
    # The socket is bound between the arguments and the configuration.
    arguments("port-taken", NEW, Serve(before=LISTENER), "Address already in use",
              ids="port-in-use", stage="arguments|serving|none"),
]  # fmt: skip

refused = partial(fault, ids="flag-invalid", stage="configuration", owner="vllm")
COMBINATIONS = [
    refused("length-above-model", OLD, Serve("--max-model-len 9999"), "greater than the derived"),
    refused("utilization-percent", OLD, Serve("--gpu-memory-utilization 90"), "less than 1"),
    refused("batch-below-seqs", NEW, Serve("--max-num-batched-tokens 64 --max-num-seqs 128"),
            "equal to max_num_seqs"),
    refused("batch-below-length", NEW,
            Serve("--no-enable-chunked-prefill --max-num-batched-tokens 256 --max-num-seqs 8"),
            "smaller than max_model_len"),
    refused("cpu-loras-below-loras", NEW, Serve("--enable-lora --max-loras 4 --max-cpu-loras 2"),
            r"max_cpu_loras \(2\)"),
    refused("eplb-without-experts", NEW, Serve("--enable-eplb"), "must be True to use EPLB"),
    refused("local-above-total", NEW, Serve("--data-parallel-size 2 --data-parallel-size-local 4"),
            r"Error.*(size.local)|size_local \(4\)"),
    refused("context-parallel", NEW, Serve("-tp 2 --decode-context-parallel-size 4"), "dcp_size"),
    refused("draft-without-tokens", NEW, Serve("""--speculative-config '{"method": "ngram"}'"""),
            "(?i)error.*num_speculative_tokens"),
    refused("quantization-unknown", NEW, Serve("--quantization int3"), "Unknown quantization"),
    refused("heads-indivisible", NEW, Serve("-tp 3"), "must be divisible", ids="tp-indivisible"),
    refused("more-ranks-than-gpus", NEW, Serve("-tp 4", rig="2xa10"), "available GPUs",
            ids="too-few-gpus"),
]  # fmt: skip

configuration = partial(fault, ids=UNREADABLE, stage="configuration", owner="transformers")
CONFIG = "model/config.json"
CONFIGURATIONS = [
    configuration("config-empty", NEW, Serve(files=[written(CONFIG, "")]), "JSON"),
    configuration("config-pointer", OLD, Serve(files=[written(CONFIG, LFS_POINTER)]), "JSON"),
    configuration("config-truncated", NEW, Serve(files=[truncated(CONFIG, 0.5)]), "JSON"),
    configuration("folder-missing", NEW, Serve(files=[removed("model")]), "Repo id must",
                  ids="model-access", owner="huggingface-hub|transformers|vllm"),
    configuration(
        "architecture-unknown", NEW,
        Serve(files=[settings(architectures=["Llama9ForCausalLM"], model_type="llama9")]),
        "(?i)error.*llama9", ids="model-too-new|transformers-too-old", owner="transformers|vllm",
    ),
    configuration("rope-without-factor", NEW,
                  Serve(files=[settings(rope_scaling={"rope_type": "yarn"})]), "Error.*factor",
                  ids="checkpoint-mismatch"),
]  # fmt: skip

tokenizer = partial(fault, ids=UNREADABLE, stage="tokenizer", owner="transformers")
TOKENIZER = "model/tokenizer.json"
TOKENIZERS = [
    tokenizer("tokenizer-missing", OLD,
              Serve(files=[removed("model/token*", "model/vocab*", "model/merges*")]),
              "tokenization_llama", owner="sentencepiece"),
    tokenizer("tokenizer-pointer", NEW, Serve(files=[written(TOKENIZER, LFS_POINTER)]),
              "(?i)expect(ed|ing) value", owner="transformers|tokenizers"),
]  # fmt: skip

weights = partial(fault, ids="checkpoint-mismatch", stage="weights", owner="vllm")
SHARD, DOWN = "model/model.safetensors", "model.layers.0.mlp.down_proj.weight"
PREFIXED = tensors(lambda ts: {f"base_model.model.{name}": t for name, t in ts.items()})
RENAMED = tensors(lambda ts: {name.replace(".mlp.", ".ffn."): t for name, t in ts.items()})
EXTRA = tensors(lambda ts: ts | {"v_head.summary.weight": ("BF16", [1, HIDDEN])})
MISSING = tensors(lambda ts: {name: t for name, t in ts.items() if ".layers.1." not in name})
NARROW = tensors(lambda ts: ts | {DOWN: ("BF16", [HIDDEN, 192])})
GROWN = tensors(lambda ts: ts | {"model.embed_tokens.weight": ("BF16", [49160, HIDDEN])})
PACKED = tensors(
    lambda ts: {name.replace("_proj.weight", "_proj.qweight"): t for name, t in ts.items()}
)
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": True}
WEIGHTS = [
    weights("weights-prefixed", NEW, on_the_processor(files=[PREFIXED]), "Error.*base_model"),
    weights("weights-renamed", OLD, on_the_processor(files=[RENAMED]), "Error.*ffn"),
    weights("weights-extra", NEW, on_the_processor(files=[EXTRA]), "Error.*v_head"),
    weights("weights-missing", NEW, on_the_processor(files=[MISSING]), "not initialized"),
    weights("weights-reshaped", NEW, on_the_processor(files=[NARROW]), "in weight_loader",
            owner="vllm|torch"),
    weights("weights-more-tokens", NEW, on_the_processor(files=[GROWN]), "vocab_parallel_embed"),
    weights("weights-packed", NEW, on_the_processor(files=[PACKED]), "Error.*qweight"),
    weights("weights-not-quantized", NEW,
            on_the_processor("--dtype half", [settings(quantization_config=GPTQ)]),
            r"Error.*proj\.weight"),
    weights("weights-truncated", NEW, on_the_processor(files=[truncated(SHARD, 0.5)]),
            "SafetensorError", ids=UNREADABLE, owner="safetensors"),
    # vLLM reads the header itself while it configures, and takes the text for its length.
    weights("weights-pointer", NEW, on_the_processor(files=[written(SHARD, LFS_POINTER)]),
            "parse_safetensors", ids=UNREADABLE, stage="configuration|weights"),
    # More than any address space holds, so that no memory is really taken.
    weights("weights-too-large", NEW, on_the_processor(files=[settings(intermediate_size=2**42)]),
            "can't allocate memory", ids="host-oom|out-of-memory|weights-oom", owner="torch"),
]  # fmt: skip

adapting = partial(fault, ids="checkpoint-mismatch", stage="adapter", owner="vllm")
with_adapter = partial(on_the_processor, "--enable-lora --lora-modules tuned=./adapter")
ADAPTERS = [
    adapting("adapter-rank", NEW, with_adapter([adapter(rank=64)]), "greater than max_lora_rank",
             ids="flag-invalid|checkpoint-mismatch"),
    adapting("adapter-modules", NEW, with_adapter([adapter(module="c_attn")]), "c_attn"),
    adapting("adapter-no-config", NEW, with_adapter([adapter(), removed("adapter/*.json")]),
             "adapter_config.json", ids=UNREADABLE),
    adapting("adapter-other-base", NEW, with_adapter([adapter(hidden=576)]), "Error.*576",
             owner="torch|vllm"),
]  # fmt: skip

killed = partial(fault, ids="native-crash", stage="serving", owner="none")
at_the_engine = partial(on_the_processor, target="engine")
SIGNALS = [
    killed("server-sigsegv", NEW, on_the_processor(signal=SIGSEGV), "Segmentation fault"),
    killed("server-sigill", NEW, on_the_processor(signal=SIGILL, cue="Loading model from"),
           "Illegal instruction", stage="weights"),
    killed("server-sigkill", NEW, on_the_processor(signal=SIGKILL), "Killed",
           ids="host-oom|native-crash"),
    killed("engine-sigabrt", NEW,
           at_the_engine(signal=SIGABRT, variables={"PYTHONFAULTHANDLER": "1"}), "Aborted"),
    killed("engine-sigbus", NEW, at_the_engine(signal=SIGBUS), "exited unexpectedly",
           owner="none|vllm"),
    killed("engine-sigkill", NEW, at_the_engine(signal=SIGKILL, cue="Loading model from"),
           "initialization failed", ids="host-oom|native-crash", stage="weights",
           owner="none|vllm"),
]  # fmt: skip

RAY = "ray start --head --node-ip-address 127.0.0.1 --include-dashboard false --num-cpus 1"
RESOURCES = [
    fault(
        "kv-cache-small", NEW,
        on_the_processor("--kv-cache-memory-bytes 200000",
                         variables={"VLLM_CPU_KVCACHE_SPACE": ""}),
        "Error.*KV cache", ids="kv-cache-too-small", stage="profiling", owner="vllm",
    ),
    # Workers are placed after the configuration and before the weights, in no stage of their own.
    fault(
        "ray-one-gpu-for-two", OLD,
        Serve("-tp 2 --distributed-executor-backend ray",
              before=f"{RAY} --num-gpus 1 --object-store-memory 100000000",
              cue="Waiting for creating a placement group"),
        "exceeds the total", ids="ray-placement|too-few-gpus", stage="configuration|weights|none",
        owner="none|vllm",
    ),
]  # fmt: skip

ASKING = {"prompt": "Hello", "max_tokens": 1}
CONTROLS = [
    # Without the date it would take a transformers that breaks this release.
    Fault("control-install", OLD, Install(f"{UV} vllm==0.8.5.post1 --exclude-newer 2025-05-04"),
          "Would install"),
    Fault("control-interrupted", NEW, with_adapter([adapter()], signal=SIGINT), READY),
    Fault(
        "control-refused-requests", OLD,
        on_the_processor(
            "--served-model-name small",
            requests=[
                ASKING | {"model": "small"},
                ASKING | {"model": "other"},
                ASKING | {"model": "small", "max_tokens": 9999},
            ],
            signal=SIGTERM,
        ),
        "(?s)200 OK.*404 Not Found.*400 Bad Request",
    ),
]  # fmt: skip

FAULTS = [
    *INSTALLS,
    *WEIGHTS,
    *ADAPTERS,
    *SIGNALS,
    *CONTROLS,
    *CONFIGURATIONS,
    *TOKENIZERS,
    *ARGUMENTS,
    *COMBINATIONS,
    *IMPORTS,
    *RESOURCES,
]
