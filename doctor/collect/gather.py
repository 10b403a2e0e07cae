"""Run every probe, side by side, into one Snapshot.

Most of a run's time goes on imports. So NVML and the examined interpreter are started
first, by code that does without the snapshot's model, and work while that is imported.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from doctor import __version__
from doctor.collect.environment.target import NoTarget, choose_target, start_interpreter
from doctor.collect.machine.nvml_query import query_nvml
from doctor.collect.runtime.context import Context
from doctor.collect.runtime.venv_variables import read_mends, with_mends
from doctor.process.forked import Forked

if TYPE_CHECKING:
    from doctor.snapshot.fact import Fact
    from doctor.snapshot.model import Snapshot
    from doctor.snapshot.runtime import LaunchOrigin

# Reading is slow, not hung, on a cold network file system.
_READING_ALLOWANCE = 120.0


def gather(
    python: str | None = None,
    context: Context | None = None,
    *,
    timeout: float = 10.0,
    meanwhile: Callable[[Snapshot], object] = lambda _: None,
    with_offer: bool = False,
) -> Snapshot:
    """Examine `python`, an interpreter or an environment's folder, and this machine.

    `timeout` bounds NVML, nvcc and the interpreter. `meanwhile` is called while the slower
    probes work, with the facts that are in by then. `with_offer` adds the flags and models that
    the installed vLLM knows.
    """
    shell = Context.current()
    launch = context or shell
    patience = timeout + _READING_ALLOWANCE
    with ExitStack() as children:
        own = children.enter_context
        try:
            choice, refusal = choose_target(python, launch), ""
            if choice.kind == "venv" and choice.environment:
                launch = with_mends(launch, read_mends(choice.environment))
            program = own(closing(start_interpreter(choice.python, launch, timeout)))
        except NoTarget as error:
            refusal = str(error)
        nvml = own(closing(Forked("NVML", [lambda: query_nvml(launch)], timeout, urgent=False)))

        from doctor.collect.environment.interpreter import read_interpreter
        from doctor.collect.environment.probes import Environment
        from doctor.process.group import ProbeGroup, Probes
        from doctor.snapshot.fact import failed, known
        from doctor.snapshot.python import ChosenPython

        try:
            if refusal:
                raise NoTarget(refusal)
            interpreter = read_interpreter(program, choice.python, launch)
            target = known(ChosenPython(*choice))
        except NoTarget as error:
            interpreter, target = failed(str(error)), failed(str(error))
        environment = Environment(interpreter, launch, timeout)

        def start(what: str, *stages: Probes, urgent: bool = False) -> ProbeGroup:
            return own(closing(ProbeGroup(what, *stages, timeout=patience, urgent=urgent)))

        stages = environment.longest_probes()
        longest = start("reading the packages and their libraries", *stages, urgent=True)
        facts: dict[str, Fact[Any]] = {
            "target": target,
            "cwd": known(launch.cwd),
            "env": known(launch.relevant_variables()),
            "launch": known(_launch(launch)),
            "interpreter": interpreter,
        }
        meanwhile(_snapshot(facts))
        facts |= _of_the_host(launch, shell)
        facts |= environment.learn(longest.facts())
        meanwhile(_snapshot(facts))
        facts |= environment.learn(longest.facts())
        groups = [start("reading the kernels and files", environment.other_probes())]
        if with_offer:
            groups.append(start("reading vLLM's source", environment.offer_probes()))
        from doctor.collect.machine.nvml import gpu_facts

        facts |= gpu_facts(nvml)
        for group in (*groups, longest):
            facts |= group.facts()
    return _snapshot(facts)


def _of_the_host(launch: Context, shell: Context) -> dict[str, Fact[Any]]:
    """Not in a child: these cannot hang, and most of what they import is loaded by now."""
    from doctor.collect.machine.host import find_nvswitches, find_uv, read_host
    from doctor.process.group import run_each
    from doctor.snapshot.fact import known

    pid = launch.process.pid if launch.process else None
    facts = run_each(
        {"host": lambda: known(read_host(launch.env, pid=pid)), "uv": lambda: find_uv(shell)}
    )
    return facts | run_each(
        {"nvswitches": lambda: known(find_nvswitches(bool(facts["host"].require().container)))}
    )


def _launch(context: Context) -> LaunchOrigin:
    from doctor.snapshot.runtime import LaunchOrigin

    process = context.process._asdict() if context.process else {}
    process.pop("python", None)
    return LaunchOrigin(
        env_file=context.env_file, cwd_given=context.cwd_given, mended=context.mended, **process
    )


def _snapshot(facts: dict[str, Any]) -> Snapshot:
    from doctor.snapshot.model import Snapshot

    taken_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return Snapshot(taken_at=taken_at, doctor_version=__version__, **facts)
