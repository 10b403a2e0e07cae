"""Run vLLM's own command line, with the stand-ins in place."""

from __future__ import annotations

import argparse
import functools
import importlib
import logging
import os
import re
import runpy
import sys
from typing import Any, Callable, NoReturn

from . import failures, hooks, requests, stages, worker
from .stand_ins import driver, ranks, server, weights

_ONE_PROCESS = {
    "host": "127.0.0.1",
    "port": 0,
    "uds": None,
    "api_server_count": 1,
    "headless": False,
    "grpc": False,
    "disable_frontend_multiprocessing": True,
    "download_dir": None,
}
_LEFT_OUT = {
    # They reach other services, or write files.
    "kv_transfer_config": None,
    "ec_transfer_config": None,
    "kv_events_config": None,
    "weight_transfer_config": None,
    "otlp_traces_endpoint": None,
    "collect_detailed_traces": None,
    "tool_server": None,
    # They manage real memory.
    "enable_sleep_mode": False,
    "cpu_offload_gb": 0,
    "offload_group_size": 0,
}
_READ_BY_HEADER = {"auto", "hf", "safetensors", "fastsafetensors", "mistral", "pt", "dummy"}
_WEIGHTS = re.compile(rf"{weights.WEIGHT_FILE.pattern}|\.index\.json$")
_TOKENIZER_FILE = re.compile(r"tokenizer|vocab|tekken|tiktoken|\.model$")


class Launch:
    """Puts the stand-ins in place. They take effect as vLLM is imported."""

    def __init__(self, tell: Callable[[object], object], plan: dict[str, Any]) -> None:
        self._plan = plan
        self._arguments: Any = None
        self._parse = argparse.ArgumentParser.parse_args
        stages.report_to(tell)
        driver.install(plan["gpus"], plan["driver"], plan["libcuda"])
        ranks.install()
        weights.install(plan["caches"])
        server.install(self._start_worker, self._ask)
        server.restrict_network(offline=plan["offline"])
        worker.watch()
        hooks.replace("vllm.multimodal.*", "*Registry.create_processor", stages.around("processor"))
        hooks.replace("vllm.engine.arg_utils", "EngineArgs.create_engine_config", _configuring)
        hooks.replace("vllm.config*", "CacheConfig.verify_with_parallel_config", _on_any_host)
        _keep_logged_errors()

    def run(self, entry: str, arguments: list[str]) -> NoReturn:
        """Rehearse. The last event is `ended`, unless the parser rejects the launch."""
        stages.enter("imports")
        setattr(argparse.ArgumentParser, "parse_args", lambda *a, **k: self._parsed(*a, **k))  # noqa: B010
        module, sys.argv[1:] = "vllm.entrypoints.cli.main", ["serve", *arguments]
        if entry == "module":
            module, sys.argv[1:] = "vllm.entrypoints.openai.api_server", arguments
            # Unlike a console script, `python -m` imports from the working directory.
            if not getattr(sys.flags, "safe_path", False):
                sys.path.insert(0, "")
        try:
            runpy.run_module(module, run_name="__main__")
            raise stages.StandInLimit("vLLM ended without starting its server")
        except BaseException as error:
            _end_with(error)

    def _parsed(self, parser: Any, *args: Any, **kwargs: Any) -> Any:
        """Take the place of `parse_args`, for the first call."""
        argparse.ArgumentParser.parse_args = self._parse  # type: ignore[method-assign]
        stages.enter("arguments")
        reader = importlib.import_module(f"{__package__}.parser_script")
        argparse.ArgumentParser.error = reader.reject  # type: ignore[method-assign]
        try:
            self._arguments = self._parse(parser, *args, **kwargs)
        except (reader.Rejected, Exception) as error:
            stages.tell("parser", **reader.answer(parser, str(error)))
            stages.leave()
        stages.tell("parser", **reader.answer(parser, None))
        self._adjust(self._arguments)
        return self._arguments

    def _adjust(self, arguments: Any) -> None:
        given = vars(arguments)
        if given.get("download_dir"):
            self._plan["caches"].append(os.path.abspath(arguments.download_dir))
        if left_out := [name for name in _LEFT_OUT if given.get(name)]:
            flags = ", ".join("--" + name.replace("_", "-") for name in left_out)
            stages.skip("flags", f"the rehearsal leaves out {flags}")
            stages.doubt(f"the rehearsal leaves out {flags}", "configuration")
        for name, value in {**_ONE_PROCESS, **{n: _LEFT_OUT[n] for n in left_out}}.items():
            if name in given:
                given[name] = value
        model = given.get("model_tag") or arguments.model
        if str(arguments.load_format) == "dummy":
            stages.skip("checkpoint", "--load-format dummy loads none")
        if os.path.isdir(model):
            self._complete(arguments, os.listdir(model))
        elif "://" in model:
            raise stages.StandInLimit("a model in object storage is not rehearsed")
        if os.environ.get("VLLM_USE_MODELSCOPE", "").lower() in ("true", "1"):
            raise stages.StandInLimit("ModelScope would download the weights")

    def _complete(self, arguments: Any, files: list[str]) -> None:
        """A folder without weights is for planning, before the download."""
        if "config.json" not in files or any(map(_WEIGHTS.search, files)):
            return
        stages.skip("checkpoint", "the folder holds no weight files")
        stages.doubt("the folder holds only a part of the model", "processor")
        arguments.load_format = "dummy"
        if not (arguments.tokenizer or any(map(_TOKENIZER_FILE.search, files))):
            reason = "the folder holds no tokenizer"
            stages.skip("tokenizer", reason)
            stages.doubt(reason, "tokenizer", "api", "chat")
            arguments.tokenizer = self._plan["tiny_model"]

    def _start_worker(self, config: Any) -> Any:
        # vLLM may have chosen the loader by the checkpoint, as for GGUF and bitsandbytes.
        chosen = config.load_config.load_format
        if (name := getattr(chosen, "value", chosen)) not in _READ_BY_HEADER:
            reason = f"the loader for {name} reads the weights themselves"
            stages.skip("checkpoint", reason)
            stages.skip("sizes", reason)
            stages.doubt(reason, *stages.IN_THE_WORKER)
            config.load_config.load_format = type(chosen)("dummy")
        modules = self._arguments.lora_modules or ()
        return worker.start(config, [(module.name, module.path) for module in modules])

    async def _ask(self, app: Any) -> NoReturn:
        try:
            await requests.ask(app, self._arguments)
        except Exception as error:
            _end_with(error)
        stages.tell("ended", answered=True)
        stages.leave()


def _configuring(create_engine_config: Any) -> Any:
    @functools.wraps(create_engine_config)
    def configure(*args: Any, **kwargs: Any) -> Any:
        stages.enter("configuration")
        config = create_engine_config(*args, **kwargs)
        stages.enter("tokenizer")
        return config

    return configure


def _on_any_host(verify_swap_space: Any) -> Any:
    """A rehearsal often runs on a smaller host than the launch will."""

    def verify(*args: Any, **kwargs: Any) -> None:
        try:
            verify_swap_space(*args, **kwargs)
        except ValueError as error:
            if "swap space" not in str(error):
                raise
            stages.tell("swap", refusal=str(error))

    return verify


def _end_with(error: BaseException) -> NoReturn:
    stages.tell("failed", **failures.described(error))
    stages.tell("ended", answered=False)
    stages.leave()


def _keep_logged_errors() -> None:
    make_record = logging.getLogRecordFactory()

    def make_and_keep(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if record.exc_info and record.exc_info[1]:
            failures.logged.append(record.exc_info[1])
        return record

    logging.setLogRecordFactory(make_and_keep)
