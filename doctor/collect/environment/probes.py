"""The probes of the examined interpreter's packages, and of the libraries that they would load."""

from functools import cached_property
from typing import Any

from doctor.collect.environment.distributions import read_distributions
from doctor.collect.environment.imports import ImportSystem
from doctor.collect.environment.inventory import Inventory, read_contents
from doctor.collect.environment.torch_build import read_torch_build
from doctor.collect.environment.vllm_build import read_vllm_build
from doctor.collect.runtime.context import Context
from doctor.process.group import Facts, Probes
from doctor.snapshot.fact import Fact, known


class Earlier:
    """What the earlier probes found. Each probe reads it when it runs, and not before."""

    def __init__(self, facts: Facts, context: Context) -> None:
        self.facts, self.context = facts, context

    def need(self, name: str) -> Any:
        return self.facts[name].require()

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.need("distributions"), self.need("inventory"))

    @cached_property
    def imports(self) -> ImportSystem:
        return ImportSystem(self.need("interpreter"), self.need("distributions"), self.context)


def package_stages(earlier: Earlier) -> tuple[Probes, Probes, Probes]:
    """Return three stages, which run in order. `file_probes` can start after the second.

    To gather a new fact, add a field to `Snapshot`, and an entry of that name here or there.
    """
    need, facts, context = earlier.need, earlier.facts, earlier.context

    # The loader model is a heavy import, which only the fork that runs it needs.
    def linkage() -> Fact[Any]:
        from doctor.collect.native.linkage import resolve_linkage

        return resolve_linkage(
            need("interpreter"), need("torch"), facts["vllm"].value, earlier.inventory, context
        )

    def driver_libraries() -> Fact[Any]:
        from doctor.collect.machine.driver_libraries import find_driver_libraries

        return find_driver_libraries(need("interpreter").executable, facts["torch"].value, context)

    return (
        {"distributions": lambda: known(read_distributions(need("interpreter")))},
        {
            "inventory": lambda: known(read_contents(need("distributions"))),
            "vllm_imports": lambda: known(earlier.imports.vllm()),
            "vllm": lambda: read_vllm_build(
                need("vllm_imports").command, need("interpreter"), earlier.inventory
            ),
            "torch": lambda: read_torch_build(
                earlier.imports.for_command("torch"), need("interpreter")
            ),
        },
        {"linkage": linkage, "driver_libraries": driver_libraries},
    )
