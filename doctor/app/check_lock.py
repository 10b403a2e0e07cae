"""Judge a lock before it is installed."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from doctor.analysis.packages import minor_of, public_version
from doctor.analysis.published import with_published_release
from doctor.analysis.releases import in_index, why_not_indexed
from doctor.analysis.stacks.machine import machine_of
from doctor.app.ignoring import ignored_ids
from doctor.app.inspection import inspect
from doctor.app.options import IgnoreOptions, InspectOptions, Progress
from doctor.app.releases import Wanted, with_alternative, with_published
from doctor.causes.binaries import torch_abi_mismatch
from doctor.causes.packages import requirement_conflict
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.engine.catalog import CHECK_RULES
from doctor.engine.diagnose import diagnose, in_report_order
from doctor.errors import DoctorError
from doctor.findings import Diagnosis, Finding, NotChecked, Severity, Tag
from doctor.remedies.actions import Remedy, Run
from doctor.remedies.render.shell import render
from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.reading import read_versions
from doctor.repair.locks.sources import read_sources
from doctor.repair.locks.uv import Uv
from doctor.repair.stacks.lock_faults import cuda_faults, version_faults
from doctor.snapshot.fact import known, unknown
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution

_OF_THE_MACHINE = [
    rule
    for rule in CHECK_RULES
    if Tag.INCOMPATIBLE_MACHINE in rule.cause.tags and rule.scope == "check"
]


def check_lock(
    path: str, options: InspectOptions, ignore: IgnoreOptions, progress: Progress
) -> tuple[Diagnosis, Snapshot]:
    """Judge its pins by each other, and its vLLM by this machine. No index is asked."""
    if options.deep:
        raise DoctorError("--deep runs an installed vLLM, and so cannot go with --lock")
    whole = read_versions(path, Uv(read_sources(os.environ, os.getcwd(), offline=True)))
    snapshot, ignored = inspect(options, progress), ignored_ids(ignore, progress)
    python, architecture = _python_for(whole, snapshot), machine_of(snapshot).architecture
    lock = whole.for_python(python, whole.machine or architecture)
    if (vllm := next((pin for pin in lock.pins if pin.name == "vllm"), None)) is None:
        raise RepairError(f"{path} pins no vLLM for Python {python} on this machine")
    # The table has the kernels of the default index's wheels alone.
    is_another_build = vllm.url or vllm.version != public_version(vllm.version)
    because = f"pinned in {path}, for Python {python}"
    wanted = Wanted(in_index(vllm.version) or vllm.version, because)
    snapshot = with_published(replace(snapshot, callers=known(())), wanted)
    snapshot = with_alternative(snapshot, wanted, with_published_release, _OF_THE_MACHINE, ignored)
    if is_another_build and snapshot.release:
        wheels = unknown(
            f"only the kernels of the default index's {public_version(vllm.version)} are known"
        )
        snapshot = replace(snapshot, release=replace(snapshot.release, wheels=wheels))
    snapshot = with_published_release(snapshot)
    report = diagnose(snapshot, ignored, _OF_THE_MACHINE)
    found = (*(f for f in _faults(lock, path, snapshot) if f.id not in ignored), *report.findings)
    gaps = [*_not_judged(lock), *report.not_checked]
    failures = () if in_index(vllm.version) else (why_not_indexed(vllm.version),)
    report = Diagnosis(
        in_report_order(found),
        tuple(gap for gap in gaps if gap.id not in ignored),
        tuple(dict.fromkeys([*failures, *report.failures])),
    )
    pinned = known(tuple(Distribution(pin.name, pin.version) for pin in lock.pins))
    return report, replace(snapshot, distributions=pinned, torch=unknown("it is not installed"))


def _python_for(lock: Lock, snapshot: Snapshot) -> str:
    interpreter = snapshot.interpreter.value
    present = minor_of(interpreter.version) if interpreter else RECOMMENDED_PYTHON
    return present if present in lock.pythons or not lock.pythons else lock.pythons[-1]


def _faults(lock: Lock, path: str, snapshot: Snapshot) -> Iterator[Finding]:
    is_a_project = os.path.isdir(path) or os.path.basename(path) == "uv.lock"
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    if is_a_project:
        command = ("vllm-doctor", "fix", "--python", os.path.join(folder or ".", ".venv"))
        remedy = Remedy("Mend the project, with a rollback", [Run(command)])
    else:
        command = ("vllm-doctor", "lock", "--vllm", lock.versions["vllm"])
        remedy = Remedy("Lock this vLLM with the dependencies of its day", [Run(command)])
    for fault in (*cuda_faults(lock.pins, lock.machine), *version_faults(lock.pins)):
        pins = ", ".join(f"{n}=={lock.versions[n]}" for n in fault.packages if n in lock.versions)
        evidence = (f"{path} pins {pins}",) if pins else ()
        title = (
            fault.text[0].upper() + fault.text[1:] if fault.text.startswith("with") else fault.text
        )
        finding = fault.cause.label(
            Finding(Severity.error_if(fault.fatal), title, evidence, remedy)
        )
        yield replace(finding, instructions=render(remedy, snapshot))


def _not_judged(lock: Lock) -> Iterator[NotChecked]:
    reason = "the requirements and binaries of a lock's packages are read only once it is installed"
    yield NotChecked(requirement_conflict.cause.id, reason)
    if "torch" not in lock.versions:
        yield NotChecked(torch_abi_mismatch.cause.id, "the file pins no torch")
    if lock.notes:
        more = " and others" if lock.notes[3:] else ""
        yield NotChecked(
            requirement_conflict.cause.id, f"{', '.join(lock.notes[:3])}{more} pin no version"
        )
