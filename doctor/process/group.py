"""Run several probes, here or in a child process, so that they fail one by one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from doctor.process.child import NoAnswer, describe
from doctor.process.forked import Forked
from doctor.snapshot.fact import Fact, NotKnown, failed

Probes = Mapping[str, Callable[[], Fact[Any]]]
"""By the name of the fact that each gathers."""


class ProbeGroup:
    """Each call of `facts` gives those of the next of the `stages`."""

    def __init__(self, what: str, *stages: Probes, timeout: float, urgent: bool) -> None:
        self._stages = iter(stages)
        steps = [partial(run_each, probes) for probes in stages]
        self._child = Forked(what, steps, timeout, urgent=urgent)

    def facts(self) -> dict[str, Fact[Any]]:
        probes = next(self._stages)
        try:
            return self._child.result()
        except NoAnswer as error:
            return dict.fromkeys(probes, failed(str(error)))

    def close(self) -> None:
        self._child.close()


def run_each(probes: Probes) -> dict[str, Fact[Any]]:
    facts = {}
    for name, probe in probes.items():
        try:
            facts[name] = probe()
        except NotKnown as gap:
            facts[name] = Fact("unknown", reason=gap.reason, failed=gap.failed)
        except Exception as error:
            facts[name] = failed(f"the {name} probe failed: {describe(error)}")
    return facts
