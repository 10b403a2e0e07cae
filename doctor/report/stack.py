"""The stack at a glance, as labelled rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from doctor.analysis.gpus import visible_gpus
from doctor.analysis.jit import nvcc_users
from doctor.analysis.packages import installed, public_version
from doctor.analysis.rehearsal import played
from doctor.analysis.sizes import amount
from doctor.analysis.stack import vllm_cuda_major
from doctor.analysis.stacks.age import advisories_of, age_and_advisories
from doctor.analysis.stacks.table import find_release
from doctor.remedies.releases import describe_alternative
from doctor.report.wording import counted
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu, Toolkit
from doctor.snapshot.model import Snapshot

Row = tuple[str, str]


def stack_rows(snapshot: Snapshot, *, verbose: bool = False) -> list[Row]:
    """The labelled rows of a report, for those facts that are known."""
    rows: list[Row] = []
    parts: tuple[Callable[[Snapshot], Iterator[Row]], ...] = (
        _python,
        _launch,
        _packages,
        *([_age] if verbose else []),
        _release,
        _code,
        _gpus,
        _runtime,
        _driver,
        partial(_toolkits, unused_too=verbose),
        _host,
        _deep,
    )
    for part in (_pasted, _remote, *parts, _rehearsal):
        with suppress(NotKnown):
            rows += part(snapshot)
    return rows


def brief_rows(snapshot: Snapshot) -> list[Row]:
    """What one of many launches was judged against."""
    release = [row for row in stack_rows(snapshot) if row[0] in ("Release", "Python", "Code")]
    return [*release, *_gpus(snapshot)]


def _pasted(snapshot: Snapshot) -> Iterator[Row]:
    if log := snapshot.log:
        kinds = f": {', '.join(log.holds)}" if log.holds else ""
        yield "Read", counted(log.lines, "line") + kinds
        if log.runs and (settings := log.runs[-1].settings):
            yield "Launch", ", ".join(f"{name} {value}" for name, value in sorted(settings.items()))
        logged = log.runs[-1].vllm if log.runs and not snapshot.is_pasted else None
        vllm = installed(snapshot).get("vllm") if logged else None
        if logged and vllm and public_version(logged) != public_version(vllm.version):
            yield "", f"It comes from vLLM {logged}, and not from this environment's {vllm.version}"


def _remote(snapshot: Snapshot) -> Iterator[Row]:
    if remote := snapshot.remote:
        yield "Examined", f"{remote}, through {remote.through}"


def _python(snapshot: Snapshot) -> Iterator[Row]:
    target, interpreter = snapshot.target.value, snapshot.interpreter.value
    why = f" ({target.chosen_because})" if target else ""
    if interpreter and snapshot.is_pasted:
        yield "Python", ", ".join(filter(None, (interpreter.version, interpreter.prefix)))
    elif interpreter:
        where = interpreter.executable if interpreter.kind == "system" else interpreter.prefix
        yield "Python", f"{interpreter.version}, {interpreter.kind} {where}{why}"
    elif target:
        yield "Python", f"{target.python}{why}"


def _launch(snapshot: Snapshot) -> Iterator[Row]:
    launch = snapshot.launch.require()
    parts = [f"process {launch.pid}"] if launch.pid else []
    parts += [f"variables from {launch.env_file}"] if launch.env_file else []
    if parts or launch.cwd_given:
        yield "Launch", ", ".join([*parts, f"in {snapshot.cwd.require()}"])
    if launch.mended:
        yield (
            "Variables",
            f"{', '.join(launch.mended)}, set for this environment by vllm-doctor fix",
        )


def _packages(snapshot: Snapshot) -> Iterator[Row]:
    versions = {name: distribution.version for name, distribution in installed(snapshot).items()}
    if torch := snapshot.torch.value:
        abi = {True: " (cxx11 ABI)", False: " (old ABI)", None: ""}[torch.cxx11_abi]
        versions["torch"] = torch.version + abi
    others = [f"{name} {versions[name]}" for name in ("torch", "transformers") if name in versions]
    unlisted = "not known" if snapshot.is_pasted else "not installed"
    yield "vLLM", ", ".join([versions.get("vllm", unlisted), *others])


def _age(snapshot: Snapshot) -> Iterator[Row]:
    vllm = installed(snapshot).get("vllm")
    if release := vllm and find_release(public_version(vllm.version)):
        yield "", age_and_advisories(release, snapshot.taken_at)
        notices = advisories_of(release.version)
        yield from (("Advisory", f"{n.summary} ({n.id})") for n in notices if n.summary)
        if others := ", ".join(notice.id for notice in notices if not notice.summary):
            yield "Advisory", others


def _release(snapshot: Snapshot) -> Iterator[Row]:
    if release := snapshot.release:
        by_files = release.is_installed and not (snapshot.code and snapshot.code.answers is None)
        source = "its installed files" if by_files else "the release index"
        yield "Release", f"{release.version} ({release.chosen_because}), judged by {source}"
        name, other = describe_alternative(snapshot), release.alternative
        if not release.is_compared:
            return
        if other is None:
            yield "Newest", "no release suits this machine"
        elif other.nothing_breaks:
            yield "Newest", f"{name} is the newest on which nothing that was checked breaks"
        else:
            yield "Newest", f"something may break on each; the least on {name}"


def _code(snapshot: Snapshot) -> Iterator[Row]:
    if callers := snapshot.callers.value:
        packages = installed(snapshot)
        yield "Callers", ", ".join(f"{c.name} {packages[c.name].version}" for c in callers)
    if code := snapshot.code:
        kinds = Counter(use.need.kind for use in code.uses if use.is_judged)
        judged = ", ".join(counted(count, kind) for kind, count in sorted(kinds.items()))
        row = f"{counted(code.files, 'Python file')}: {judged or 'nothing'} of vLLM"
        guarded = len(code.uses) - kinds.total()
        yield "Code", row + (f"; {guarded:,} more are guarded, and not judged" if guarded else "")


def _gpus(snapshot: Snapshot) -> Iterator[Row]:
    gpus = snapshot.gpus.value
    if snapshot.log and snapshot.gpus.state == "unknown":
        return
    if gpus is None:
        yield "GPUs", "none" if snapshot.gpus.state == "absent" else "not known"
        return
    parts = [f"{count} x {model}" for model, count in Counter(map(_model, gpus)).items()]
    if links := snapshot.peer_links.value:
        nvlinks = [link.nvlink for link in links]
        parts.append("NVLink" if all(nvlinks) else "some NVLink" if any(nvlinks) else "PCIe")
        if all(link.peer_access is False for link in links):
            parts.append("no peer access")
    with suppress(NotKnown):
        if len(visible := visible_gpus(snapshot)) != len(gpus):
            parts.append(f"{len(visible)} visible")
    yield "GPUs", ", ".join(parts) + (f"; {snapshot.described}" if snapshot.described else "")


def _model(gpu: Gpu) -> str:
    details = [f"sm {dotted(gpu.capability)}"] if gpu.capability else []
    details += [amount(gpu.memory_total)] if gpu.memory_total else []
    if gpu.mig:
        details.append("MIG")
    return gpu.name + (f" ({', '.join(details)})" if details else "")


def _runtime(snapshot: Snapshot) -> Iterator[Row]:
    torch = snapshot.torch.require()
    if torch.cuda is None:
        yield "CUDA runtime", f"none  torch is a {torch.accelerator} build"
        return
    own = vllm_cuda_major(snapshot)
    differs = f"; vLLM was built for {own}" if own and own != torch.cuda[0] else ""
    yield "CUDA runtime", f"{dotted(torch.cuda)}  comes with torch, and is what runs{differs}"


def _driver(snapshot: Snapshot) -> Iterator[Row]:
    driver = snapshot.driver.optional()
    if driver is None:
        yield "CUDA driver", "none"
    else:
        version = dotted(driver.cuda) if driver.cuda else "?   "
        yield (
            "CUDA driver",
            f"{version}  {driver.version}; needs the runtime's major version or later",
        )


def _toolkits(snapshot: Snapshot, *, unused_too: bool) -> Iterator[Row]:
    toolkits = sorted(snapshot.toolkits.require(), key=lambda toolkit: not toolkit.selected_by)
    users = nvcc_users(snapshot) if snapshot.distributions.value is not None else None
    shown = [toolkit for toolkit in toolkits if toolkit.selected_by or unused_too]
    if not shown:
        none = "none in use;" if toolkits else "none "
        yield "CUDA toolkit", f"{none} only just-in-time kernel builds need one"
    for position, toolkit in enumerate(shown):
        version = dotted(toolkit.version) if toolkit.version else "?   "
        where = "pip's nvcc" if toolkit.found_by == ("pip",) else toolkit.root
        yield "" if position else "CUDA toolkit", f"{version}  {where}, {_use(toolkit, users)}"


def _use(toolkit: Toolkit, users: list[str] | None) -> str:
    if not toolkit.nvcc:
        return "no nvcc"
    if not toolkit.selected_by:
        return "not in use"
    chosen = f"in use ({toolkit.selected_by})"
    if users is None:
        return chosen
    return f"{chosen} by {' and '.join(users)}" if users else f"{chosen}; not needed"


def _host(snapshot: Snapshot) -> Iterator[Row]:
    host = snapshot.host.require()
    if snapshot.described is not None:
        return
    parts = [
        host.os,
        host.glibc and f"glibc {host.glibc}",
        host.memory_total and f"RAM {amount(host.memory_total)}",
        host.memory_limit and f"limit {amount(host.memory_limit)}",
        host.shm_total and f"shm {amount(host.shm_total)}",
        host.container,
        host.wsl and "WSL",
    ]
    yield "Host", ", ".join(str(part) for part in parts if part)


def _deep(snapshot: Snapshot) -> Iterator[Row]:
    counts = Counter("failed" if t.failed else t.outcome for t in snapshot.trials.require())
    yield "Deep steps", ", ".join(f"{count} {outcome}" for outcome, count in counts.items())


def _rehearsal(snapshot: Snapshot) -> Iterator[Row]:
    rehearsal = snapshot.rehearsal.require()
    counts = Counter("failed" if t.failed else t.outcome for t in rehearsal.stages)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    what = "the launch" if snapshot.serving else "a tiny model"
    chosen = {"attention": rehearsal.attention, "quantization": rehearsal.quantization}
    parts = [f"{kind} by {', '.join(names)}" for kind, names in chosen.items() if names]
    yield (
        "Rehearsal",
        "; ".join(
            [f"{what}, {played(rehearsal)}, with no forward pass", f"stages: {outcomes}", *parts]
        ),
    )
