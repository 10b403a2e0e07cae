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
from doctor.snapshot.packages import Distribution, in_use
from doctor.snapshot.python import Interpreter

if TYPE_CHECKING:
    from doctor.probes.serving.source import Package


class Environment:
    """Each process reads what the probes build on when it first needs it, and imports as it goes.

    So the longest group can start before anything has been read.
    """

    def __init__(self, interpreter: Fact[Interpreter], context: Context, timeout: float) -> None:
        self._interpreter = interpreter
        self._context = context
        self._timeout = timeout

    @cached_property
    def facts(self) -> dict[str, Fact[Any]]:
        """Those that take no process of their own."""
        facts: dict[str, Fact[Any]] = {}
        gap = self._interpreter.passed_on()
        try:
            if interpreter := self._interpreter.value:
                facts.update(self._read_packages(interpreter))
        except Exception as error:
            gap = failed(f"reading the packages failed: {describe(error)}")
        names = ("distributions", "vllm_imports", "vllm", "torch")
        return {"interpreter": self._interpreter, **dict.fromkeys(names, gap), **facts}

    def _read_packages(self, interpreter: Interpreter) -> Iterator[tuple[str, Fact[Any]]]:
        yield "distributions", known(self._distributions)
        imports = self._imports.vllm()
        yield "vllm_imports", known(imports)
        yield "vllm", read_vllm_build(imports.command, interpreter, self._inventory)
        yield "torch", read_torch_build(self._imports.for_command("torch"), interpreter)

    @cached_property
    def _distributions(self) -> tuple[Distribution, ...]:
        return read_distributions(self._interpreter.require())

    @cached_property
    def _inventory(self) -> Inventory:
        return Inventory(self._distributions)

    @cached_property
    def _imports(self) -> ImportSystem:
        return ImportSystem(self._interpreter.require(), self._distributions, self._context)

    def remaining_probes(self) -> Iterator[tuple[str, Probes]]:
        """Probes by fact name, in groups that each share a process. Start each as it comes."""
        yield (
            "reading the shared libraries",
            {
                "linkage": self._linkage,
                "driver_libraries": self._driver_libraries,
                "missing_files": self._missing_files,
            },
        )
        # Read here, these are there for the next process too.
        _ = self.facts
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

        vllm, packages = self._source, self._inventory.distributions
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
            self._inventory,
            self._context,
        )

    def _missing_files(self) -> Fact[Any]:
        from doctor.probes.missing_files import find_missing_files

        return known(find_missing_files(self._inventory))

    def _numpy_users(self) -> Fact[Any]:
        from doctor.probes.numpy_users import find_numpy_users

        return known(find_numpy_users(self._inventory))

    def _toolkits(self) -> Fact[Any]:
        from doctor.probes.toolkits import find_toolkits

        pip_nvcc = in_use(self.facts["distributions"].value or ()).get("nvidia-cuda-nvcc")
        return known(find_toolkits(self._context, self._interpreter.value, pip_nvcc, self._timeout))

    def _driver_libraries(self) -> Fact[Any]:
        from doctor.probes.driver_libraries import find_driver_libraries

        python = self._interpreter.require().executable
        return find_driver_libraries(python, self.facts["torch"].value, self._context)

    def _kernel_files(self) -> Fact[Any]:
        from doctor.probes.kernels import read_kernels

        torch, vllm = self.facts["torch"].require(), self.facts["vllm"].value
        return known(read_kernels(torch, vllm, self._inventory))

    def _vllm_variables(self) -> Fact[Any]:
        from doctor.probes.vllm_variables import read_vllm_variables

        return read_vllm_variables(self.facts["vllm"].require().path, self._context.env)

    def _jit_tools(self) -> Fact[Any]:
        from doctor.probes.jit import find_jit_tools

        return known(find_jit_tools(self._interpreter.require(), self._context))

    def _caches(self) -> Fact[Any]:
        from doctor.probes.jit import examine_caches

        packages = self._inventory.distributions
        return known(examine_caches(packages, self._context, self._timeout))
