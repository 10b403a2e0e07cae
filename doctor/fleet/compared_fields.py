"""What of a snapshot is compared, and how much a difference in each part is to be suspected.

Whatever differs between sound machines of one fleet, or from minute to minute, is left out or
minor: UUIDs, free memory, ranks, ports and where the environment is kept.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum

from msgspec import Struct

from doctor.analysis.driver import copies_of
from doctor.analysis.packages import installed, vllm_dependency_names
from doctor.analysis.sizes import amount
from doctor.data.libraries import LIBCUDA, LIBNVML, is_driver_library
from doctor.data.usage import TORCH_FAMILY, USED_WHEN_PRESENT
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution


class Weight(IntEnum):
    HIGH = 0
    """What vLLM's binaries were built against, and what they run on."""
    MEDIUM = 1
    """What often breaks vLLM, or changes what it does."""
    LOW = 2
    """Whatever else vLLM uses."""
    MINOR = 3
    """Not part of the stack: it neither splits a group nor counts as drift."""


class Trait(Struct, frozen=True):
    name: str
    value: str
    weight: Weight


Area = dict[str, Trait] | str
"""Its traits by name, or why they are not known."""

_CLOSE_TO_VLLM = {
    *("numpy", "tokenizers", "transformers", "triton"),
    *TORCH_FAMILY,
    *USED_WHEN_PRESENT,
}
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME")
_OF_THE_SHELL = ("CONDA_PREFIX", "PATH", "VIRTUAL_ENV")
# In the names of variables that a scheduler sets for each job or node.
_OF_THE_JOB = {
    *("ADDR", "BASE", "DIR", "DIRECTORY", "FILE", "HOME", "HOST", "ID", "IP", "PORT", "RANK"),
    *("ROOT", "VISIBLE"),
}


def areas_of(snapshot: Snapshot) -> dict[str, Area]:
    interpreter = snapshot.interpreter.value
    prefix = interpreter.prefix if interpreter and interpreter.kind != "system" else ""
    areas: dict[str, Area] = {}
    for name, read in _AREAS.items():
        try:
            areas[name] = {t.name: _wherever_kept(t, prefix) for t in read(snapshot)}
        except NotKnown as gap:
            areas[name] = gap.reason
    return areas


def _wherever_kept(trait: Trait, prefix: str) -> Trait:
    """Two environments are alike if they differ only in their folder."""
    if prefix and f"{prefix}/" in trait.value:
        return Trait(trait.name, trait.value.replace(f"{prefix}/", "<env>/"), trait.weight)
    return trait


def _python(snapshot: Snapshot) -> Iterator[Trait]:
    if (interpreter := snapshot.interpreter.optional()) is None:
        yield Trait("Python", "does not start", Weight.HIGH)
        return
    yield Trait("Python", interpreter.version, Weight.MEDIUM)
    yield Trait("environment", f"{interpreter.kind} {interpreter.prefix}", Weight.MINOR)
    if snapshot.cwd.value:
        yield Trait("working directory", snapshot.cwd.value, Weight.MINOR)


def _packages(snapshot: Snapshot) -> Iterator[Trait]:
    packages, torch = installed(snapshot), snapshot.torch.value
    required = frozenset(packages)
    with suppress(NotKnown):
        required = vllm_dependency_names(snapshot)
    for name, package in packages.items():
        # PyPI's torch says which CUDA it is for only in its source.
        built = torch.version if torch and name == "torch" else ""
        value = built if built.startswith(f"{package.version}+") else package.version
        if package.origin == "editable":
            value += f" (editable, {package.source})"
        elif package.source and package.source.startswith("git+"):
            value += f" (commit {package.source.rpartition('@')[2][:12]})"
        yield Trait(name, value, _weight_of(package, required))


def _weight_of(package: Distribution, required: frozenset[str]) -> Weight:
    name = package.name
    if name in ("vllm", "torch"):
        return Weight.HIGH
    if name in _CLOSE_TO_VLLM or name.startswith(("flashinfer-", "nvidia-", "vllm-")):
        return Weight.MEDIUM
    return Weight.LOW if name in required else Weight.MINOR


def _imports(snapshot: Snapshot) -> Iterator[Trait]:
    imports = snapshot.vllm_imports.require()
    for landing in (imports.subprocess, imports.command):
        if landing and landing.path != imports.installed:
            yield Trait("vllm imported from", landing.path, Weight.HIGH)


def _libraries(snapshot: Snapshot) -> Iterator[Trait]:
    """Those that no wheel brings. The others go with their packages."""
    for library in snapshot.linkage.require().libraries:
        if not (library.package or is_driver_library(library.name) or library.name == "libc.so.6"):
            weight = Weight.HIGH if library.wheel_copy else Weight.LOW
            yield Trait(library.name, library.path, weight)


def _variables(snapshot: Snapshot) -> Iterator[Trait]:
    for name, value in snapshot.env.require().items():
        if name in _OF_THE_SHELL or not _OF_THE_JOB.isdisjoint(name.split("_")):
            yield Trait(name, value, Weight.MINOR)
        else:
            yield Trait(name, value, Weight.HIGH if name in _SEARCH_PATHS else Weight.MEDIUM)


def _driver(snapshot: Snapshot) -> Iterator[Trait]:
    if driver := snapshot.driver.optional():
        yield Trait("driver", driver.version, Weight.HIGH)
    for name in (LIBCUDA, LIBNVML) if snapshot.driver_libraries.value else ():
        for library in copies_of(snapshot, name)[:1]:
            if library.stub or (driver and library.version not in (None, driver.version)):
                yield Trait(name, library.path, Weight.HIGH)


def _gpus(snapshot: Snapshot) -> Iterator[Trait]:
    gpus = snapshot.gpus.optional() or ()
    if models := Counter(gpu.name + " (MIG)" * bool(gpu.mig) for gpu in gpus):
        listed = ", ".join(f"{count} x {model}" for model, count in sorted(models.items()))
        yield Trait("GPUs", listed, Weight.HIGH)
    if sizes := sorted({gpu.memory_total for gpu in gpus if gpu.memory_total}):
        yield Trait("GPU memory", ", ".join(dict.fromkeys(map(amount, sizes))), Weight.MINOR)
    links = snapshot.peer_links.value or ()
    for name, count in (
        ("NVLink", sum(bool(link.nvlink) for link in links)),
        ("peer access", sum(bool(link.peer_access) for link in links)),
    ):
        if count:
            yield Trait(name, f"{count} of {len(links)} pairs", Weight.MEDIUM)


def _toolkit(snapshot: Snapshot) -> Iterator[Trait]:
    for toolkit in snapshot.toolkits.require():
        if toolkit.selected_by and toolkit.version:
            yield Trait("CUDA toolkit", dotted(toolkit.version), Weight.LOW)


def _host(snapshot: Snapshot) -> Iterator[Trait]:
    host = snapshot.host.require()
    for name, value, weight in (
        ("processor", host.machine, Weight.HIGH),
        ("glibc", host.glibc, Weight.LOW),
        ("OS", host.os, Weight.LOW),
        ("kernel", host.kernel, Weight.MINOR),
        ("container", host.container, Weight.MINOR),
        ("RAM", host.memory_total and amount(host.memory_total), Weight.MINOR),
        ("memory limit", host.memory_limit and amount(host.memory_limit), Weight.MINOR),
        ("/dev/shm", host.shm_total and amount(host.shm_total), Weight.MINOR),
    ):
        if value:
            yield Trait(name, value, weight)


_AREAS: dict[str, Callable[[Snapshot], Iterator[Trait]]] = {
    "import": _imports,
    "package": _packages,
    "driver": _driver,
    "gpu": _gpus,
    "library": _libraries,
    "variable": _variables,
    "python": _python,
    "toolkit": _toolkit,
    "host": _host,
}
