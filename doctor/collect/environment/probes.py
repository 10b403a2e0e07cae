"""The probes that depend on which interpreter is examined."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from doctor.collect.environment.inventory import Inventory, read_contents
from doctor.collect.runtime.context import Context
from doctor.process.group import Probes, run_each
from doctor.snapshot.fact import Fact, known
from doctor.snapshot.packages import in_use
from doctor.snapshot.python import Interpreter

if TYPE_CHECKING:
    from doctor.collect.environment.imports import ImportSystem
    from doctor.pysource.source import Package


class Environment:
    """Probes by the name of their fact. Each imports its code when it runs.

    One process reads the packages and goes on to the libraries. `learn` hands what it has read
    to the others.
    """

    def __init__(self, interpreter: Fact[Interpreter], context: Context, timeout: float) -> None:
        self._interpreter = interpreter
        self._context = context
        self._timeout = timeout
        self._known: dict[str, Fact[Any]] = {}

    def longest_probes(self) -> tuple[Probes, Probes, Probes]:
        """In stages: what the rules can begin on, what the other probes need, and the rest."""
        needed = ("inventory", "vllm_imports", "vllm", "torch")
        return (
            {"distributions": partial(self._fact, "distributions")},
            {name: partial(self._fact, name) for name in needed},
            {"linkage": self._linkage, "driver_libraries": self._driver_libraries},
        )

    def other_probes(self) -> Probes:
        return {
            "toolkits": self._toolkits,
            "kernel_files": self._kernel_files,
            "missing_files": self._missing_files,
            "numpy_users": self._numpy_users,
            "vllm_variables": self._vllm_variables,
            "jit_tools": self._jit_tools,
            "caches": self._caches,
        }

    def offer_probes(self) -> Probes:
        return {"vllm_support": self._support, "vllm_parser": self._parser}

    def learn(self, facts: dict[str, Fact[Any]]) -> dict[str, Fact[Any]]:
        """Takes the facts of a stage, and returns the part that a snapshot holds."""
        self._known |= facts
        return {name: fact for name, fact in facts.items() if name != "inventory"}

    def _fact(self, name: str) -> Fact[Any]:
        if name not in self._known:
            self._known |= run_each({name: getattr(self, f"_read_{name}")})
        return self._known[name]

    def _read_distributions(self) -> Fact[Any]:
        from doctor.collect.environment.distributions import read_distributions

        return known(read_distributions(self._interpreter.require()))

    def _read_inventory(self) -> Fact[Any]:
        return known(read_contents(self._fact("distributions").require()))

    def _read_vllm_imports(self) -> Fact[Any]:
        return known(self._imports.vllm())

    def _read_vllm(self) -> Fact[Any]:
        from doctor.collect.environment.vllm_build import read_vllm_build

        landing = self._fact("vllm_imports").require().command
        return read_vllm_build(landing, self._interpreter.require(), self._inventory)

    def _read_torch(self) -> Fact[Any]:
        from doctor.collect.environment.torch_build import read_torch_build

        return read_torch_build(self._imports.for_command("torch"), self._interpreter.require())

    @cached_property
    def _inventory(self) -> Inventory:
        return Inventory(self._fact("distributions").require(), self._fact("inventory").require())

    @cached_property
    def _imports(self) -> ImportSystem:
        from doctor.collect.environment.imports import ImportSystem

        distributions = self._fact("distributions").require()
        return ImportSystem(self._interpreter.require(), distributions, self._context)

    def _support(self) -> Fact[Any]:
        from doctor.collect.capabilities.support import read_support

        vllm, packages = self._source, self._inventory.distributions
        transformers = self._imports.for_command("transformers")
        return known(
            read_support(vllm, transformers.path if transformers else None, packages.values())
        )

    def _parser(self) -> Fact[Any]:
        from doctor.collect.capabilities.parser import read_parser

        return read_parser(self._source)

    @cached_property
    def _source(self) -> Package:
        from doctor.pysource.source import Package

        return Package(self._fact("vllm").require().path)

    def _linkage(self) -> Fact[Any]:
        from doctor.collect.native.linkage import resolve_linkage

        return resolve_linkage(
            self._interpreter.require(),
            self._fact("torch").require(),
            self._fact("vllm").value,
            self._inventory,
            self._context,
        )

    def _missing_files(self) -> Fact[Any]:
        from doctor.collect.environment.missing_files import find_missing_files

        return known(find_missing_files(self._inventory))

    def _numpy_users(self) -> Fact[Any]:
        from doctor.collect.environment.numpy_users import find_numpy_users

        return known(find_numpy_users(self._inventory))

    def _toolkits(self) -> Fact[Any]:
        from doctor.collect.machine.toolkits import find_toolkits

        pip_nvcc = in_use(self._fact("distributions").value or ()).get("nvidia-cuda-nvcc")
        return known(find_toolkits(self._context, self._interpreter.value, pip_nvcc, self._timeout))

    def _driver_libraries(self) -> Fact[Any]:
        from doctor.collect.machine.driver_libraries import find_driver_libraries

        python = self._interpreter.require().executable
        return find_driver_libraries(python, self._fact("torch").value, self._context)

    def _kernel_files(self) -> Fact[Any]:
        from doctor.collect.native.kernels import read_kernels

        torch, vllm = self._fact("torch").require(), self._fact("vllm").value
        return known(read_kernels(torch, vllm, self._inventory))

    def _vllm_variables(self) -> Fact[Any]:
        from doctor.collect.environment.vllm_variables import read_vllm_variables

        return read_vllm_variables(self._fact("vllm").require().path, self._context.env)

    def _jit_tools(self) -> Fact[Any]:
        from doctor.collect.machine.jit import find_jit_tools

        return known(find_jit_tools(self._interpreter.require(), self._context))

    def _caches(self) -> Fact[Any]:
        from doctor.collect.machine.jit import examine_caches

        packages = self._inventory.distributions
        return known(examine_caches(packages, self._context, self._timeout))
