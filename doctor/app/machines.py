"""The machine that a launch is judged for, where that is not simply this one."""

from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from doctor.analysis import described
from doctor.analysis.launch.deployment import VISIBLE, given_variables
from doctor.analysis.launch.machine import as_launched
from doctor.analysis.launch.settings import gpus_wanted, settings_of
from doctor.app.options import MachineOptions
from doctor.data.gpu_types import ON_ARM, GpuType
from doctor.snapshot.deployment import is_unknown
from doctor.snapshot.fact import NotKnown, known, unknown
from doctor.snapshot.machine import Driver, Gpu, Host
from doctor.snapshot.model import Snapshot

NO_MACHINE = "no GPU is known for it; describe one with --gpu, as in 8xH100"
NO_DRIVER = unknown("the driver is not known; name it with --driver")


class Description(NamedTuple):
    """What `--gpu` and `--driver` say."""

    kind: GpuType | None = None
    gpus: int | None = None
    driver: Driver | None = None

    @classmethod
    def of(cls, options: MachineOptions) -> "Description":
        """Raises `DoctorError` for a name that is not known."""
        kind, count = (None, None) if options.gpu is None else described.parse_gpus(options.gpu)
        driver = None if options.driver is None else described.parse_driver(options.driver)
        return cls(kind, count, driver)

    @property
    def is_given(self) -> bool:
        return bool(self.kind or self.driver)


def may_run_here(snapshot: Snapshot, given: Description) -> bool:
    """Whether this machine's GPUs stand for those of the launch. A cluster's nodes are others."""
    deployment = snapshot.deployment
    return bool(
        deployment
        and not (given.is_given or deployment.gpu_type)
        and deployment.kind not in ("kubernetes", "helm", "slurm")
    )


def with_machine(
    snapshot: Snapshot, given: Description, real: Snapshot | None, real_is: str
) -> Snapshot:
    """Add GPUs and a driver: those of the flags, else of `real`, else of the launch's file."""
    deployment = snapshot.deployment
    named = deployment.gpu_type if deployment else None
    in_file = described.gpu_type(named) if named else None
    kind, because = given.kind or in_file, f"given by {'--gpu' if given.kind else 'the file'}"
    driver = known(given.driver) if given.driver else NO_DRIVER
    facts: dict[str, Any] = {"gpus": unknown(NO_MACHINE), "driver": driver}
    machine = None
    if deployment and deployment.other_hardware:
        why = unknown(f"{deployment.other_hardware} shows that it runs on other hardware")
        facts, because = {"gpus": why, "driver": why}, ""
    elif real and real.gpus.value and not given.kind:
        gpus = tuple(map(idle, real.gpus.value))
        facts = {"gpus": known(gpus), "peer_links": real.peer_links, "driver": real.driver}
        machine, because = real.host.value.machine if real.host.value else None, real_is
    elif kind:
        facts |= described.gpu_facts(kind, given.gpus or _as_many_as_it_takes(snapshot))
        machine = "aarch64" if kind.name in ON_ARM else None
        because += f", in place of the file's {named}" if in_file and in_file != kind else ""
    elif named:
        facts["gpus"] = unknown(f"the GPU {named} is not known; describe one with --gpu")
    if facts["gpus"].value:
        facts["gpus"] = _as_they_are_named(facts["gpus"].value, _named_gpus(snapshot))
    host = Host("Linux", machine=machine, memory_limit=deployment.memory if deployment else None)
    return replace(
        snapshot, described=because if facts["gpus"].value else "", host=known(host), **facts
    )


def idle(gpu: Gpu) -> Gpu:
    """What runs on it now may be the very launch that is being judged."""
    return replace(gpu, memory_used=gpu.memory_reserved, processes=())


def _named_gpus(snapshot: Snapshot) -> list[str]:
    passed = (snapshot.container and snapshot.container.gpus) or ""
    lists = (given_variables(snapshot).get(VISIBLE, ""), passed.partition("device=")[2])
    names = (name.strip() for listed in lists for name in listed.split(","))
    return [name for name in dict.fromkeys(names) if name and not is_unknown(name)]


def _as_many_as_it_takes(snapshot: Snapshot) -> int:
    deployment, names = snapshot.deployment, _named_gpus(snapshot)
    counts = [1, len(names), *(int(name[:4]) + 1 for name in names if name.isdecimal())]
    with suppress(NotKnown):
        launched = as_launched(snapshot)
        asked = deployment.gpus.value if deployment else None
        counts.append(asked or gpus_wanted(launched, settings_of(launched)))
    return min(max(counts), described.MOST_GPUS)


def _as_they_are_named(gpus: tuple[Gpu, ...], names: list[str]) -> Any:
    """A UUID in a file is taken for one of the machine's."""
    has = {uuid for gpu in gpus for uuid in (gpu.uuid, *(gpu.mig_instances or ()))}
    foreign = [name for name in names if not name.lstrip("-").isdecimal() and name not in has]
    if not all(name.startswith("GPU-") for name in foreign):
        return unknown(f"which GPU {foreign[0]} is, is not known")
    renamed = (replace(gpu, uuid=name) for gpu, name in zip(gpus, foreign, strict=False))
    return known((*renamed, *gpus[len(foreign) :]))
