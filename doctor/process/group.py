"""Run probes, here or in a fork, so that one that fails costs only its own fact."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from doctor.process.child import NoAnswer, describe
from doctor.process.forked import Forked
from doctor.snapshot.fact import Fact, NotKnown, failed

Facts = dict[str, Fact[Any]]
Probes = Mapping[str, Callable[[], Fact[Any]]]
"""Functions that gather one fact each, by the name of that fact."""


class ProbeGroup(Forked[Facts]):
    """A fork that runs `stages` of probes in order, and adds their results to `facts`.

    The fork has its own copy of `facts`, so a probe can use what an earlier one found.
    """

    def __init__(
        self, name: str, facts: Facts, *stages: Probes, timeout: float, urgent: bool = False
    ) -> None:
        self._facts, self._stages = facts, iter(stages)
        steps = [partial(run_probes, probes, facts) for probes in stages]
        super().__init__(name, steps, timeout, urgent=urgent)

    def finish_stage(self) -> None:
        """Wait for the next stage. If the fork gives no answer, all its facts have failed."""
        probes = next(self._stages)
        try:
            self._facts |= self.result()
        except NoAnswer as error:
            self._facts |= dict.fromkeys(probes, failed(str(error)))


def run_probes(probes: Probes, facts: Facts) -> Facts:
    """Run the probes in order, adding each result to `facts`. Return those results alone."""
    for name, probe in probes.items():
        try:
            facts[name] = probe()
        except NotKnown as gap:
            facts[name] = gap.as_fact()
        except Exception as error:
            facts[name] = failed(f"the {name} probe failed: {describe(error)}")
    return {name: facts[name] for name in probes}
