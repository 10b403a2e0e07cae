"""How the image is started on this machine: one description, for compose and for `docker run`."""

from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.gpus import visible_gpus
from doctor.engine.catalog import CHECK_RULES
from doctor.engine.diagnose import diagnose
from doctor.findings import Finding, Tag
from doctor.image.values import Published
from doctor.remedies.actions import Argv
from doctor.repair.stacks.machine import Machine
from doctor.snapshot.fact import NotKnown, known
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
    gpus: tuple[str, ...] = ()
    """By nvidia-smi's numbers, or none for all."""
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
    """The findings on the GPUs' topology, judged without the shell's variables and its venv."""
    env = snapshot.env.value or {}
    kept = {name: env[name] for name in ("CUDA_VISIBLE_DEVICES",) if name in env}
    blank = Snapshot()
    bare = replace(
        snapshot,
        env=known(kept),
        distributions=blank.distributions,
        linkage=blank.linkage,
        torch=blank.torch,
    )
    rules = [rule for rule in CHECK_RULES if Tag.GPU_TOPOLOGY in rule.cause.tags]
    return diagnose(bare, rules=rules).findings


def gpus_to_pass(snapshot: Snapshot, machine: Machine) -> tuple[str, ...]:
    """The numbers of the GPUs that the stack was chosen for, or none if that is all of them."""
    try:
        every, visible = snapshot.gpus.require(), visible_gpus(snapshot)
    except NotKnown:
        return ()
    chosen = sorted(gpu.index for gpu in visible if gpu.capability in (*machine.gpus, None))
    return tuple(map(str, chosen)) if len(chosen) < len(every) else ()


def run_command(launch: ContainerRun, engine: str) -> Argv:
    if engine == "docker":
        # The inner quotes are Docker's: it reads the value as CSV.
        gpus = [f'--gpus="device={",".join(launch.gpus)}"' if launch.gpus else "--gpus=all"]
    else:
        gpus = [f"--device=nvidia.com/gpu={gpu}" for gpu in launch.gpus or ("all",)]
    return (
        "docker" if engine == "docker" else "podman",
        "run",
        "--rm",
        "--init",
        *gpus,
        "--ipc=host",
        f"--publish={launch.published}",
        *(f"--volume={name}:{path}" for name, path in launch.volumes.items()),
        *(f"--env={name}" for name in TOKENS),
        *(f"--env={name}={value}" for name, value in launch.env.items()),
        launch.image,
        *launch.command,
    )
