"""Installs that fail. The wording is that of pip, uv and vLLM's `setup.py`."""

import re
from typing import Literal

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import is_on_windows
from doctor.findings import Clue, Priority, Role, Symptom

BUILD_FAILED_CUES = (
    "Failed building wheel for",
    "Failed to build `",
    "Failed to build installable",
    "Failed to build vllm",
    "Could not build wheels for",
    "metadata-generation-failed",
    "to build wheel ... error",
    "(pyproject.toml) ... error",
    "(setup.py) ... error",
    "to build wheel did not run successfully",
    "to build editable did not run successfully",
    "Failed building editable for",
    "did not run successfully",
    "CUDA_HOME is not set",
    "The build backend returned an error",
    "Unknown runtime environment",
    "Cannot find CUDA_HOME",
    "subprocess-exited-with-error",
)
NO_CANDIDATE_CUES = ("No matching distribution found", "Could not find a version that satisfies")


def is_a_build(ctx: MatchContext) -> bool:
    """Whether the log is that of an installer that compiled a package."""
    in_backend = any("build_meta.py" in frame.path for frame in ctx.log.frames)
    return in_backend or ctx.log.has(*BUILD_FAILED_CUES)


def _failed_build(ctx: MatchContext) -> Clue[Literal["windows", "other"]] | None:
    if not is_a_build(ctx):
        return None
    return Clue("windows" if is_on_windows(ctx) or ctx.log.has("C:\\Users") else "other")


def _no_wheel(ctx: MatchContext) -> Clue[Literal["glibc", "not-linux", "other"]]:
    here = re.search(r"(?:e\.g\.,|on \w+ \() ?.manylinux_2_(\d\d)_(\w+)", ctx.text)
    offered = re.findall(rf"manylinux_2_(\d\d)_{here[2] if here else ''}", ctx.text)
    # Otherwise from `ldd --version`, or a report.
    present = here[1] if here else ctx.log.find(r"(?i:libc)(?:-|[^)]{0,40}\) )2\.(\d\d)\b", "libc")
    if present and (newer := [int(minor) for minor in offered if int(minor) > int(present)]):
        return Clue("glibc", f"2.{min(newer)}", found=f"2.{present}")
    # uv lists the platforms that have a wheel too, so only its word on this one counts.
    own = ctx.find(r"(?:You're on \w+ \(|e\.g\., ?).?([a-z]+)") or ""
    by_log = is_on_windows(ctx) or ctx.has("only supports Linux", "not support Windows")
    return Clue("not-linux" if (own in ("win", "macosx") if own else by_log) else "other")


FAILED_BUILD = Symptom(
    (*BUILD_FAILED_CUES, *NO_CANDIDATE_CUES), _failed_build, Priority.BUILD, Role.GENERIC
)
NO_WHEEL = Symptom(
    (
        "with a matching platform tag",
        "has no usable wheels",
        "wheel for the current platform",
        "only supports Linux platform",
        "not a supported wheel on this platform",
        "incompatible with the current platform",
        "uvloop does not support Windows",
    ),
    _no_wheel,
    Priority.INSTALLER,
)
