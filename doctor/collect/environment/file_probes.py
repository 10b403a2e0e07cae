"""The probes that run side by side, once the packages are known."""

from typing import Any

from doctor.collect.environment.callers import find_callers
from doctor.collect.environment.missing_files import find_missing_files
from doctor.collect.environment.numpy_users import find_numpy_users
from doctor.collect.environment.probes import Earlier
from doctor.collect.environment.vllm_variables import read_vllm_variables
from doctor.collect.machine.caches import examine_caches
from doctor.collect.machine.jit import find_jit_tools
from doctor.collect.machine.toolkits import find_toolkits
from doctor.collect.native.kernels import read_kernels
from doctor.process.group import Probes
from doctor.snapshot.fact import Fact, known
from doctor.snapshot.packages import in_use


def kernel_probes(earlier: Earlier) -> Probes:
    need, facts = earlier.need, earlier.facts
    return {
        "kernel_files": lambda: known(
            read_kernels(need("torch"), facts["vllm"].value, earlier.inventory)
        )
    }


def file_probes(earlier: Earlier) -> Probes:
    return {
        "missing_files": lambda: known(find_missing_files(earlier.inventory)),
        "numpy_users": lambda: known(find_numpy_users(earlier.inventory)),
        "vllm_variables": lambda: read_vllm_variables(
            earlier.need("vllm").path, earlier.context.env
        ),
    }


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


def caller_probes(earlier: Earlier) -> Probes:
    need, facts = earlier.need, earlier.facts
    return {
        "callers": lambda: known(
            find_callers(earlier.inventory.distributions, need("interpreter"), facts["vllm"].value)
        )
    }
