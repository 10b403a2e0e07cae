"""The table of the probes that depend on which interpreter is examined."""

from functools import cache
from typing import Any, NamedTuple

from doctor.collect.environment.callers import find_callers
from doctor.collect.environment.distributions import read_distributions
from doctor.collect.environment.imports import ImportSystem
from doctor.collect.environment.inventory import Inventory, read_contents
from doctor.collect.environment.missing_files import find_missing_files
from doctor.collect.environment.numpy_users import find_numpy_users
from doctor.collect.environment.torch_build import read_torch_build
from doctor.collect.environment.vllm_build import read_vllm_build
from doctor.collect.environment.vllm_variables import read_vllm_variables
from doctor.collect.machine.caches import examine_caches
from doctor.collect.machine.driver_libraries import find_driver_libraries
from doctor.collect.machine.jit import find_jit_tools
from doctor.collect.machine.toolkits import find_toolkits
from doctor.collect.native.kernels import read_kernels
from doctor.collect.native.linkage import resolve_linkage
from doctor.collect.runtime.context import Context
from doctor.process.group import Facts, Probes
from doctor.snapshot.fact import Fact, known
from doctor.snapshot.packages import in_use


class Stages(NamedTuple):
    """The probes by stage. The last three can run side by side, once the first two are done."""

    distributions: Probes
    packages: Probes
    libraries: Probes
    files: Probes
    callers: Probes


def environment_probes(facts: Facts, context: Context, timeout: float) -> Stages:
    """Return the probes. Each finds the results of the earlier ones in `facts` when it runs.

    To gather a new fact, add a field to `Snapshot` and an entry of that name here.
    """

    def need(name: str) -> Any:
        return facts[name].require()

    @cache
    def inventory() -> Inventory:
        return Inventory(need("distributions"), need("inventory"))

    @cache
    def imports() -> ImportSystem:
        return ImportSystem(need("interpreter"), need("distributions"), context)

    def toolkits() -> Fact[Any]:
        pip_nvcc = in_use(facts["distributions"].value or ()).get("nvidia-cuda-nvcc")
        return known(find_toolkits(context, facts["interpreter"].value, pip_nvcc, timeout))

    def jit_tools() -> Fact[Any]:
        packages, toolkits = inventory().distributions, facts["toolkits"].value or ()
        return known(find_jit_tools(need("interpreter"), packages, toolkits, context, timeout))

    return Stages(
        distributions={"distributions": lambda: known(read_distributions(need("interpreter")))},
        packages={
            "inventory": lambda: known(read_contents(need("distributions"))),
            "vllm_imports": lambda: known(imports().vllm()),
            "vllm": lambda: read_vllm_build(
                need("vllm_imports").command, need("interpreter"), inventory()
            ),
            "torch": lambda: read_torch_build(imports().for_command("torch"), need("interpreter")),
        },
        libraries={
            "linkage": lambda: resolve_linkage(
                need("interpreter"), need("torch"), facts["vllm"].value, inventory(), context
            ),
            "driver_libraries": lambda: find_driver_libraries(
                need("interpreter").executable, facts["torch"].value, context
            ),
        },
        files={
            "toolkits": toolkits,
            "kernel_files": lambda: known(
                read_kernels(need("torch"), facts["vllm"].value, inventory())
            ),
            "missing_files": lambda: known(find_missing_files(inventory())),
            "numpy_users": lambda: known(find_numpy_users(inventory())),
            "vllm_variables": lambda: read_vllm_variables(need("vllm").path, context.env),
            "jit_tools": jit_tools,
            "caches": lambda: known(examine_caches(inventory().distributions, context, timeout)),
        },
        callers={
            "callers": lambda: known(
                find_callers(inventory().distributions, need("interpreter"), facts["vllm"].value)
            )
        },
    )
