"""Start vLLM's own worker as one rank, in a fork."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import inspect
import json
import multiprocessing
import os
import signal
import sys
from typing import Any

from . import checkpoint, failures, hooks, sizes, stages
from .stand_ins import ranks, tensors, weights

_AGAIN = "again, with every expert"
_loads: list[checkpoint.Load] = []
_unprepared: list[str] = []


def watch() -> None:
    """Mark the stages of a worker's start, by the functions that it calls."""
    loader = "vllm.model_executor.model_loader*"
    hooks.replace(loader, "*initialize_model", _building)
    hooks.replace(loader, "*process_weights_after_loading", _preparing)
    hooks.replace("vllm.platforms.cuda", "*.get_attn_backend_cls", stages.around("backend"))


def start(config: Any, adapters: list[tuple[str, str]]) -> Any:
    """Build the first rank of each pipeline stage. Return the tasks that the model supports."""
    parallel, tasks = config.parallel_config, None
    stages.enter("imports")
    if isinstance(parallel.worker_cls, str) and parallel.worker_cls != "auto":
        importlib.import_module(parallel.worker_cls.rpartition(".")[0])
    ranks_in_a_stage = parallel.world_size // parallel.pipeline_parallel_size
    for rank in range(0, parallel.world_size, ranks_in_a_stage):
        run = functools.partial(_run, config, rank, adapters)
        if (answer := _in_a_fork(functools.partial(run, sample=True))) == _AGAIN:
            answer = _in_a_fork(functools.partial(run, sample=False))
        tasks = answer or tasks
    pooling = getattr(config.model_config, "runner_type", "") == "pooling"
    if tasks is None and pooling:
        stages.doubt("the model's tasks are not known", "api", "chat")
    stages.enter("api")
    return tuple(tasks or ["embed" if pooling else "generate"])


def _in_a_fork(run: Any) -> Any:
    """As in a real launch, what the worker does cannot touch the API server."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            os.write(writer, json.dumps(run()).encode())
        finally:
            stages.leave()
    os.close(writer)
    # The fork keeps the deadline now, and it is the one to ask where it hangs.
    signal.alarm(0)
    faulthandler.unregister(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, lambda *_: os.kill(pid, signal.SIGUSR1))
    status = os.waitpid(pid, 0)[1]
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    if os.WIFSIGNALED(status):
        # Ending in the same way tells the doctor how the worker ended.
        faulthandler.disable()
        os.kill(os.getpid(), os.WTERMSIG(status))
    with open(reader, "rb") as pipe:
        if not (answer := pipe.read()):
            os._exit(os.WEXITSTATUS(status) or 1)
    return json.loads(answer)


def _run(config: Any, rank: int, adapters: list[tuple[str, str]], *, sample: bool) -> Any:
    try:
        stages.enter("worker")
        for stand_in in (ranks.install_in_worker, weights.install_in_worker, tensors.install):
            stand_in()
        model = config.model_config
        # A layer that is quantized while it loads waits for all its weights.
        is_online = model.quantization and not hasattr(model.hf_config, "quantization_config")
        weights.sampling.is_allowed = sample and not is_online
        worker = _started(config, rank)
        with sys.modules["vllm.config"].set_current_vllm_config(config):
            _tell_sizes(worker, config)
            weights.sampling.was_used = False
            _add(adapters, worker)
            return list(getattr(worker, "get_supported_tasks", list)())
    except _NeverLoaded:
        line = "vLLM would start with some weights never loaded, and compute with what is there"
        failure = {"open": ["checkpoint"], "outcome": "wrong", "lines": [line]}
    except BaseException as error:
        failure = failures.described(error)
    if weights.sampling.was_used:
        return _AGAIN
    in_a_load = failure["open"][-1] in ("checkpoint", "draft") and _loads
    stages.tell("failed", **failure, **(_loads[-1].mismatch() if in_a_load else {}))
    return None


def _started(config: Any, rank: int) -> Any:
    """Make the calls that `UniProcExecutor._init_executor` makes."""
    modules = [module for name, module in list(sys.modules.items()) if name.endswith("worker_base")]
    wrapper = next(m.WorkerWrapperBase for m in modules if hasattr(m, "WorkerWrapperBase"))
    known = {"vllm_config": config, "rpc_rank": 0, "global_rank": rank}
    wrapper = wrapper(
        **{k: v for k, v in known.items() if k in inspect.signature(wrapper).parameters}
    )
    settings = {
        "vllm_config": config,
        "rank": rank,
        "local_rank": 0,
        "distributed_init_method": "env://",
        "is_driver_worker": True,
    }
    if "shared_worker_lock" in inspect.getsource(type(wrapper)):
        settings["shared_worker_lock"] = multiprocessing.Lock()
    wrapper.init_worker([settings])
    wrapper.init_device()
    wrapper.load_model()
    return wrapper.worker


class _NeverLoaded(BaseException):
    """It is no `Exception`, which vLLM might catch."""


def _building(initialize_model: Any) -> Any:
    @functools.wraps(initialize_model)
    def build(*args: Any, **kwargs: Any) -> Any:
        if stages.current() == "model":
            return initialize_model(*args, **kwargs)
        is_draft = bool(_loads)
        stages.enter("draft" if is_draft else "model")
        model = initialize_model(*args, **kwargs)
        _loads.append(checkpoint.Load(model))
        vars(model)["load_weights"] = _loads[-1]
        if not is_draft:
            stages.enter("checkpoint")
        return model

    return build


def _preparing(process_weights: Any) -> Any:
    @functools.wraps(process_weights)
    def prepare(*args: Any, **kwargs: Any) -> None:
        # A draft model takes some of its weights from the main one.
        if len(_loads) == 1 and (missing := _loads[0].missing):
            if _loads[0].lacks_what_is_used:
                raise _NeverLoaded
            reason = (
                f"vLLM starts without {missing[0]}, and only a forward pass shows if it is used"
            )
            stages.skip("checkpoint", reason)
        stages.enter("preparation")
        try:
            process_weights(*args, **kwargs)
        except Exception as error:
            if not (reason := failures.described(error)["doubt"]):
                raise
            _unprepared.append(reason)
            stages.skip("preparation", f"{reason} ({type(error).__name__}: {str(error)[:200]})")
            stages.doubt(reason, "worker", "adapters")
        stages.enter("worker")

    return prepare


def _add(adapters: list[tuple[str, str]], worker: Any) -> None:
    for number, (name, path) in enumerate(adapters, 1):
        stages.enter("adapters")
        worker.add_lora(
            importlib.import_module("vllm.lora.request").LoRARequest(name, number, path)
        )


def _tell_sizes(worker: Any, config: Any) -> None:
    try:
        measured = sizes.measure([load.model for load in _loads], worker, config)
        stages.tell("built", prepared=not _unprepared, **measured)
    except Exception as error:
        stages.skip("sizes", f"this vLLM does not tell them ({error!r})")
