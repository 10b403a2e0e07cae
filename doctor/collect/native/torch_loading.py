"""Replay what `import torch` loads.

Which CUDA libraries torch preloads changes from release to release, so the lists are read from
the installed `torch/__init__.py`. The steps around them are those of `_load_global_deps` there.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from doctor.binaries.loader import Outcome, Process
from doctor.data.libraries import is_driver_library
from doctor.files import list_folder, read_text
from doctor.snapshot.packages import TorchBuild
from doctor.snapshot.python import Interpreter

_FOLDER_AND_PATTERN = re.compile(r"""["'](\w+)["']\s*[:,]\s*f?["'](lib[\w-]+\.so[^"']*)["']""")


class PreloadPlan(NamedTuple):
    """Each list holds a wheel's folder and a file pattern, such as `cublas`, `libcublas.so.*`."""

    after_success: list[tuple[str, str]]
    only_if_mapped: str
    """Text that must be in the path of something already loaded for `after_success` to apply."""
    skips_missing: bool
    after_failure: list[tuple[str, str]]


def read_preload_plan(source: str) -> PreloadPlan:
    loader = _function(source, "_load_global_deps")
    on_success, _, on_failure = loader.partition("except OSError")
    table = _FOLDER_AND_PATTERN.findall(_function(source, "_preload_cuda_deps"))
    condition = re.search(r"""["']([^"']+)["'] not in _maps""", on_success)
    named = _FOLDER_AND_PATTERN.findall(on_success)
    return PreloadPlan(
        after_success=named or (table if "_preload_cuda_deps(" in on_success else []),
        only_if_mapped=condition[1] if condition else "",
        skips_missing="required=False" in on_success,
        after_failure=_FOLDER_AND_PATTERN.findall(on_failure) or table,
    )


def _function(source: str, name: str) -> str:
    """A top-level function's text without its comments. Parsing the whole file takes too long."""
    start = source.find(f"\ndef {name}(")
    if start < 0:
        return ""
    end = re.compile(r"\n[^\s)#]").search(source, start + 1)
    return re.sub(r"#.*", "", source[start : end.start() if end else None])


def stops_the_import(outcome: Outcome) -> bool:
    """A missing driver library is left aside, so that a machine with no GPU is checked in full."""
    if outcome.unreadable or outcome.missing_versions:
        return True
    if outcome.missing_libraries:
        return not all(is_driver_library(name) for _, name in outcome.missing_libraries)
    return bool(outcome.missing_symbols)


class TorchImport:
    def __init__(self, process: Process, torch: TorchBuild, interpreter: Interpreter) -> None:
        self._process = process
        self._torch = torch
        self._interpreter = interpreter

    def run(self, env: Mapping[str, str], intact: Collection[str]) -> Iterator[tuple[str, Outcome]]:
        """Yield each file that torch must load, with what came of it, up to the first failure."""
        folder = self._torch.path
        globally = bool(env.get("TORCH_USE_RTLD_GLOBAL"))
        if not globally:
            path = f"{folder}/lib/libtorch_global_deps.so"
            outcome = self._load_global_dependencies(path)
            yield path, outcome
            if stops_the_import(outcome):
                return
        modules = [f"{folder}/_C{suffix}" for suffix in self._interpreter.extension_suffixes]
        path = next(filter(os.path.exists, modules), modules[0])
        yield (
            path,
            self._process.open(
                path, globally=globally, keep_on_failure=True, linked_together=intact
            ),
        )

    def _load_global_dependencies(self, path: str) -> Outcome:
        process = self._process
        plan = read_preload_plan(read_text(f"{self._torch.path}/__init__.py"))
        restore = process.checkpoint()
        outcome = process.open(path, globally=True, keep_on_failure=True)
        if not stops_the_import(outcome):
            if any(plan.only_if_mapped in os.path.realpath(o.path) for o in process.objects):
                self._preload(plan.after_success, skips_missing=plan.skips_missing)
        elif _blames_one_of(outcome, plan.after_failure):
            restore()
            self._preload(plan.after_failure, skips_missing=False)
            outcome = process.open(path, globally=True, keep_on_failure=True)
        return outcome

    def _preload(self, libraries: list[tuple[str, str]], *, skips_missing: bool) -> None:
        for wheel, pattern in libraries:
            path = next(self._wheel_files(wheel, pattern), None)
            if not (self._process.open(path).loads if path else skips_missing):
                return

    def _wheel_files(self, wheel: str, pattern: str) -> Iterator[str]:
        major = self._torch.cuda[0] if self._torch.cuda else ""
        # Without their stems the patterns are few, and each is compiled once.
        stem = pattern.partition(".")[0]
        ending = pattern.removeprefix(stem)
        for entry in self._interpreter.import_path:
            for place in (f"nvidia/{wheel}", f"nvidia/cu{major}", wheel):
                folder = f"{entry}/{place}/lib"
                for name in list_folder(folder):
                    if name.startswith(stem) and fnmatchcase(name[len(stem) :], ending):
                        yield f"{folder}/{name}"


def _blames_one_of(outcome: Outcome, libraries: list[tuple[str, str]]) -> bool:
    """Whether the loader's message would name one of `libraries`."""
    message = " ".join(
        [name for _, name in outcome.missing_libraries]
        + [error.path for error in outcome.unreadable]
        + [f"{loaded.path} {need.library}" for loaded, need in outcome.missing_versions]
        + [loaded.path for loaded, _ in outcome.missing_symbols]
    )
    return any(pattern.partition(".")[0] in message for _, pattern in libraries)
