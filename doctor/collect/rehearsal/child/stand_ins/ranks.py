"""Stand-ins for the other ranks, and for all that would talk to them."""

from __future__ import annotations

import dis
import importlib
import inspect
from typing import Any

from .. import hooks


def install() -> None:
    """Let one process take any rank of any layout."""
    hooks.replace("vllm.distributed.*", "in_the_same_node_as", lambda _: _all_on_this_node)
    hooks.replace(
        "vllm.distributed.*", "MessageQueue.create_from_process_group", lambda _: hooks.returning()
    )
    hooks.after_import("vllm.distributed.device_communicators.*", _disable_communicators)


def install_in_worker() -> None:
    distributed = importlib.import_module("torch.distributed")
    fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
    init, new_group = distributed.init_process_group, distributed.new_group

    def init_alone(*_: object, rank: int = 0, world_size: int = 1, **__: object) -> None:
        init("fake", store=fake.FakeStore(), rank=rank, world_size=world_size)

    vars(distributed).update(
        init_process_group=init_alone,
        new_group=lambda ranks=None, *_, **__: new_group(ranks, backend="fake"),
        barrier=hooks.returning(),
    )


def _all_on_this_node(group: Any, *_: object, **__: object) -> list[bool]:
    return [True] * int(group.size())


def _disable_communicators(module: Any) -> None:
    """NCCL's wrapper and each faster all-reduce can turn itself off, through `disabled`."""

    def turn_off(self: Any, *_: object, **__: object) -> None:
        self.disabled, self.available = True, False

    for kind in vars(module).values():
        if inspect.isclass(kind) and kind.__module__ == module.__name__:
            code = getattr(vars(kind).get("__init__"), "__code__", None)
            steps = dis.get_instructions(code) if code else ()
            if any((step.opname, step.argval) == ("STORE_ATTR", "disabled") for step in steps):
                kind.__init__ = turn_off  # type: ignore[method-assign]
