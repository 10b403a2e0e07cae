"""How the image is started on this machine: one description, for compose and for `docker run`."""

from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.container_gpus import as_in_a_container
from doctor.analysis.stacks.compatibility import without_display_cards
from doctor.analysis.stacks.machine import machine_of
from doctor.engine.catalog import CHECK_RULES
from doctor.engine.diagnose import diagnose
from doctor.findings import Finding, Tag
from doctor.image.gpu_access import GpuAccess, gpus_to_pass
from doctor.image.values import Published
from doctor.remedies.actions import Argv
from doctor.snapshot.fact import known
from doctor.snapshot.model import Snapshot

DEFAULT_MODEL = "Qwen/Qwen2.5-0.5B-Instruct"
"""Small, open to all, and known to every release in the table."""
TOKENS = ("HF_TOKEN", "VLLM_API_KEY")

_CACHES = "/home/vllm/.cache"


class ContainerRun(NamedTuple):
    """How the image is started on this machine, for Compose and for `docker run` alike."""

    image: str
    model: str
    published: Published
    stack: str
    gpus: GpuAccess = GpuAccess()
    findings: tuple[Finding, ...] = ()

    @property
    def env(self) -> dict[str, str]:
        return {name: value for f in self.findings for name, value in f.remedy.env.items()}

    @property
    def command(self) -> Argv:
        """What follows the image's name. Two findings may call for the same flags."""
        distinct = dict.fromkeys(finding.remedy.flags for finding in self.findings)
        return ("serve", self.model, *(flag for flags in distinct for flag in flags))

    @property
    def volumes(self) -> dict[str, str]:
        """Every image can share the models. Compiled kernels fit only the stack that made them."""
        return {f"vllm-kernels-{self.stack}": _CACHES, "vllm-models": f"{_CACHES}/huggingface"}


def hardware_findings(snapshot: Snapshot) -> tuple[Finding, ...]:
    """The findings on the topology of the GPUs that the container gets, as it numbers them. They
    are judged without the shell's variables and its venv.
    """
    blank = Snapshot()
    bare = replace(
        snapshot,
        env=known({}),
        distributions=blank.distributions,
        linkage=blank.linkage,
        torch=blank.torch,
    )
    if trials := snapshot.trials.value:
        # That step was about the shell's variables and the host's numbers.
        bare = replace(bare, trials=known(tuple(t for t in trials if t.kind != "devices")))
    if ids := gpus_to_pass(snapshot, without_display_cards(machine_of(snapshot))).ids:
        gpus, links = as_in_a_container(snapshot, ids)
        bare = replace(bare, gpus=known(gpus), peer_links=known(links))
    rules = [rule for rule in CHECK_RULES if Tag.GPU_TOPOLOGY in rule.cause.tags]
    return diagnose(bare, rules=rules).findings


def run_command(launch: ContainerRun, engine: str) -> Argv:
    ids, groups = launch.gpus
    added = [str(group.gid) for group in groups]
    if engine == "docker":
        # The inner quotes are Docker's: it reads the value as CSV.
        gpus = [f'--gpus="device={",".join(ids)}"' if ids else "--gpus=all"]
    else:
        gpus = [f"--device=nvidia.com/gpu={gpu}" for gpu in ids or ("all",)]
        # Without root, the host's groups have no number inside, and can only be kept
        # (containers/podman#10166). Who is not a member has to run it as root.
        if groups and all(group.joined for group in groups):
            added = ["keep-groups"]
    return (
        "docker" if engine == "docker" else "podman",
        "run",
        "--rm",
        "--init",
        *gpus,
        *(f"--group-add={group}" for group in added),
        "--ipc=host",
        f"--publish={launch.published}",
        *(f"--volume={name}:{path}" for name, path in launch.volumes.items()),
        *(f"--env={name}" for name in TOKENS),
        *(f"--env={name}={value}" for name, value in launch.env.items()),
        launch.image,
        *launch.command,
    )
