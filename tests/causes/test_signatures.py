"""Each cause, from the error that shows it to what the finding tells its reader."""

import pytest

from doctor.analysis.logs.context import RunText
from doctor.data.known_bugs import KNOWN_BUGS
from doctor.data.log_lines import HARMLESS, WRAPPERS
from doctor.engine.catalog import SIGNATURES
from doctor.engine.logs.matching import harmless_in, hits_in
from tests.support.logs import (
    HEALTHY,
    OOM,
    SITE,
    WRAPPER,
    first,
    graded,
    logged,
    raised,
    snapshot_of,
    start,
    words,
)

OLD_ABI = "_ZN5torch3jit17parseSchemaOrNameERKSsb"
NO_FILE = "cannot open shared object file: No such file or directory"
CACHE = "/home/a/.cache/vllm/torch_compile_cache"
FORBIDDEN = "pynvml.NVMLError_NoPermission: Insufficient Permissions"
# fmt: off
CAUSES = [
    ("torch-abi-mismatch", raised(f"ImportError: {SITE}/vllm/_C.abi3.so: undefined symbol: {OLD_ABI}"),
     "torch::jit::parseSchemaOrName", "2.4 to 2.6", "old C++ string ABI"),
    ("companion-abi-mismatch", raised(f"ImportError: {SITE}/flash_attn_2_cuda.so: undefined symbol: {OLD_ABI}"),
     "/srv/venv/bin/python -m pip uninstall --yes flash-attn"),
    ("companion-abi-mismatch", "RuntimeError: operator torchvision::nms does not exist", "torchvision"),
    ("companion-abi-mismatch", "RuntimeError: flashinfer-cubin version (0.7.1) does not match flashinfer version (0.6.2).",
     "flashinfer-cubin==0.6.2"),
    ("companion-abi-mismatch", raised("RuntimeError: Cannot access data pointer of Tensor that doesn't have storage", "vllm/utils/deep_gemm.py:fp8_gemm_nt"),
     "VLLM_USE_DEEP_GEMM=0"),
    ("extension-missing", raised("ModuleNotFoundError: No module named 'vllm._C'"), "reinstall"),
    ("extension-missing", "AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'", "not loaded"),
    ("extension-missing", "AttributeError: '_OpNamespace' '_C' object has no attribute 'new_gemm'", "or is from another build"),
    ("extension-mismatch", "RuntimeError: _C::new_gemm() expected at most 3 argument(s) but received 4", "rebuild the checkout"),
    ("caller-vllm-mismatch", raised("ModuleNotFoundError: No module named 'vllm.old'", "/src/vllm-extra/vllm_extra/a.py:<module>"), "vllm-extra uses"),
    ("cache-unwritable", "PermissionError: [Errno 13] Permission denied: /opt/flashinfer/cubins", "FLASHINFER_WORKSPACE_BASE"),
    ("cuda-runtime-missing", raised(f"ImportError: libcudart.so.13: {NO_FILE}"), "torch for CUDA 13"),
    ("library-shadowing", raised(f"ImportError: {SITE}/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommSplit"),
     "libnccl", "LD_LIBRARY_PATH"),
    ("system-library-missing", raised(f"ImportError: libnuma.so.1: {NO_FILE}"), "libnuma1"),
    ("glibc-too-old", f"ImportError: /lib64/libm.so.6: version `GLIBC_2.29' not found (required by {SITE}/vllm/_C.abi3.so)",
     "vllm/_C.abi3.so needs glibc 2.29"),
    ("glibc-too-old", "error: Distribution `vllm` can't be installed because it doesn't have a source distribution or wheel for the current platform\n\n"
     "hint: You're on Linux (`manylinux_2_28_x86_64`), but `vllm` only has wheels for: `manylinux_2_31_x86_64`", "glibc 2.31", "has 2.28"),
    ("libstdcxx-too-old", "ImportError: /opt/conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found", "libstdcxx-ng"),
    ("vllm-missing", "/usr/bin/python3: No module named vllm", "Activate"),
    ("source-shadowing", raised("ModuleNotFoundError: No module named 'vllm._C'", "/src/fork/vllm/platforms/cuda.py:<module>"), "/src/fork"),
    ("source-shadowing", "ImportError: cannot import name 'LLM' from partially initialized module 'vllm' (most likely due to a circular import) (/home/a/vllm.py)",
     "/home/a/vllm.py hides"),
    ("requirement-conflict", "vllm 0.9.1 requires torch==2.7.0, but you have torch 2.8.0 which is incompatible.", "vllm requires torch==2.7.0"),
    ("requirement-conflict", raised("ModuleNotFoundError: No module named 'zmq'"), "vllm imports zmq"),
    ("broken-install", f"ImportError: {SITE}/torch/lib/libtorch_cpu.so: file too short", "libtorch_cpu.so is damaged"),
    ("torch-cpu-build", "AssertionError: Torch not compiled with CUDA enabled", "CUDA build"),
    ("numpy-abi", "ValueError: numpy.dtype size changed, may indicate binary incompatibility", "'numpy<2'"),
    ("transformers-too-old", "ValueError: The checkpoint has model type `zebra` but Transformers does not recognize this architecture.", "model type zebra"),
    ("transformers-too-old", "ImportError: cannot import name 'ZebraConfig' from 'transformers' (/a/b.py)", "ZebraConfig"),
    ("transformers-too-new", "AttributeError: GPT2Tokenizer has no attribute all_special_tokens_extended", "'transformers<5'"),
    ("transformers-too-new", "ImportError: cannot import name 'LossKwargs' from 'transformers.utils' (/a/b.py)", "'transformers<4.54'"),
    ("dependency-drift", "ImportError: Numba needs NumPy 2.4 or less. Got NumPy 2.5.", "'numpy<2.5'"),
    ("dependency-drift", raised("ImportError: cannot import name 'Guide' from 'outlines.fsm' (/a/b.py)"), "outlines.fsm.Guide"),
    ("python-unsupported", "ERROR: Package 'vllm' requires a different Python: 3.8.10 not in '>=3.9'", "Python 3.8.10 is", "fix --target auto"),
    ("python-unsupported", raised("TypeError: unsupported operand type(s) for |: 'type' and 'NoneType'", "/v/lib/python3.9/site-packages/a/b.py:<module>"), "Python 3.9"),
    ("platform-unsupported", raised("ModuleNotFoundError: No module named 'resource'"), "WSL 2"),
    ("platform-unsupported", "Because vllm==0.9.0 has no wheels with a matching platform tag (e.g., `win_amd64`), your requirements are unsatisfiable.", "no wheel", "WSL 2"),
    ("source-build", "  error: subprocess-exited-with-error\n  AssertionError: CUDA_HOME is not set\nERROR: Failed building wheel for vllm", "compiled vllm from source"),
    ("no-gpu-visible", raised("RuntimeError: Failed to infer device type"), "--gpus all"),
    ("no-gpu-visible", raised(f"ImportError: libcuda.so.1: {NO_FILE}"), "nvidia-smi"),
    ("driver-too-old", "RuntimeError: The NVIDIA driver on your system is too old (found version 12020).", "CUDA 12.2"),
    ("driver-too-old", "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8, please update", "570 or newer"),
    ("ptx-too-new", "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.", "cuda-compat"),
    ("gpu-arch-unsupported", "Card with CUDA capability sm_100 is not compatible with the current PyTorch installation.", "CUDA 12.8 or newer"),
    ("gpu-arch-unsupported", "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 9", "not /dev/shm"),
    ("quant-unsupported", raised("pydantic_core.ValidationError: 1 validation error for VllmConfig") + "zp_dtype\n  Extra inputs are not permitted", "compressed-tensors"),
    ("driver-library-mismatch", "Failed to initialize NVML: Driver/library version mismatch", "Reboot"),
    ("compat-lib-mismatch", "RuntimeError: Error 804: forward compatibility was attempted on non supported HW", "compat"),
    ("fabric-manager", "RuntimeError: Error 802: system not yet initialized", "nvidia-fabricmanager"),
    ("gpu-unhealthy", raised("pynvml.NVMLError_GpuIsLost: GPU is lost"), "Xid"),
    ("gpu-unhealthy", raised(FORBIDDEN, "log_warnings", "nvmlDeviceGetHandleByIndex"), "may not open"),
    ("toolkit-mismatch", "nvcc fatal   : Unsupported gpu architecture 'compute_120a'", "CUDA_HOME"),
    ("jit-toolchain-missing", "/tmp/x/main.c:5:10: fatal error: Python.h: No such file or directory\n" + raised(WRAPPER), "python3.12-dev"),
    ("jit-toolchain-missing", raised("FileNotFoundError: [Errno 2] No such file or directory: 'ninja'"), "ninja is missing"),
    ("visible-devices", raised("ValueError: invalid literal for int() with base 10: 'MIG-0a1b'"), "MIG UUID"),
    ("too-few-gpus", "ValueError: World size (8) is larger than the number of available GPUs (6) in this node.", "--tensor-parallel-size 4"),
    ("p2p-broken", "RuntimeError: CUDA error: peer access is not supported between these two devices", "NCCL_P2P_DISABLE=1"),
    ("gpu-busy", "ValueError: Free memory on device (40.0/80.0 GiB) on startup is less than desired GPU memory utilization (0.9, 72.0 GiB).",
     "--gpu-memory-utilization 0.49"),
    ("shm-too-small", "a:1:2 [0] NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a (size 9)", "--shm-size"),
    ("host-oom", start() + "run.sh: line 3:  4242 Killed     vllm serve acme/tiny", "dmesg"),
    ("nccl-network", raised("RuntimeError: Gloo connectFullMesh failed with no error"), "GLOO_SOCKET_IFNAME"),
    ("fork-after-cuda", "RuntimeError: Cannot re-initialize CUDA in forked subprocess.", "VLLM_WORKER_MULTIPROC_METHOD=spawn"),
    ("wsl", "RuntimeError: UVA is not available", "does not say that this is WSL"),
    ("env-invalid", "ValueError: VLLM_PORT 'tcp://10.0.0.9:80' appears to be a URI.", "enableServiceLinks"),
    ("port-in-use", start(port=8123) + raised("OSError: [Errno 98] Address already in use"), "Port 8123"),
    ("cache-unwritable", raised("PermissionError: [Errno 13] Permission denied: '/.triton'"), "TRITON_CACHE_DIR"),
    ("stale-compile-cache", raised("ValueError: not enough values to unpack (expected 9, got 7)", f"{CACHE}/a/b.py:call"), f"Move {CACHE} aside"),
    ("flag-unknown", "vllm: error: unrecognized arguments: --task embed --top-p 0.9", "--runner", "Give --top-p with each request"),
    ("flag-unknown", "TypeError: EngineArgs.__init__() got an unexpected keyword argument 'rope_scaling'", "--hf-overrides"),
    ("flag-invalid", "vllm serve: error: argument --limit-mm-per-prompt: Value image=3,video=0 cannot be converted to <function loads>.",
     """--limit-mm-per-prompt '{"image": 3, "video": 0}'"""),
    ("flag-invalid", """x.py: error: argument --hf-overrides: invalid loads value: "{'a': true, 'b': None}\"""", """'{"a": true, "b": null}'"""),
    ("flag-invalid", "vllm serve: error: argument --reasoning-parser: invalid choice: 'qwen3' (choose from 'granite')", "--reasoning-parser deepseek_r1"),
    ("flag-invalid", raised("pydantic_core.ValidationError: 1 validation error for CacheConfig") + "gpu_memory_utilization\n  Input should be less than or equal to 1",
     "rejects --gpu-memory-utilization", "less than or equal to 1"),
    ("flag-invalid", raised("ValueError: --a-flag is not supported with --b-flag.", "vllm/config/model.py:verify"), "names --a-flag, --b-flag"),
    ("model-too-new", "ValueError: Model architectures ['Qwen3ForCausalLM'] are not supported for now.", "'vllm>=0.8.4'"),
    ("model-too-new", "ValueError: Model architecture OldForCausalLM was supported in vLLM until v0.9.2, and is not supported anymore.", "vllm==0.9.2"),
    ("model-access", raised("huggingface_hub.errors.GatedRepoError: 403 Client Error."), "HF_TOKEN"),
    ("model-access", "OSError: Repo id must be in the form 'repo_name' or 'namespace/repo_name': '/m/x'.", "mount"),
    ("tp-indivisible", "ValueError: Total number of attention heads (28) must be divisible by tensor parallel size (8).", "--tensor-parallel-size 7"),
    ("tp-indivisible", start(tensor_parallel_size=8) + "ValueError: The size = 96 is not divisible by weight quantization block_n = 128.", "--tensor-parallel-size 2"),
    ("dtype-unsupported", "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.", "--dtype half"),
    ("dtype-unsupported", "ValueError: torch.bfloat16 is not supported for quantization method awq. Supported dtypes: [torch.float16]", "--dtype float16"),
    ("quant-unsupported", "ValueError: The quantization method awq is not supported for the current GPU. Minimum capability: 75. Current capability: 70.",
     "awq needs compute capability 7.5 and the GPU has 7.0"),
    ("checkpoint-mismatch", start("0.12.0") + raised("KeyError: 'layers.3.mlp.gate.qweight'"), "vLLM 0.12.0 has no place"),
    ("kv-cache-too-small", logged("Available KV cache memory: -1.20 GiB") + raised(WRAPPER), "no GPU memory is left"),
    ("weights-oom", raised(OOM, "load_model", "create_weights"), "--cpu-offload-gb"),
    ("warmup-oom", start(max_num_seqs=512) + raised(OOM, "profile_run", "execute_model"), "--max-num-seqs 128"),
    ("cuda-graph-oom", raised(OOM, "capture_model", "_dummy_run"), "--enforce-eager"),
    ("runtime-oom", start(gpu_memory_utilization=0.95) + raised(OOM, "run_busy_loop", "forward"), "--gpu-memory-utilization 0.85"),
    ("gpu-busy", raised(f"{OOM} GPU 0 has a total capacity of 80.00 GiB of which 9.00 MiB is free. Of the allocated memory 9.50 GiB is allocated by PyTorch", "load_model"),
     "70.5 of the GPU's 80.0 GiB"),
    ("kv-cache-too-small", "ValueError: The model's max seq len (32768) is larger than the maximum number of tokens that can be stored in KV cache (10000).",
     "--max-model-len 9800"),
    ("batch-below-block-size", "AssertionError: block_size (4176) must be <= max_num_batched_tokens (2048).", "--max-num-batched-tokens 4176"),
    ("startup-hang", raised("TimeoutError: Timed out waiting for engine core processes to start."), "VLLM_ENGINE_READY_TIMEOUT_S"),
    ("known-vllm-bug", "NotImplementedError: Apply router weight on input is not supported forfused Marlin MoE method.", "--quantization moe_wna16", "0.9.0"),
    ("known-vllm-bug", start("0.10.2") + raised("KeyError: 'layers.3.mlp.gate.qweight'"), "'vllm>=0.11.1'"),
    ("known-vllm-bug", raised("IndexError: start out of range (expected [-2, 2], but got 64)", "load_qkv_weight"), "'vllm>=0.8.5'"),
    ("known-vllm-bug", start(model="Qwen/Qwen3.5-9B-GPTQ", dtype="float16") + raised("RuntimeError: expected BFloat16 but found Half", "vllm/models/qwen3_5.py:forward"),
     "--dtype bfloat16"),
    ("log-incomplete", raised(WRAPPER), "(EngineCore"),
    ("unrecognized-error", raised("ZeroDivisionError: division by zero") + raised(WRAPPER), "Line 4: ZeroDivisionError"),
]
WARNINGS = [
    ("mixed-gpus", "Detected different devices in the system: A, B."),
    ("pcie-custom-allreduce", "Custom allreduce is disabled because it's not supported on more than two PCIe-only GPUs."),
    ("flag-deprecated", "argument 'disable_log_requests' is deprecated"),
]
LOOK_ALIKES = [
    raised(FORBIDDEN, "nvmlDeviceGetMemoryInfo"),
    raised("RuntimeError: Cannot access data pointer of Tensor that doesn't have storage"),
    raised("RuntimeError: shapes do not match", f"{CACHE}/a/b.py:call", "torch/_ops.py:__call__"),
    raised("ValueError: too many values to unpack (expected 2)", f"{CACHE}/a/b.py:call", "forward"),
    raised("IndexError: start out of range (expected [-2, 2], but got 64)", "narrow"),
    raised("KeyError: 'layers.3.mlp.gate.weight'"),
    start(tensor_parallel_size=1) + raised("ValueError: 100 is not divisible by 64"),
    raised("ValueError: invalid literal for int() with base 10: 'many'"),
    raised("TypeError: unsupported operand type(s) for |: 'int' and 'str'"),
    raised("TypeError: forward() got an unexpected keyword argument 'mask'"),
    raised("ModuleNotFoundError: No module named 'my_helpers'", "/home/a/run.py:<module>"),
    raised("PermissionError: [Errno 13] Permission denied: '/data/prompts.txt'"),
    raised(f"ImportError: {SITE}/other/x.so: undefined symbol: png_read"),
    raised("pydantic_core.ValidationError: 1 validation error for ChatRequest") + "n\n  Input should be 1",
    "RuntimeError: the call failed with code: -9",
    "RuntimeError: this release may crash with std::bad_alloc, so it is refused",
    "acme.errors.OutOfPatience: gave up",
    "RuntimeError: Worker failed with error 'shapes differ', please check the stack trace above",
    "ImportError: cannot import name 'ZebraProcessor' from 'transformers.models.zebra' (/a/b.py)",
    raised("pydantic_core.ValidationError: 1 validation error for VllmConfig") + "n\n  Input should be 1",
]
# fmt: on


@pytest.mark.parametrize("case", CAUSES, ids=lambda case: case[0])
def test_the_cause_is_named_with_the_logs_own_numbers(case):
    cause, text, *expected = case
    assert graded(text) == [f"error {cause}"]
    for part in expected:
        assert part in words(first(text))


@pytest.mark.parametrize("case", CAUSES, ids=lambda case: case[0])
def test_an_earlier_healthy_run_changes_nothing(case):
    assert graded(f"{HEALTHY}{case[1]}") == [f"error {case[0]}"]


@pytest.mark.parametrize(("cause", "text"), WARNINGS)
def test_what_only_slows_it_is_a_warning(cause, text):
    assert graded(logged(text, "WARNING") + HEALTHY[len(start()) :]) == [f"warning {cause}"]


@pytest.mark.parametrize("text", LOOK_ALIKES)
def test_what_only_resembles_a_known_error_gets_no_guess(text):
    assert graded(text) == ["error unrecognized-error"]


def test_a_real_limit_is_not_the_bug_that_lacks_a_space():
    text = "NotImplementedError: Apply router weight on input is not supported for fused Marlin MoE"
    assert graded(text) == ["error quant-unsupported"]


@pytest.mark.parametrize(
    ("torch", "cause"), [("2.9.1", "torch-abi-mismatch"), ("2.8.0", "host-oom")]
)
def test_a_failed_allocation_is_torchs_across_its_change_of_layout(torch, cause):
    listed = f"Package Version\n------- -------\ntorch {torch}\nvllm 0.10.2\n"
    text = listed + "terminate called after throwing an instance of 'std::bad_alloc'\n"
    assert graded(text)[0] == f"error {cause}"


def test_only_a_report_is_cited_as_one():
    assert "Reported in vllm-project" in words(first("ImportError: name 'ALLOWED_LAYER_TYPES'"))
    unreported = first("AttributeError: Tokenizer has no attribute batch_encode_plus")
    assert (unreported.id, "Reported" in words(unreported)) == ("transformers-too-new", False)


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.cause.id)
def test_each_signature_recognizes_its_own_example(signature):
    text = signature.example
    text = raised(text, signature.example_frame) if signature.example_frame else text
    snapshot = snapshot_of(text)
    log = RunText(snapshot.log.runs[-1], snapshot)
    assert signature in [hit.signature for hit in hits_in(log, harmless_in(log))]
    assert first(text).id == signature.cause.id


def test_every_known_bug_with_a_signature_is_tried():
    titles = {first(case[1]).title for case in CAUSES if case[0] == "known-vllm-bug"}
    assert titles == {bug.summary for bug in KNOWN_BUGS if bug.cues}


@pytest.mark.parametrize("cue", [cue for line in HARMLESS for cue in line.cues])
def test_a_harmless_line_is_never_the_cause(cue):
    assert graded(start() + logged(f"{cue}: CUDA out of memory", "ERROR")) == []


@pytest.mark.parametrize("cue", [cue for wrapper in WRAPPERS for cue in wrapper.cues])
def test_a_wrapper_is_never_the_cause(cue):
    wrapper = logged(cue, "ERROR")
    assert graded(wrapper) == ["error log-incomplete"]
    assert "ZeroDivisionError" in first(wrapper + raised("ZeroDivisionError: by zero")).title


@pytest.mark.parametrize(
    ("reached", "cause"),
    [
        ("Starting to load model acme/tiny...", "weights-oom"),
        ("Model loading took 20.10 GiB and 9.0 seconds", "warmup-oom"),
        ("Capturing CUDA graphs (decode, FULL): 10%", "cuda-graph-oom"),
        ("Avg prompt throughput: 9.0 tokens/s", "runtime-oom"),
    ],
)
def test_without_frames_the_stage_tells_which_memory_ran_out(reached, cause):
    assert graded(start() + logged(reached) + OOM) == [f"error {cause}"]
