"""Run every probe, side by side, into one Snapshot."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from doctor import __version__
from doctor.collect.environment.interpreter import read_interpreter, start_interpreter
from doctor.collect.environment.target import NoTarget, choose_target
from doctor.collect.machine.host import find_nvswitches, find_uv, read_host
from doctor.collect.machine.nvml import gpu_facts, start_nvml
from doctor.collect.runtime.context import Context
from doctor.collect.runtime.venv_variables import read_overrides, with_overrides
from doctor.data import timeouts
from doctor.process.group import Facts, ProbeGroup, Probes, run_probes
from doctor.snapshot.fact import failed, known
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import in_use

if TYPE_CHECKING:
    from doctor.collect.environment.probes import Earlier

ExtraProbes = Callable[[Facts, Context], Probes]
"""Makes further probes from the facts about the packages. Each gets a fork of its own."""

# Reading is slow, not hung, on a cold network file system.
_READING_ALLOWANCE = 120.0


def gather(
    python: str | None = None,
    context: Context | None = None,
    *,
    timeout: float = timeouts.QUICK,
    say: Callable[[str], object] = lambda _: None,
) -> Snapshot:
    """Examine `python`, an interpreter or an environment's folder, and this machine.

    `timeout` is that of `--timeout`. `say` is told of a long wait.
    """
    with ExitStack() as children:
        return start_gathering(children, python, context or Context.current(), timeout, say)()


def start_gathering(
    children: ExitStack,
    python: str | None,
    context: Context,
    timeout: float,
    say: Callable[[str], object],
    extra: ExtraProbes | None = None,
) -> Callable[[], Snapshot]:
    """Start what `gather` does, and return a function that waits for the snapshot.

    Closing `children` ends the probes."""
    facts: dict[str, Any] = {}
    try:
        chosen = choose_target(python, context)
        if chosen.environment:
            context = with_overrides(context, read_overrides(chosen.environment))
        session = children.enter_context(start_interpreter(chosen.python, context, timeout))
        facts["target"] = known(chosen)
    except NoTarget as error:
        facts["target"] = facts["interpreter"] = failed(str(error))
    nvml = children.enter_context(start_nvml(context, timeout))
    # The probes are a heavy import, so what needs none of them is started first.
    from doctor.collect.environment.probes import Earlier, package_stages

    try:
        if facts["target"].value:
            facts["interpreter"] = read_interpreter(session, context)
    except NoTarget as error:
        facts["target"] = facts["interpreter"] = failed(str(error))

    def fork(name: str, *probes: Probes, urgent: bool = False) -> ProbeGroup:
        deadline = timeout + _READING_ALLOWANCE
        return children.enter_context(
            ProbeGroup(name, facts, *probes, timeout=deadline, urgent=urgent)
        )

    earlier = Earlier(facts, context)
    packages = fork(
        "reading the packages and their libraries", *package_stages(earlier), urgent=True
    )
    run_probes(_host_probes(facts, context), facts)
    groups = [packages, *_after_the_packages(packages, earlier, fork, timeout)]

    def finish() -> Snapshot:
        from doctor.analysis.packages import parse_requirements_ahead

        for name, probe in extra(facts, context).items() if extra else ():
            groups.append(fork("reading vLLM's source", {name: probe}))
        parse_requirements_ahead(facts["distributions"], facts["interpreter"])
        facts.update(gpu_facts(nvml, say))
        for group in groups:
            group.finish_stage()
        del facts["inventory"]
        taken_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        return Snapshot(taken_at=taken_at, doctor_version=__version__, **facts)

    return finish


def _after_the_packages(
    packages: ProbeGroup, earlier: "Earlier", fork: Callable[..., ProbeGroup], timeout: float
) -> Iterator[ProbeGroup]:
    """Wait for the first two stages of `packages`, and start each fork as soon as it can run."""
    from doctor.collect.environment.tool_probes import tool_probes

    packages.finish_stage()
    yield fork("trying the compilers", tool_probes(earlier, timeout), urgent=True)
    from doctor.collect.environment import file_probes as later
    from doctor.collect.environment.callers import requiring_vllm

    packages.finish_stage()
    files, callers = later.file_probes(earlier), later.caller_probes(earlier)
    # Reading a caller takes long enough to be worth a fork, and finding none does not.
    if requiring_vllm(in_use(earlier.facts["distributions"].value or ())):
        yield fork("reading the packages that call vLLM", callers, urgent=True)
    else:
        files = {**files, **callers}
    yield fork("reading the kernels and files", files, urgent=True)


def _host_probes(facts: dict[str, Any], context: Context) -> Probes:
    """These cannot hang, so they need no fork."""
    return {
        "cwd": lambda: known(context.cwd),
        "env": lambda: known(context.relevant_variables()),
        "launch": lambda: known(context.origin()),
        "host": lambda: known(read_host(context.env, pid=context.pid)),
        "uv": lambda: find_uv(Context.current()),
        "nvswitches": lambda: known(find_nvswitches(bool(facts["host"].require().container))),
    }
