"""The probes of what the installed vLLM accepts. `check` has no use for them."""

from typing import Any

from doctor.collect.capabilities.parser import read_parser
from doctor.collect.capabilities.support import read_support
from doctor.collect.environment.imports import ImportSystem
from doctor.collect.runtime.context import Context
from doctor.process.group import Facts, Probes
from doctor.pysource.source import Package
from doctor.snapshot.fact import Fact, known
from doctor.snapshot.packages import in_use


def capability_probes(facts: Facts, context: Context) -> Probes:
    """Return the probes, once the facts about the packages are in."""

    def support() -> Fact[Any]:
        vllm, packages = Package(facts["vllm"].require().path), facts["distributions"].require()
        found = ImportSystem(facts["interpreter"].require(), packages, context).for_command(
            "transformers"
        )
        return known(read_support(vllm, found.path if found else None, in_use(packages).values()))

    return {
        "vllm_support": support,
        "vllm_parser": lambda: read_parser(Package(facts["vllm"].require().path)),
    }
