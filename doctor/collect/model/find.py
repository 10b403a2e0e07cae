"""Find the model that a launch names, wherever it is."""

from __future__ import annotations

import os
from contextlib import closing
from typing import NamedTuple

from doctor.collect.model.folder import read_folder
from doctor.collect.runtime.context import Context
from doctor.process.child import describe
from doctor.process.group import ProbeGroup
from doctor.snapshot.fact import Fact, known, unknown
from doctor.snapshot.launch_spec import Model, ModelError

# A large model has hundreds of headers to fetch.
_ALLOWANCE = 50.0


class Wanted(NamedTuple):
    name: str
    path: str
    """Where it is on this machine, if it is a folder."""
    revision: str | None = None
    token: str | None = None
    download_dir: str | None = None


def read_model(wanted: Wanted, context: Context, timeout: float) -> Fact[Model]:
    """In a child process: a network file system can hang, and so can the hub."""
    probes = {"model": lambda: _read(wanted, context, timeout)}
    with closing(
        ProbeGroup("reading the model", probes, timeout=timeout + _ALLOWANCE, urgent=True)
    ) as child:
        return child.facts()["model"]


def _read(wanted: Wanted, context: Context, timeout: float) -> Fact[Model]:
    name, model = wanted.name, Model(wanted.name, "folder")
    if "://" in name:
        return unknown("the model is in object storage, which is not read")
    if name.lower().endswith(".gguf") or (":" in name and not os.path.exists(wanted.path)):
        return unknown("a model in GGUF's format is not read")
    try:
        return known(read_folder(model, wanted.path))
    except OSError as error:
        is_an_id = isinstance(error, FileNotFoundError) and not os.path.isdir(wanted.path)
        if not is_an_id or name.startswith(("/", ".", "~")):
            return known(Model(name, "folder", trouble=ModelError("no-model", (describe(error),))))
    if context.env.get("VLLM_USE_MODELSCOPE", "").lower() in ("true", "1"):
        return unknown("the model is on ModelScope, which is not asked")
    os.environ.clear()
    os.environ.update(context.env, HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.chdir(context.cwd)
    from doctor.collect.model.hub import read_by_id

    return known(read_by_id(name, wanted.revision, wanted.token, wanted.download_dir, timeout))
