"""Installs that fail. The wording is that of pip, uv, vLLM's `setup.py` and transformers."""

from __future__ import annotations

import re

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import is_on_windows
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.data.usage import NEEDED_AT_START, USED_WHEN_PRESENT
from doctor.findings import Remedy
from doctor.rules.logs.remedies import another_vllm, on_that_machine
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

_BUILD_FAILED = (
    *("Failed building wheel for", "Failed to build `", "Failed to build installable"),
    *("Failed to build vllm", "Could not build wheels for", "metadata-generation-failed"),
    *("to build wheel ... error", "(pyproject.toml) ... error", "(setup.py) ... error"),
    *("to build wheel did not run successfully", "to build editable did not run successfully"),
    *("Failed building editable for", "did not run successfully", "CUDA_HOME is not set"),
    *("The build backend returned an error", "Unknown runtime environment"),
    *("Cannot find CUDA_HOME", "subprocess-exited-with-error"),
)
_NO_LINUX = Remedy("Use a recent Linux, or WSL 2 on Windows. On macOS, build vLLM for the CPU")
_NO_CANDIDATE = ("No matching distribution found", "Could not find a version that satisfies")


def is_a_build(seen: MatchContext) -> bool:
    in_backend = any("build_meta.py" in frame.path for frame in seen.log.frames)
    return in_backend or seen.log.has(*_BUILD_FAILED)


def other_python(seen: MatchContext) -> Cause:
    tag = re.search(r"`cp3(\d+)`", seen.text)
    python = seen.snapshot.interpreter.value
    version = (
        seen.find(r"(?:different Python:|(?:Python|interpreter) version|CPython) \(?(3(?:\.\d+)+)")
        or (tag and f"3.{tag[1]}")
        or (python and python.version)
    )
    return Cause(
        f"{f'Python {version}' if version else 'This Python'} is not one that vLLM and its "
        "dependencies support",
        another_vllm(seen, f"Install vLLM in a new venv on Python {RECOMMENDED_PYTHON}"),
        id="python-unsupported",
    )


signatures.add(
    "python-unsupported",
    *("requires a different Python", "with a matching Python", "does not satisfy Python"),
    *("Cannot install on Python version", "_guard_py_ver()"),
    *("newer than PyO3's maximum supported version", "only has wheels with the following Python"),
)(other_python)


@signatures.add("python-unsupported", "require a different python version", role=Role.BROAD)
def only_for_other_pythons(seen: MatchContext) -> Cause | None:
    """pip lists these beside any failure, so they count only if they hold what was wanted."""
    named = r"(?:found for|the requirement) [\w.\[\]-]+[=>~]=([\w.]+)"
    wanted = seen.log.find(named, *_NO_CANDIDATE)
    none_at_all = seen.log.has("from versions: none")
    is_among = wanted and re.search(rf"\b{re.escape(wanted)}\S* Requires-Python", seen.text)
    return other_python(seen) if none_at_all or is_among else None


@signatures.add(
    "platform-unsupported",
    *("with a matching platform tag", "has no usable wheels", "wheel for the current platform"),
    *("only supports Linux platform", "not a supported wheel on this platform"),
    *("incompatible with the current platform", "uvloop does not support Windows"),
)
def no_wheel_for_this_platform(seen: MatchContext) -> Cause:
    here = re.search(r"(?:e\.g\.,|on \w+ \() ?.manylinux_2_(\d\d)_(\w+)", seen.text)
    offered = re.findall(rf"manylinux_2_(\d\d)_{here[2] if here else ''}", seen.text)
    present = here[1] if here else _glibc_minor(seen)
    if present and (newer := [int(minor) for minor in offered if int(minor) > int(present)]):
        return Cause(
            f"The wheels need glibc 2.{min(newer)}, and this system has 2.{present}",
            Remedy("Use a container or a newer operating system. Never replace glibc by hand"),
            id="glibc-too-old",
        )
    if seen.has("not a supported wheel"):
        advice = "Compare the tags in its name with those that pip debug --verbose lists"
        return Cause("The wheel is for another Python, glibc or processor", Remedy(advice))
    return Cause(
        "There is no wheel of vLLM or a dependency for this platform and Python", _NO_LINUX
    )


def _glibc_minor(seen: MatchContext) -> str | None:
    """From `ldd --version`, or a report."""
    return seen.log.find(r"(?i:libc)(?:-|[^)]{0,40}\) )2\.(\d\d)\b", "libc")


@signatures.add("requirement-conflict", "which is incompatible", "has requirement", "is installed")
def unmet(seen: MatchContext) -> Cause | None:
    found = re.search(
        r"`?([\w.-]+)`?(?: \S+)? (?:requires|has requirement) `?([\w.-]+)([^`]{0,80}?)`?, but",
        seen.entry.text,
    )
    # What other tools in the environment require is none of our business.
    if not found or found[1].lower() not in {"vllm", *NEEDED_AT_START, *USED_WHEN_PRESENT}:
        return None
    return Cause(
        f"{found[1]} requires {found[2]}{found[3]}, and another version is installed",
        on_that_machine("Install versions that meet every requirement", "fix"),
        role=None if found[1] == "vllm" else Role.NOTICE,
    )


signatures.fixed(
    "requirement-conflict",
    *("is required for a normal functioning of this module", "pydantic-core version"),
    title="A package checks its own requirements as it is imported, and one is not met",
    remedy=on_that_machine("Install a version within the range that the error names"),
)
signatures.fixed(
    "requirement-conflict",
    *("have conflicting dependencies", "ResolutionImpossible", "requirements are unsatisfiable"),
    *("No solution found when resolving", "The conflict is caused by"),
    title="The installer found no versions that meet every requirement",
    remedy=on_that_machine(
        "Give vLLM a venv of its own, and let it choose torch and the other versions", "fix"
    ),
    role=Role.BROAD,
)


@signatures.add("source-build", *_BUILD_FAILED, *_NO_CANDIDATE, role=Role.BROAD)
def source_build(seen: MatchContext) -> Cause | None:
    if not is_a_build(seen):
        return None
    if is_on_windows(seen) or seen.log.has("C:\\Users"):
        title = "vLLM has no wheel for Windows, so the installer tried to compile it"
        return Cause(title, _NO_LINUX, id="platform-unsupported")
    named = r"(?:wheels? for|editable for|Failed to build) `?((?!installable)[A-Za-z][\w.-]*)"
    package = seen.log.find(named, *_BUILD_FAILED)
    raised = next((other for other in seen.log if other.entry.exception), None)
    return Cause(
        f"The installer compiled {package or 'a package'} from source, and that failed",
        another_vllm(
            seen,
            "Unless you meant to compile, no wheel fits this Python, glibc or processor: use a new "
            f"venv on Python {RECOMMENDED_PYTHON}. To compile, CUDA_HOME must name a CUDA toolkit",
        ),
        (raised.quote,) if raised and raised.index != seen.index else (),
    )
