"""Every CUDA toolkit on the machine, and the one that a just-in-time build would pick."""

import os
import re
from collections.abc import Iterator
from glob import escape, glob

from doctor.collect.runtime.context import Context
from doctor.files import on_path, read_text
from doctor.process.child import NoAnswer
from doctor.process.program import Program
from doctor.snapshot.cuda import ToolkitCuda, from_number, major_minor
from doctor.snapshot.machine import Toolkit
from doctor.snapshot.packages import Distribution
from doctor.snapshot.python import Interpreter

_USUAL_PARENTS = ("/usr/local", "/opt")


def find_toolkits(
    context: Context,
    interpreter: Interpreter | None,
    pip_nvcc: Distribution | None,
    timeout: float,
) -> tuple[Toolkit, ...]:
    """Return every toolkit. `pip_nvcc` is the `nvidia-cuda-nvcc` wheel, if it is installed."""
    selected_root, selected_by = _selected(context)
    sources: dict[str, list[str]] = {}
    for root, source in _candidates(context, interpreter):
        # A toolkit that is closed to this user is none that a build could take.
        if os.access(root, os.X_OK):
            sources.setdefault(_resolved(root), []).append(source)
    stated = {root: _stated_version(root) for root in sources}
    if pip_nvcc:
        root = _resolved(f"{pip_nvcc.location}/nvidia/cu{pip_nvcc.version.partition('.')[0]}")
        sources.setdefault(root, []).append("pip")
        stated[root] = major_minor(pip_nvcc.version)
    selected = _resolved(selected_root)
    headers = {root: _header_version(root) for root in sources}
    # nvcc is slow to start, so it is asked only where it matters or nothing else tells.
    for root in sources.keys() - {selected}:
        stated[root] = stated[root] or headers[root]
    compilers = {root: _nvcc(root) for root in sources}
    questions = {
        root: Program([nvcc, "--version"], timeout, context.env, account=context.account)
        for root, nvcc in compilers.items()
        if nvcc and not stated[root]
    }
    toolkits = []
    for root, found_by in sources.items():
        version, problem = _answer(questions[root]) if root in questions else (stated[root], None)
        if version or compilers[root]:
            toolkits.append(
                Toolkit(
                    root,
                    tuple(dict.fromkeys(found_by)),
                    ToolkitCuda(version) if version else None,
                    compilers[root],
                    headers[root],
                    selected_by if root == selected else None,
                    problem,
                )
            )
    return tuple(toolkits)


def _selected(context: Context) -> tuple[str, str]:
    """The order of `get_cuda_path` in FlashInfer 0.7.6 and `_find_cuda_home` in torch 2.14."""
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := context.env.get(variable):
            return context.absolute(home), variable
    if nvcc := next(on_path("nvcc", context.env, context.cwd), None):
        return _root_of(nvcc), "PATH"
    return "/usr/local/cuda", "default"


def _candidates(context: Context, interpreter: Interpreter | None) -> Iterator[tuple[str, str]]:
    env = context.env
    named = [(context.absolute(env[v]), v) for v in ("CUDA_HOME", "CUDA_PATH") if env.get(v)]
    named += [(_root_of(nvcc), "PATH") for nvcc in on_path("nvcc", env, context.cwd)]
    yield from named
    if conda := env.get("CONDA_PREFIX"):
        yield conda, "conda"
    if interpreter and interpreter.kind == "conda":
        yield interpreter.prefix, "conda"
    # Toolkits are kept side by side, so the neighbours of a named one are looked at too.
    beside = [os.path.dirname(root) for root, _ in named if "cuda" in os.path.basename(root)]
    for parent in dict.fromkeys([*beside, *_USUAL_PARENTS]):
        for root in sorted(glob(f"{escape(parent)}/cuda*")):
            yield root, parent


def _root_of(nvcc: str) -> str:
    return os.path.dirname(os.path.dirname(nvcc))


def _resolved(root: str) -> str:
    """One name for a toolkit, however many links lead to it or to its nvcc."""
    # One that is made of links into wheels has the libraries that their folder lacks.
    if os.path.exists(f"{root}/lib64/libcudart.so"):
        return os.path.realpath(root)
    nvcc = os.path.realpath(f"{root}/bin/nvcc")
    # conda links bin/nvcc into targets/; ccache links it to itself.
    if os.path.isfile(nvcc) and nvcc.endswith("/bin/nvcc") and "/targets/" not in nvcc:
        return _root_of(nvcc)
    return os.path.realpath(root)


def _nvcc(root: str) -> str | None:
    path = os.path.join(root, "bin", "nvcc")
    return path if os.path.isfile(path) and os.access(path, os.X_OK) else None


def _stated_version(root: str) -> tuple[int, int] | None:
    """NVIDIA's installers write version.json, or version.txt up to CUDA 11.0."""
    found = re.search(
        r'"cuda"\s*:\s*\{[^{}]*"version"\s*:\s*"([\d.]+)', read_text(f"{root}/version.json")
    ) or re.search(r"CUDA Version ([\d.]+)", read_text(f"{root}/version.txt"))
    return major_minor(found[1]) if found else None


def _answer(nvcc: Program) -> tuple[tuple[int, int] | None, str | None]:
    try:
        found = re.search(r"release (\d+\.\d+)", nvcc.output().decode(errors="replace"))
    except NoAnswer as error:
        return None, str(error)
    return (major_minor(found[1]), None) if found else (None, "nvcc --version names no release")


def _header_version(root: str) -> ToolkitCuda | None:
    header = read_text(f"{root}/include/cuda_runtime_api.h", at_most=1 << 16)
    found = re.search(r"#define CUDART_VERSION +(\d{4,6})\b", header)
    return ToolkitCuda(from_number(int(found[1]))) if found else None
