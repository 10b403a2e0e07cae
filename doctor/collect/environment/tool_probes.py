"""The probes of the toolkits, compilers and caches. They need only the distributions."""

from typing import Any

from doctor.collect.environment.probes import Earlier
from doctor.collect.machine.caches import examine_caches
from doctor.collect.machine.jit import find_jit_tools
from doctor.collect.machine.toolkits import find_toolkits
from doctor.process.group import Probes
from doctor.snapshot.fact import Fact, known
from doctor.snapshot.packages import in_use


def tool_probes(earlier: Earlier, timeout: float) -> Probes:
    need, facts, context = earlier.need, earlier.facts, earlier.context

    def toolkits() -> Fact[Any]:
        pip_nvcc = in_use(facts["distributions"].value or ()).get("nvidia-cuda-nvcc")
        return known(find_toolkits(context, facts["interpreter"].value, pip_nvcc, timeout))

    def jit_tools() -> Fact[Any]:
        packages, toolkits = in_use(need("distributions")), facts["toolkits"].value or ()
        return known(find_jit_tools(need("interpreter"), packages, toolkits, context, timeout))

    return {
        "toolkits": toolkits,
        "jit_tools": jit_tools,
        "caches": lambda: known(examine_caches(in_use(need("distributions")), context, timeout)),
    }
