"""Snapshots written by hand, for testing rules."""

from itertools import combinations

from doctor.engine.diagnose import diagnose
from doctor.report import shell
from doctor.snapshot.fact import Fact, absent, known
from doctor.snapshot.linkage import Linkage
from doctor.snapshot.machine import Driver, Gpu, Host, NvSwitches, PeerLink, Toolkit
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution, TorchBuild, VllmBuild
from doctor.snapshot.python import ChosenPython, ImportLocation, Interpreter, VllmImports
from doctor.snapshot.runtime import Caches, JitTools, LaunchOrigin

SITE = "/srv/venv/lib/python3.12/site-packages"
MARKERS = {"python_version": "3.12", "python_full_version": "3.12.3", "sys_platform": "linux"}


def dist(name, version, *requires, site=SITE, **fields):
    return Distribution(name, version, f"{site}/{name}-{version}.dist-info", requires, **fields)


def interpreter(kind="venv", version="3.12.3", **fields):
    return Interpreter("/srv/venv/bin/python", version, kind, "/srv/venv", MARKERS, **fields)


def gpus(*capabilities):
    return tuple(
        Gpu(n, "NVIDIA A10", capability, f"GPU-{n}bc00000-1111")
        for n, capability in enumerate(capabilities)
    )


def host(**fields):
    roomy = dict.fromkeys(("memory_total", "shm_total", "shm_free"), 64 << 30)
    return Host(**{"os": "Ubuntu 22.04", "glibc": "2.35", **roomy, **fields})


def machine(*packages, expect=None, **facts):
    """A healthy machine, but for `packages`, which replace those of the same name, and `facts`."""
    usual = (
        dist("vllm", "0.8.5", "torch==2.6.0", "transformers>=4.51.1"),
        dist("torch", "2.6.0"),
        dist("transformers", "4.51.3"),
    )
    named = {package.name for package in packages}
    landing = ImportLocation(f"{SITE}/vllm", "package", "import path", SITE, has_extensions=True)
    cards = facts.get("gpus", gpus((8, 6)))
    pairs = combinations(range(len(cards)), 2) if isinstance(cards, tuple) else ()
    values = {
        "target": ChosenPython("/srv/venv/bin/python", "given by --python", "/srv/venv", "venv"),
        "cwd": "/srv",
        "env": {},
        "uv": "uv",
        "interpreter": interpreter(),
        "vllm_imports": VllmImports(landing, landing, landing.path),
        "distributions": (*packages, *(d for d in usual if d.name not in named)),
        "missing_files": (),
        "vllm": VllmBuild(landing.path, ("_C",), ("_C.abi3.so",)),
        "torch": TorchBuild("2.6.0+cu124", "cuda", (12, 4), False, f"{SITE}/torch"),
        "numpy_users": (),
        "linkage": Linkage(()),
        "driver": Driver("550.144.03", (12, 4)),
        "gpus": cards,
        "peer_links": tuple(PeerLink(a, b, False, True) for a, b in pairs),
        "toolkits": (Toolkit("/cuda", ("PATH",), (12, 4), "/cuda/bin/nvcc", selected_by="PATH"),),
        "host": host(),
        "launch": LaunchOrigin(),
        "vllm_variables": (),
        "jit_tools": JitTools("/usr/bin/gcc", "/usr/include/Python.h", True, "/usr/bin/ninja"),
        "caches": Caches(()),
        "kernel_files": (),
        "callers": (),
        "driver_libraries": (),
        "nvml_faults": (),
        "nvswitches": NvSwitches(0),
        "rehearsal": absent("nothing was rehearsed"),
        **facts,
    }
    values = {k: v if isinstance(v, Fact) else known(v) for k, v in values.items()}
    return Snapshot(expected_gpus=expect, deep="trials" in facts, **values)


def found(snapshot):
    """Each finding as `severity id`, or `id < cause`."""
    report = diagnose(snapshot)
    assert not any("bug in vllm-doctor" in failure for failure in report.failures), report.failures
    return [
        f"{f.id} < {f.caused_by}" if f.caused_by else f"{f.severity.value} {f.id}"
        for f in report.findings
    ]


def first(snapshot):
    return diagnose(snapshot).findings[0]


def commands(snapshot):
    return [shell.line(command) for command in first(snapshot).instructions.commands]
