"""The temporary folder of a rehearsal, which takes all that vLLM would write elsewhere."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from doctor.collect.deep import parser_script
from doctor.collect.deep.trial_process import QUIET
from doctor.collect.rehearsal.tiny_model import write_tiny_model
from doctor.collect.runtime.context import Context

PACKAGE = "vllm_doctor_rehearsal"
_WRITTEN_TO = (
    "FLASHINFER_WORKSPACE_BASE", "HF_HUB_CACHE", "HF_MODULES_CACHE", "HF_XET_CACHE",
    "NUMBA_CACHE_DIR", "OUTLINES_CACHE_DIR", "TILELANG_CACHE_DIR", "TMPDIR",
    "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_HOME", "TVM_FFI_CACHE_DIR",
    "VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT", "VLLM_RPC_BASE_PATH", "XDG_CACHE_HOME",
)  # fmt: skip
_SET = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
    # A pool of threads does not outlive a fork, and a login node is shared.
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "VLLM_HOST_IP": "127.0.0.1",
}
# Each would start a process, or write a file, outside the rehearsal.
_UNSET = (
    "PROMETHEUS_MULTIPROC_DIR", "VLLM_LOGGING_CONFIG_PATH", "VLLM_TRACE_FUNCTION",
    "VLLM_USE_RUST_FRONTEND", "VLLM_WORKER_MULTIPROC_METHOD", "VLLM_TORCH_PROFILER_DIR",
    "VLLM_ENABLE_CUDA_COMPATIBILITY", "RAY_ADDRESS",
)  # fmt: skip


class Scratch(NamedTuple):
    """A folder with a copy of `child/` and the tiny model, and the variables that lead to it."""

    folder: str
    tiny_model: str
    env: dict[str, str]
    hub_cache: str
    """The user's own."""
    offline: bool


@contextmanager
def scratch_for(context: Context, *, offline: bool) -> Iterator[Scratch]:
    """Make the folder for the launch's user, and remove it afterwards."""
    with tempfile.TemporaryDirectory(prefix="vllm-doctor-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(__file__).with_name("child"), folder / PACKAGE, ignore=skipped)
        shutil.copy(parser_script.__file__, folder / PACKAGE)
        write_tiny_model(folder / "tiny")
        own = {variable: f"{folder}/{variable.lower()}" for variable in _WRITTEN_TO}
        for path in own.values():
            os.mkdir(path)
        if account := context.account:
            # The folder itself comes last, so that its new owner cannot move the rest meanwhile.
            for entry in (*folder.rglob("*"), folder):
                os.lchown(entry, account.uid, account.gid)
        home, cache = _hub_folders(context)
        quiet = {name: v for name, v in QUIET.items() if offline or name != "HF_HUB_OFFLINE"}
        env = {name: value for name, value in context.env.items() if name not in _UNSET}
        env |= {**quiet, **_SET, **own, "HF_HOME": home}
        yield Scratch(name, f"{folder}/tiny", env, cache, offline)


def _hub_folders(context: Context) -> tuple[str, str]:
    """Source: "Environment variables" in the manual of huggingface_hub."""
    env = context.env

    def folder(path: str) -> str:
        home = env.get("HOME") or os.path.expanduser("~")
        return context.absolute(home + path[1:] if path.startswith("~/") else path)

    home = folder(env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface")
    return home, folder(
        env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    )
