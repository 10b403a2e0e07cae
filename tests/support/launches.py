"""Launches on snapshots written by hand, for testing the rules of preflight."""

import shlex

from msgspec.structs import replace

from doctor.analysis.launch.machine import as_launched
from doctor.app.releases import wanted_release, with_release
from doctor.engine.catalog import LAUNCH_RULES
from doctor.engine.correction import corrected
from doctor.engine.diagnose import diagnose
from doctor.launch.shell import read_command
from doctor.snapshot.fact import known
from doctor.snapshot.launch_spec import LaunchFacts, Model
from doctor.snapshot.machine import Gpu, PeerLink
from tests.support.snapshots import dist, machine

OLD, MIDDLE, NEW = "0.8.5.post1", "0.17.0", "0.35.0"
# The name, the compute capability, and NVML's total in MiB.
V100, T4 = ("Tesla V100", (7, 0), 32768), ("Tesla T4", (7, 5), 15360)
A10, RTX_3090 = ("NVIDIA A10", (8, 6), 23028), ("NVIDIA GeForce RTX 3090", (8, 6), 24576)
A100, L40S = ("NVIDIA A100-SXM4-80GB", (8, 0), 81920), ("NVIDIA L40S", (8, 9), 46068)
H100, H20 = ("NVIDIA H100 80GB HBM3", (9, 0), 81559), ("NVIDIA H20", (9, 0), 97871)
RTX_5090 = ("NVIDIA GeForce RTX 5090", (12, 0), 32607)


def cards(kind, count=1, **fields):
    name, capability, mib = kind
    return tuple(
        Gpu(n, name, capability, f"GPU-{n}bc00000-1111", memory_total=mib << 20, **fields)
        for n in range(count)
    )


def launch(flags, config, gpu=H100, count=1, vllm=OLD, *, model=(), serving=(), **facts):
    """Without `vllm_support` among the facts, the release's traits come from its version.

    NVLink joins the GPUs of the kinds whose capability ends in 0.
    """
    line = flags if " serve" in flags or "docker" in flags else f"vllm serve /models/it {flags}"
    command = read_command(shlex.split(line), {}, None)
    links = tuple(PeerLink(a, b, gpu[1][1] == 0) for b in range(count) for a in range(b))
    facts = {"gpus": cards(gpu, count), "peer_links": links, "env": command.env, **facts}
    found = known(Model("/models/it", "folder", config, **{"has_weights": True, **dict(model)}))
    whole = LaunchFacts(command, model=found, **dict(serving))
    snapshot = replace(machine(dist("vllm", vllm), **facts), serving=whole)
    return with_release(snapshot, wanted_release(None, command.container))


def findings(snapshot):
    report = diagnose(as_launched(snapshot), (), LAUNCH_RULES)
    assert not any("bug in vllm-doctor" in failure for failure in report.failures), report.failures
    return report.findings


def graded(snapshot):
    return [f"{finding.severity.value} {finding.id}" for finding in findings(snapshot)]


def said(snapshot):
    first = findings(snapshot)[0]
    return "\n".join([first.title, *first.evidence, first.instructions.summary])


def mended(snapshot):
    """The arguments of the corrected command, after the model."""
    correction = corrected(snapshot)
    return correction and shlex.join(correction.snapshot.serving.command.arguments[1:])
