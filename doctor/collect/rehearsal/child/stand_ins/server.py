"""Stand-ins for the engine's process, the HTTP server and the network."""

from __future__ import annotations

import asyncio
import ctypes
import errno
import platform
import struct
import types
from typing import Any, Awaitable, Callable

from .. import hooks

StartWorker = Callable[[Any], Any]
"""Given vLLM's configuration, it builds the model and returns the tasks that it supports."""

_LISTEN_AND_CONNECT = {"x86_64": (50, 42), "aarch64": (201, 203)}
"""The numbers of those system calls."""
_ENOUGH_BLOCKS = 1 << 16
tasks: list[str] = []
requests_for_the_engine: list[object] = []


def install(start_worker: StartWorker, ask: Callable[[Any], Awaitable[None]]) -> None:
    """`ask` gets the ASGI app, in place of the HTTP server."""

    async def serve(server: Any, *_: object, **__: object) -> None:
        await ask(server.config.app)

    engine = type("PlayedEngine", (_PlayedEngine,), {"start": staticmethod(start_worker)})
    hooks.replace("vllm.v1.engine.*", "*AsyncMPClient", lambda _: engine)
    # The V0 engine runs in this process, and its executor is what starts the workers.
    hooks.replace("vllm.engine.*", "LLMEngine._get_executor_cls", lambda _: hooks.returning(engine))
    hooks.replace("uvicorn.server", "Server.serve", lambda _: serve)


class _PlayedEngine:
    start: StartWorker
    engine_ranks_managed, uses_ray = [0], False
    resources = types.SimpleNamespace(engine_dead=False, stop_requested=False)

    def __init__(self, vllm_config: Any, *_: object, **__: object) -> None:
        tasks[:] = self.start(vllm_config)
        vllm_config.cache_config.num_gpu_blocks = _ENOUGH_BLOCKS

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"PlayedEngine has no {name}")
        return self._nothing if name.endswith("_async") else hooks.returning()

    async def _nothing(self, *_: object, **__: object) -> None:
        pass

    async def get_supported_tasks_async(self) -> Any:
        return tuple(tasks)

    async def get_output_async(self) -> None:
        await asyncio.Event().wait()

    async def add_request_async(self, request: object, *_: object, **__: object) -> None:
        requests_for_the_engine.append(request)
        await asyncio.Event().wait()

    async def execute_model_async(self, request: object) -> None:
        await self.add_request_async(request)

    def determine_num_available_blocks(self) -> tuple[int, int]:
        return _ENOUGH_BLOCKS, 0


def restrict_network(*, offline: bool) -> None:
    """Have the kernel refuse listen(2), and connect(2) if `offline`, even to native code.

    Source: seccomp(2). The filter loads the call's number, compares it, and refuses or allows.
    """
    # vLLM asks NVIDIA's server whether kernels could be downloaded. The launch's host may reach it.
    hooks.replace("vllm.utils*", "has_nvidia_artifactory", lambda _: hooks.returning(True))
    steps = [(0x20, 0, 0, 0)]
    for number in _LISTEN_AND_CONNECT[platform.machine()][: 1 + offline]:
        steps += [(0x15, 0, 1, number), (0x06, 0, 0, 0x00050000 | errno.EOPNOTSUPP)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    prctl(no_new_privileges, word(1), word(0), word(0), word(0))
    prctl(set_seccomp, word(by_filter), program, word(0), word(0))
