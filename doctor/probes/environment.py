"""The probes that depend on which interpreter is examined."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from doctor.probes.child import describe
from doctor.probes.context import Context
from doctor.probes.distributions import read_distributions
from doctor.probes.group import Probes
from doctor.probes.imports import ImportSystem
from doctor.probes.inventory import Inventory
from doctor.probes.torch_build import read_torch_build
from doctor.probes.vllm_build import read_vllm_build
from doctor.snapshot.fact import Fact, failed, known
from doctor.snapshot.python import Interpreter

if TYPE_CHECKING:
    from doctor.probes.serving.source import Package


class Environment:
    """Reads at once what the other probes build on. Those import their code when they run."""

    def __init__(self, interpreter: Fact[Interpreter], context: Context, timeout: float) -> None:
        self._interpreter = interpreter
        self._context = context
        self._timeout = timeout
        self._inventory: Fact[Inventory] = interpreter.passed_on()
        self.facts: dict[str, Fact[Any]] = {"interpreter": interpreter}
        try:
            if interpreter.value:
                self._read_packages(interpreter.value)
        except Exception as error:
            self._inventory = failed(f"reading the packages failed: {describe(error)}")
        for name in ("distributions", "vllm_imports", "vllm", "torch"):
            self.facts.setdefault(name, self._inventory.passed_on())

    def _read_packages(self, interpreter: Interpreter) -> None:
        distributions = read_distributions(interpreter)
        self.facts["distributions"] = known(distributions)
        inventory = Inventory(distributions)
        imports = self._imports = ImportSystem(interpreter, distributions, self._context)
        vllm_imports = imports.vllm()
        self.facts["vllm_imports"] = known(vllm_imports)
        self.facts["vllm"] = read_vllm_build(vllm_imports.command, interpreter, inventory)
        self.facts["torch"] = read_torch_build(imports.for_command("torch"), interpreter)
        self._inventory = known(inventory)

    def remaining_probes(self) -> Iterator[tuple[str, Probes]]:
        """Probes by fact name, in groups that each share a process. The longest is first."""
        yield (
            "reading the shared libraries",
            {
                "linkage": self._linkage,
                "driver_libraries": self._driver_libraries,
                "missing_files": self._missing_files,
            },
        )
        yield (
            "reading the kernels and tools",
            {
                "toolkits": self._toolkits,
                "kernel_files": self._kernel_files,
                "numpy_users": self._numpy_users,
                "vllm_variables": self._vllm_variables,
                "jit_tools": self._jit_tools,
                "caches": self._caches,
            },
        )

    def offer_probes(self) -> tuple[str, Probes]:
        return "reading vLLM's source", {"vllm_support": self._support, "vllm_parser": self._parser}

    def _support(self) -> Fact[Any]:
        from doctor.probes.serving.support import read_support

        vllm, packages = self._source, self._inventory.require().distributions
        transformers = self._imports.for_command("transformers")
        return known(
            read_support(vllm, transformers.path if transformers else None, packages.values())
        )

    def _parser(self) -> Fact[Any]:
        from doctor.probes.serving.parser import read_parser

        return read_parser(self._source)

    @cached_property
    def _source(self) -> Package:
        from doctor.probes.serving.source import Package

        return Package(self.facts["vllm"].require().path)

    def _linkage(self) -> Fact[Any]:
        from doctor.probes.linkage import resolve_linkage

        return resolve_linkage(
            self._interpreter.require(),
            self.facts["torch"].require(),
            self.facts["vllm"].value,
            self._inventory.require(),
            self._context,
        )

    def _missing_files(self) -> Fact[Any]:
        from doctor.probes.missing_files import find_missing_files

        return known(find_missing_files(self._inventory.require()))

    def _numpy_users(self) -> Fact[Any]:
        from doctor.probes.numpy_users import find_numpy_users

        return known(find_numpy_users(self._inventory.require()))

    def _toolkits(self) -> Fact[Any]:
        from doctor.probes.toolkits import find_toolkits

        inventory = self._inventory.value
        pip_nvcc = inventory.distributions.get("nvidia-cuda-nvcc") if inventory else None
        return known(find_toolkits(self._context, self._interpreter.value, pip_nvcc, self._timeout))

    def _driver_libraries(self) -> Fact[Any]:
        from doctor.probes.driver_libraries import find_driver_libraries

        python = self._interpreter.require().executable
        return find_driver_libraries(python, self.facts["torch"].value, self._context)

    def _kernel_files(self) -> Fact[Any]:
        from doctor.probes.kernels import read_kernels

        torch, vllm = self.facts["torch"].require(), self.facts["vllm"].value
        return known(read_kernels(torch, vllm, self._inventory.require()))

    def _vllm_variables(self) -> Fact[Any]:
        from doctor.probes.vllm_variables import read_vllm_variables

        return read_vllm_variables(self.facts["vllm"].require().path, self._context.env)

    def _jit_tools(self) -> Fact[Any]:
        from doctor.probes.jit import find_jit_tools

        return known(find_jit_tools(self._interpreter.require(), self._context))

    def _caches(self) -> Fact[Any]:
        from doctor.probes.jit import examine_caches

        packages = self._inventory.require().distributions
        return known(examine_caches(packages, self._context, self._timeout))
