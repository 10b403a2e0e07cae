"""Compiled code crashed: a signal, an abort, or a fault in a CUDA kernel.

The finding decodes the crash and names the library if the log shows it. It claims no cause.

Seen as: `Segmentation fault`, `exitcode: -11`, `an illegal memory access was encountered`
Remedy: narrow it down, in the order that the finding gives.
Source: `doctor/data/crashes.py`.
"""

import re

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.exits import CRASH_SIGNALS, ending_in
from doctor.analysis.logs.paths import package_of
from doctor.data.crashes import ABORTS, GPU_FAULTS, OTHER_GPU_ERRORS, SIGNAL_MEANINGS
from doctor.findings import Cause, Match
from doctor.remedies.actions import Remedy, RunDoctor, SetEnv, SetFlag

cause = Cause("native-crash", __doc__, order=492)

# These report every crash, so their frames say nothing of whose it is.
_REPORTERS = re.compile(
    r"lib(?:c|c10(?:_cuda|_hip)?|stdc\+\+|gcc_s|pthread|python[\d.]*|torch_python)\.so|_raylet"
)
_LIBRARY = re.compile(r"(?<![\w.+-])[\w+-][\w.+-]{0,80}?\.so\b")
_ORDER = "To narrow it down, try one at a time: "
_FAULT_HANDLER = "start with PYTHONFAULTHANDLER=1, which prints the Python line that crashes"
_FIRST_STEPS = {
    "SIGBUS": ("see that /dev/shm is not full, and that no file of the model or venv changed",),
    "SIGILL": ("see in lscpu that the processor has AVX2, and AVX-512 for vLLM's CPU build",),
}


@cause.inference(example="RuntimeError: CUDA error: an illegal memory access was encountered")
def _gpu_fault(ctx: MatchContext) -> Match | None:
    meaning = next((meaning for cue, meaning in GPU_FAULTS.items() if ctx.has(cue)), None)
    if meaning is None and not ctx.says(*OTHER_GPU_ERRORS):
        return None
    is_hip = ctx.has("HIP error", "hipError", "Memory access fault by GPU", "HSA_STATUS")
    blocking = "HIP_LAUNCH_BLOCKING" if is_hip else "CUDA_LAUNCH_BLOCKING"
    is_eager = ctx.setting("enforce_eager") == "True"
    steps = [
        f"start with {blocking}=1{'' if is_eager else ' and --enforce-eager'}, so that the "
        "traceback ends at the kernel that fails",
        "leave out what brings in other kernels (speculative decoding, --kv-cache-dtype, LoRA)",
        "look for the GPU's own errors in dmesg, and try another GPU",
        "try the newest vLLM, in a new venv",
    ]
    eager = () if is_eager else (SetFlag("--enforce-eager"),)
    late = "Kernels run apart from Python, so the frames may be those of a later call"
    return Match(
        f"A GPU kernel crashed: {meaning}" if meaning else "A call to the GPU failed",
        Remedy(_in_order(steps), (SetEnv(blocking, "1"), *eager)),
        (*_where(ctx), *([late] if ctx.entry.frames else [])),
    )


@cause.inference(example="run.sh: line 3: 4242 Segmentation fault (core dumped) vllm serve a/b")
def _signal(ctx: MatchContext) -> Match | None:
    ending = ending_in(ctx.entry.text)
    signal = ending.signal if ending else "SIGABRT" if ctx.says(*ABORTS) else None
    if signal not in CRASH_SIGNALS:
        return None
    status = [f"Exit status {ending.status} means {signal}"] if ending and ending.status else []
    lacks_frames = not ctx.log.has("Fatal Python error")
    steps = [
        *_FIRST_STEPS.get(signal, ()),
        *([_FAULT_HANDLER] if lacks_frames else []),
        "run the command below",
        "add --enforce-eager, and use one GPU",
        "make a new venv, with nothing but vLLM in it",
    ]
    variables = (SetEnv("PYTHONFAULTHANDLER", "1"),) if lacks_frames else ()
    return Match(
        f"A process crashed with {signal}: {SIGNAL_MEANINGS[signal]}",
        Remedy(_in_order(steps), (*variables, RunDoctor("check --deep"))),
        (*status, *_last_words(ctx), *_where(ctx)),
    )


def _in_order(steps: list[str]) -> str:
    return _ORDER + "; ".join(f"({number}) {step}" for number, step in enumerate(steps, 1))


def _last_words(ctx: MatchContext) -> list[str]:
    """What C++ says of an exception that nothing caught."""
    said = (other for other in ctx.log.where("what():", "LLVM ERROR") if other.index != ctx.index)
    return [other.quote for other in said][:1]


def _where(ctx: MatchContext) -> list[str]:
    """The first library in a native backtrace, and the first frame from Python's fault handler."""
    lines = []
    near = ctx.run.entries[max(ctx.index - 2, 0) : ctx.index + 40]
    native = (e.text for e in near if re.search(r"frame #|0x[\da-f]{3}|segfault at", e.text))
    libraries = (name for text in native for name in _LIBRARY.findall(text))
    if library := next((name for name in libraries if not _REPORTERS.match(name)), None):
        lines.append(f"The backtrace starts in {library}")
    # A fault handler lists the innermost frame first, and no exception after them.
    current = next(ctx.log.where("Current thread 0x"), None)
    start = current.index if current else None if ctx.says("Fatal Python") else ctx.index
    following = () if start is None else ctx.run.entries[start:][:8]
    dumped = (entry.frames for entry in following if entry.exception == "")
    frames = [f for f in next(dumped, ()) if f.function and f.function[:2] != "0x"]
    if frame := next((f for f in frames if not f.path.startswith(("<frozen", "./signal"))), None):
        package = package_of(frame.path)
        lines.append(f"It was in {frame.function}{f', of {package}' if package else ''}")
    return lines
