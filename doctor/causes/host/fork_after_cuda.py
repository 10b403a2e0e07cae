"""CUDA was in use before vLLM started its workers.

A forked process cannot use CUDA again. A spawned one can, but runs the main script anew.

Seen as: `Cannot re-initialize CUDA in forked subprocess`, `finished its bootstrapping phase`
Remedy: set `VLLM_WORKER_MULTIPROC_METHOD=spawn`, and guard the script's entry point.
Source: `_lazy_init` in `torch/cuda/__init__.py`, and Python's `multiprocessing/spawn.py`.
"""

from doctor.findings import Cause, Priority
from doctor.remedies.actions import Remedy, SetEnv

cause = Cause("fork-after-cuda", __doc__, order=475, priority=Priority.DISTRIBUTED)


cause.fixed_signature(
    "Cannot re-initialize CUDA in forked subprocess",
    "you must use the 'spawn' start method",
    example="RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
    title="CUDA was already in use when vLLM forked its workers",
    remedy=Remedy(
        "Have the workers spawned. A script must then create LLM under if __name__ == '__main__'",
        [SetEnv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")],
    ),
)


cause.fixed_signature(
    "finished its bootstrapping phase",
    "forgotten to use the proper idiom",
    "An attempt has been made to start a new process",
    example="RuntimeError: An attempt has been made to start a new process",
    title="With CUDA in use the workers must be spawned, and each then reruns the script",
    remedy=Remedy(
        "Create LLM under if __name__ == '__main__', which VLLM_WORKER_MULTIPROC_METHOD=spawn needs"
    ),
)
