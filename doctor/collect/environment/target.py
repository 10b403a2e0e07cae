"""Choose the interpreter to examine."""

import os
import re
import sys

from doctor import unpacked
from doctor.collect.runtime.context import Context
from doctor.collect.runtime.venv_variables import read_hook, site_folders
from doctor.files import is_file, list_folder, on_path, read_text, status_of
from doctor.process.child import describe
from doctor.snapshot.python import ChosenPython

ACTIVE_CONDA, LAST_RESORT = "the active conda environment", "python3 on PATH"
_RUNS_THE_FILE = "runs the doctor's file"


class NoTarget(Exception):
    """There is no environment to examine. The message says why."""


def choose_target(given: str | None, context: Context) -> ChosenPython:
    """Return the interpreter that was `given`, or else the one that the launch would use.

    Raises `NoTarget` if there is none, or it cannot be read.
    """
    try:
        return _choose(given, context)
    except OSError as error:
        raise NoTarget(f"cannot read {describe(error)}") from None


def _choose(given: str | None, context: Context) -> ChosenPython:
    env = context.env
    if given is not None:
        # It was typed in the doctor's shell, wherever the launch is.
        return _given(given, Context.current())
    if (process := context.process) and process.python:
        return _at(process.python, f"runs process {process.pid}")
    if (program := context.program) and not os.path.lexists(program):
        raise NoTarget(f"{program} (the launch's program) does not exist")
    if program and (
        python := program if _named_like_python(program) else _interpreter_of(program, context)
    ):
        return _at(python, "runs the launch")
    if unpacked.current and _has_vllm(sys.executable):
        return _at(sys.executable, _RUNS_THE_FILE)
    if venv := env.get("VIRTUAL_ENV"):
        return _at(context.absolute(venv), "the active venv")
    if (conda := env.get("CONDA_PREFIX")) and _python_in(conda):
        return _at(context.absolute(conda), ACTIVE_CONDA)
    if os.path.isfile(context.absolute(".venv/pyvenv.cfg")):
        return _at(context.absolute(".venv"), "./.venv")
    if owner := owner_of_vllm_command(context):
        return _at(owner, "runs the vllm on PATH")
    if python := next(on_path("python3", env, context.cwd), None):
        return _at(python, LAST_RESORT)
    if unpacked.current:
        return _at(sys.executable, _RUNS_THE_FILE)
    raise NoTarget("no environment is active and python3 is not on PATH; name one with --python")


def owner_of_vllm_command(context: Context) -> str | None:
    """Return the interpreter that runs the first `vllm` on PATH."""
    script = next(on_path("vllm", context.env, context.cwd), None)
    return _interpreter_of(script, context) if script else None


def venv_settings(folder: str) -> dict[str, str]:
    """Return the entries of a venv's `pyvenv.cfg`."""
    lines = (line.partition("=") for line in read_text(f"{folder}/pyvenv.cfg").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in lines}


def is_conda_base(folder: str) -> bool:
    """Of all conda environments, only the base has `condabin`."""
    return os.path.isdir(f"{folder}/condabin")


def _has_vllm(python: str) -> bool:
    """Whether it is a venv's or conda's, with vLLM installed in that environment."""
    folder = os.path.dirname(os.path.dirname(python))
    is_environment = is_file(f"{folder}/pyvenv.cfg") or os.path.isdir(f"{folder}/conda-meta")
    sites = site_folders(folder) if is_environment else []
    return any(re.match(r"vllm-\d.*-info$", name) for site in sites for name in list_folder(site))


def _given(given: str, context: Context) -> ChosenPython:
    if not given:
        raise NoTarget("--python was given an empty path")
    path = context.absolute(os.path.expanduser(given))
    if "/" not in given and not os.path.lexists(path):
        path = next(on_path(given, context.env, context.cwd), path)
    if os.path.isfile(path) and not _named_like_python(path):
        path = _interpreter_of(path, context) or path
    return _at(path, "given by --python")


def _at(path: str, reason: str) -> ChosenPython:
    def refuse(problem: str) -> NoTarget:
        return NoTarget(f"{path} ({reason}) {problem}")

    python = path
    # Raises if a folder on the way is closed, which the tests below would take for absence.
    status_of(f"{path}/bin/python")
    if os.path.isdir(path):
        if not (found := _python_in(path)):
            raise refuse("is not a Python environment: it has no bin/python")
        python = found
    elif not _named_like_python(path) and os.path.lexists(path):
        raise refuse("is not a Python interpreter")
    folder = os.path.dirname(os.path.dirname(python))
    if is_file(f"{folder}/pyvenv.cfg"):
        config = venv_settings(folder)
        if python == path and not os.path.lexists(path) and _python_in(folder) != path:
            raise refuse("does not exist")
        # Raises where Python's `site` would take a closed folder for a missing one.
        for site in site_folders(folder):
            read_hook(site)
        version = config.get("version_info") or config.get("version")
        return ChosenPython(python, reason, folder, "venv", version, "uv" in config)
    if not os.path.lexists(python):
        raise refuse("does not exist")
    if os.path.isdir(f"{folder}/conda-meta"):
        return ChosenPython(python, reason, folder, "conda")
    return ChosenPython(python, reason)


def _python_in(folder: str) -> str | None:
    if os.path.basename(folder) == "bin":
        folder = os.path.dirname(folder)
    for name in ("python", "python3"):
        if os.path.lexists(f"{folder}/bin/{name}"):
            return os.path.join(folder, "bin", name)
    # A venv that has lost its interpreter is still a venv, and worth a diagnosis.
    return f"{folder}/bin/python" if os.path.isfile(f"{folder}/pyvenv.cfg") else None


def _named_like_python(path: str) -> bool:
    """Nothing else is run: an arbitrary program might do anything with Python's flags."""
    return any("python" in os.path.basename(name) for name in (path, os.path.realpath(path)))


def _interpreter_of(script: str, context: Context) -> str | None:
    lines = read_text(script, at_most=1 << 13).split("\n", 2)
    if not lines[0].startswith("#!"):
        return None
    words = lines[0][2:].split()
    if words and os.path.basename(words[0]) == "env":
        program = next((word for word in words[1:] if not word.startswith("-")), "")
        words = list(on_path(program, context.env, context.cwd))
    if words and _named_like_python(words[0]):
        return words[0]
    # pip and uv go through /bin/sh when the path is long, has spaces or is relocatable.
    if len(lines) > 1 and (wrapped := re.match(r"'''exec' (.+) \"\$0\"", lines[1])):
        if "$(" not in wrapped[1]:
            return wrapped[1].strip("'\"")
        return _python_in(os.path.dirname(os.path.realpath(script)))
    return None
