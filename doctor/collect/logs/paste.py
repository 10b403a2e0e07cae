"""Any mix of logs and reports, as a Snapshot."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from doctor.collect.logs import collect_env, nvidia_smi
from doctor.collect.logs.breaks import lines_of, unwrapped
from doctor.collect.logs.messages import messages_of
from doctor.collect.logs.order import oldest_first
from doctor.collect.logs.package_lists import read_packages
from doctor.collect.logs.prefixes import Line, without_shared_level
from doctor.collect.logs.rich_boxes import unboxed
from doctor.collect.logs.rows import rows_of
from doctor.collect.logs.runs import clean, runs_of
from doctor.collect.logs.skim import skim
from doctor.collect.logs.source import NotText
from doctor.collect.logs.symbols import read_symbols
from doctor.snapshot.cuda import RuntimeCuda, major_minor
from doctor.snapshot.fact import Fact, absent, known, unknown
from doctor.snapshot.log import NOT_IN_THE_TEXT, Log, LogRun
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution, TorchBuild
from doctor.snapshot.python import Interpreter
from doctor.snapshot.redact import map_text
from doctor.snapshot.secrets import Secrets

_SITE = re.compile(r"(/.*?)/lib(?:64)?/python(3\.\d{1,2})/(?:site|dist)-packages/")


def read_paste(blocks: Iterable[str]) -> Snapshot:
    """Return the facts that the text gives. All others are unknown. Raises `NotText`."""
    excerpt = skim(blocks)
    rows, too_many = rows_of(excerpt.pieces)
    if not any(row.text.strip() for row in rows):
        raise NotText("it is empty")
    rows = unboxed(without_shared_level(rows))
    # A viewer that shows the newest line first still wraps each line downward.
    joined = unwrapped(rows)
    lines = list(lines_of(oldest_first(joined)))
    secrets = Secrets(line.text for line in lines)
    runs = runs_of(messages_of(lines), secrets)
    # The rows of a table are all as wide as each other, which looks like wrapping.
    plain = [line for line in (lines if joined is rows else lines_of(rows)) if not line.place]
    facts, holds, text = _reported(plain, runs)
    log = Log(
        excerpt.lines,
        runs,
        holds,
        read_symbols(entry.text for run in runs for entry in run.entries),
        collect_env.cuda_works(text),
        "TORCHINDUCTOR_COMPILE_THREADS=" in text or "Environment Variables" in text,
        excerpt.passed_over or too_many,
    )
    gaps: dict[str, Any] = dict.fromkeys(Snapshot().facts(), unknown(NOT_IN_THE_TEXT))
    return Snapshot(log=log, **gaps | map_text(facts, lambda value: clean(value, secrets)))


def _reported(
    lines: list[Line], runs: tuple[LogRun, ...]
) -> tuple[dict[str, Fact[Any]], tuple[str, ...], str]:
    text = "\n".join(line.text for line in lines)
    packages = read_packages(lines, text)
    listed = packages["torch"].version if "torch" in packages else None
    torch = collect_env.read_torch(text, listed) or _by_runtime(packages)
    values: dict[str, Any] = {
        "torch": torch,
        "interpreter": _interpreter(text, runs),
        "host": collect_env.read_host(text),
        "toolkits": (toolkit,) if (toolkit := collect_env.read_toolkit(text)) else None,
        "driver": nvidia_smi.read_driver(text),
        "gpus": nvidia_smi.read_gpus(text),
        "peer_links": nvidia_smi.read_links(text),
    }
    kinds = {
        "log": any(run.stage or any(e.level or e.exception for e in run.entries) for run in runs),
        "collect_env": collect_env.is_report(text),
        "nvidia-smi": "NVIDIA-SMI " in text,
        "topology": bool(values["peer_links"]) or "GPU NUMA ID" in text,
        "packages": bool(packages),
    }
    logged = next((run.vllm for run in reversed(runs) if run.vllm and not run.superseded), None)
    versions = {
        "vllm": collect_env.field(text, "vLLM Version") or logged,
        "torch": torch.version if torch else None,
    }
    stated = {name: Distribution(name, version) for name, version in versions.items() if version}
    values["distributions"] = tuple((stated | packages).values())
    facts = {name: known(value) for name, value in values.items() if value}
    facts["env"] = known(collect_env.read_variables(text))
    if not values["gpus"] and collect_env.cuda_works(text) is False and torch and torch.cuda:
        facts["gpus"] = absent("the report lists no GPU, and torch finds none")
    return facts, tuple(kind for kind, present in kinds.items() if present), text


def _by_runtime(packages: dict[str, Distribution]) -> TorchBuild | None:
    """The default torch has no CUDA in its version, but brings a runtime that has."""
    runtimes = [d for name, d in packages.items() if name.startswith("nvidia-cuda-runtime")]
    cuda = major_minor(runtimes[0].version) if len(runtimes) == 1 else None
    torch = packages.get("torch")
    return TorchBuild(torch.version, "cuda", RuntimeCuda(cuda)) if torch and cuda else None


def _interpreter(text: str, runs: tuple[LogRun, ...]) -> Interpreter | None:
    paths = (f.path for run in reversed(runs) for entry in run.entries for f in entry.frames)
    site = next(filter(None, map(_SITE.match, paths)), None)
    version = collect_env.field(text, "Python version") or (site[2] if site else None)
    if version is None:
        return None
    if site is None or "..." in site[1]:
        return Interpreter("python", version, "system", "")
    prefix = site[1]
    if prefix in ("/usr", "/usr/local") or prefix.endswith("/.local"):
        return Interpreter(f"python{site[2]}", version, "system", prefix)
    kind: Literal["conda", "venv"] = "conda" if re.search("conda|mamba|forge", prefix) else "venv"
    return Interpreter(f"{prefix}/bin/python", version, kind, prefix)
