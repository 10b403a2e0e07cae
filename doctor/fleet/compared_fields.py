"""The fields of a snapshot that are compared, and how likely a difference in each is to matter.

Whatever differs between healthy machines of one fleet, or from minute to minute, is left out or
minor: UUIDs, free memory, ranks, ports and where the environment is kept.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from doctor.analysis.driver import copies_of
from doctor.analysis.packages import installed, vllm_dependency_names
from doctor.analysis.sizes import amount
from doctor.data.libraries import LIBCUDA, LIBNVML, is_driver_library
from doctor.data.usage import TORCH_FAMILY, USED_WHEN_PRESENT
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot


class Weight(IntEnum):
    """How likely a difference is to break vLLM. The lowest value is the likeliest."""

    HIGH = 0
    """What vLLM's binaries were built against, and what they run on."""
    MEDIUM = 1
    """What often breaks vLLM, or changes what it does."""
    LOW = 2
    """Whatever else vLLM uses."""
    MINOR = 3
    """Not part of the stack: it neither splits a group nor counts as drift."""


class Field(Struct, frozen=True):
    """One thing about a machine, such as a package's version or a variable's value."""

    name: str
    value: str
    weight: Weight


Area = dict[str, Field] | str
"""The fields of one kind by name, or the reason why they are not known."""

_CLOSE_TO_VLLM = {
    "numpy",
    "tokenizers",
    "transformers",
    "triton",
    *TORCH_FAMILY,
    *USED_WHEN_PRESENT,
}
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME")
_SHELL_VARIABLES = ("CONDA_PREFIX", "PATH", "VIRTUAL_ENV")
# In the names of variables that a scheduler sets for each job or node.
_PER_JOB_WORDS = {
    "ADDR",
    "BASE",
    "DIR",
    "DIRECTORY",
    "FILE",
    "HOME",
    "HOST",
    "ID",
    "IP",
    "PORT",
    "RANK",
    "ROOT",
    "VISIBLE",
}


def areas_of(snapshot: Snapshot) -> dict[str, Area]:
    """Read a snapshot's compared fields, grouped by kind."""
    interpreter = snapshot.interpreter.value
    prefix = interpreter.prefix if interpreter and interpreter.kind != "system" else ""
    areas: dict[str, Area] = {}
    for name, read in _AREAS.items():
        try:
            areas[name] = {f.name: _without_prefix(f, prefix) for f in read(snapshot)}
        except NotKnown as gap:
            areas[name] = gap.reason
    return areas


def _without_prefix(field: Field, prefix: str) -> Field:
    """Two environments are alike if they differ only in their folder."""
    if prefix and f"{prefix}/" in field.value:
        return replace(field, value=field.value.replace(f"{prefix}/", "<env>/"))
    return field


def _python(snapshot: Snapshot) -> Iterator[Field]:
    if (interpreter := snapshot.interpreter.optional()) is None:
        yield Field("Python", "does not start", Weight.HIGH)
        return
    yield Field("Python", interpreter.version, Weight.MEDIUM)
    yield Field("environment", f"{interpreter.kind} {interpreter.prefix}", Weight.MINOR)
    if snapshot.cwd.value:
        yield Field("working directory", snapshot.cwd.value, Weight.MINOR)


def _packages(snapshot: Snapshot) -> Iterator[Field]:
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
        yield Field(name, value, _weight_of(name, required))


def _weight_of(name: str, required: frozenset[str]) -> Weight:
    if name in ("vllm", "torch"):
        return Weight.HIGH
    if name in _CLOSE_TO_VLLM or name.startswith(("flashinfer-", "nvidia-", "vllm-")):
        return Weight.MEDIUM
    return Weight.LOW if name in required else Weight.MINOR


def _imports(snapshot: Snapshot) -> Iterator[Field]:
    imports = snapshot.vllm_imports.require()
    for found in (imports.subprocess, imports.command):
        if found and found.path != imports.installed:
            yield Field("vllm imported from", found.path, Weight.HIGH)


def _libraries(snapshot: Snapshot) -> Iterator[Field]:
    """Only the libraries that no wheel brings are fields. The others follow their packages."""
    for library in snapshot.linkage.require().libraries:
        if not (library.package or is_driver_library(library.name) or library.name == "libc.so.6"):
            weight = Weight.HIGH if library.wheel_copy else Weight.LOW
            yield Field(library.name, library.path, weight)


def _variables(snapshot: Snapshot) -> Iterator[Field]:
    for name, value in snapshot.env.require().items():
        if name in _SHELL_VARIABLES or not _PER_JOB_WORDS.isdisjoint(name.split("_")):
            yield Field(name, value, Weight.MINOR)
        else:
            yield Field(name, value, Weight.HIGH if name in _SEARCH_PATHS else Weight.MEDIUM)


def _driver(snapshot: Snapshot) -> Iterator[Field]:
    if driver := snapshot.driver.optional():
        yield Field("driver", driver.version, Weight.HIGH)
    for name in (LIBCUDA, LIBNVML) if snapshot.driver_libraries.value else ():
        for library in copies_of(snapshot, name)[:1]:
            if library.stub or (driver and library.version not in (None, driver.version)):
                yield Field(name, library.path, Weight.HIGH)


def _gpus(snapshot: Snapshot) -> Iterator[Field]:
    gpus = snapshot.gpus.optional() or ()
    if models := Counter(f"{gpu.name} (MIG)" if gpu.mig else gpu.name for gpu in gpus):
        listed = ", ".join(f"{count} x {model}" for model, count in sorted(models.items()))
        yield Field("GPUs", listed, Weight.HIGH)
    if sizes := sorted({gpu.memory_total for gpu in gpus if gpu.memory_total}):
        yield Field("GPU memory", ", ".join(dict.fromkeys(map(amount, sizes))), Weight.MINOR)
    links = snapshot.peer_links.value or ()
    if count := sum(bool(link.nvlink) for link in links):
        yield Field("NVLink", f"{count} of {len(links)} pairs", Weight.MEDIUM)
    if count := sum(bool(link.peer_access) for link in links):
        yield Field("peer access", f"{count} of {len(links)} pairs", Weight.MEDIUM)


def _toolkit(snapshot: Snapshot) -> Iterator[Field]:
    for toolkit in snapshot.toolkits.require():
        if toolkit.selected_by and toolkit.version:
            yield Field("CUDA toolkit", dotted(toolkit.version), Weight.LOW)


def _host(snapshot: Snapshot) -> Iterator[Field]:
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
            yield Field(name, value, weight)


_AREAS: dict[str, Callable[[Snapshot], Iterator[Field]]] = {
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
