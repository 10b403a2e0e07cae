"""The nodes, GPUs and memory that a Slurm job or step asks for.

Source: sbatch(1) and srun(1).
"""

import re
from collections.abc import Sequence
from posixpath import basename

from msgspec.structs import replace

from doctor.analysis.releases import release_in_name
from doctor.deployments.found import Found
from doctor.deployments.text import Text, group, split_at_spaces
from doctor.launch.docker import size_in_bytes
from doctor.snapshot.deployment import Deployment, is_unknown
from doctor.snapshot.fact import Fact, known, unknown

Options = dict[str, Text]
_LONG_NAMES = {
    "N": "nodes",
    "G": "gpus",
    "C": "constraint",
    "p": "partition",
    "n": "ntasks",
    "J": "job-name",
}
_REQUESTS = ("gres", "gpus-per-node", "gpus", "gpus-per-task")
# With any of these, a site may give GPUs that are not asked for.
_MAY_BRING_GPUS = {"exclusive", "partition", "constraint", "nodelist", "qos", "gpus-per-socket"}


def directives_of(script: Text) -> Options | None:
    """The `#SBATCH` options, which end at the first command. None if it is no batch script."""
    head = re.match(r"(?:[ \t]*(?:#.*)?\n)*", script)
    lines = re.finditer(r"(?m)^#SBATCH\b([^#\n]*)", head[0] if head else "")
    words = [word.text for line in lines for word in split_at_spaces(group(script, line, 1))]
    return _options(words) if words else None


def job_variables(directives: Options | None) -> dict[str, Text]:
    """Those of Slurm's variables that the script's own options decide."""
    nodes = _nodes(directives or {})
    gpus = _gpus(directives or {}, nodes)[1].value
    values = {"SLURM_NNODES": nodes.value, "SLURM_JOB_NUM_NODES": nodes.value}
    values["SLURM_GPUS_ON_NODE"] = gpus
    return {name: Text(str(value)) for name, value in values.items() if value and directives}


def in_its_job(found: Found, directives: Options | None) -> Found:
    """Add what the job gives a launch. The options of its own `srun` come before the job's."""
    wrappers = [word.text for word in found.command.wrappers]
    at = next((n for n, word in enumerate(wrappers) if basename(word) == "srun"), None)
    if directives is None and at is None:
        return found
    job, step = directives or {}, {} if at is None else _options(wrappers[at + 1 :])
    options, nodes = job | step, _nodes(job or step)
    # A step that joins a Ray cluster uses the GPUs of other steps.
    has_its_own = _request(step) and not (found.command.starts_ray and job)
    request, gpus, gpu_type = _gpus(step, _nodes(options)) if has_its_own else _gpus(job, nodes)
    deployment = replace(
        found.deployment,
        kind="slurm",
        name=str(job.get("job-name", found.deployment.name)).strip("\"'"),
        nodes=nodes if directives else unknown("the job's allocation is not in the file"),
        gpu_type=gpu_type or str(options.get("constraint", "")) or None,
        memory=_memory(options.get("mem", "")),
    )
    if found.deployment.gpus.value != 0:
        deployment = _with_gpus(
            deployment, gpus, directives is None or bool(_MAY_BRING_GPUS & set(options))
        )
    found.deployment = deployment
    found.addresses |= {"memory": options.get("mem", Text()).start}
    found.addresses |= {"gpus": request.start} if request else {}
    if at is not None:
        # Slurm gives each step its GPUs, and may put it on another node.
        found.host = None
    named = release_in_name(step.get("container-image", Text()))
    if named and found.command.release is None:
        found.command.release = named
    return found


def _with_gpus(deployment: Deployment, gpus: Fact[int], may_get_some: bool) -> Deployment:
    if gpus.value == 0 and may_get_some:
        return replace(deployment, gpus=unknown("the file asks Slurm for no GPU by number"))
    doubt = "It gets none, unless sbatch's command line or the site's defaults give it some"
    return replace(deployment, gpus=gpus, gpus_doubt=doubt)


def _options(words: Sequence[Text]) -> Options:
    options: Options = {}
    for word, after in zip(words, [*words[1:], Text()], strict=False):
        if found := re.match(r"--([\w-]+)=?|-([A-Za-z])", word):
            name = found[1] or _LONG_NAMES.get(found[2], found[2])
            value = word[found.end() :] or (Text() if after.startswith("-") else after)
            options[name] = value[1:-1] if value[:1] in ("'", '"') else value
        elif basename(word) in ("apptainer", "singularity", "bash", "env", "ray"):
            break
    return options


def _request(options: Options) -> str | None:
    return next(
        (n for n in _REQUESTS if n in options and (n != "gres" or "gpu" in options[n])), None
    )


def _nodes(options: Options) -> Fact[int]:
    value = options.get("nodes", "1")
    if "nodes" not in options and options.get("ntasks", "1") != "1":
        return unknown("Slurm chooses the number of its nodes")
    found = re.fullmatch(r"(\d{1,6})(?:-\1)?", value)
    return known(int(found[1])) if found else unknown(f"its number of nodes is {value}")


def _gpus(options: Options, nodes: Fact[int]) -> tuple[Text, Fact[int], str | None]:
    """The request as it is written, the GPUs on each node, and their type."""
    if not (name := _request(options)):
        return Text(), known(0), None
    request = options[name]
    listed = next(part for part in request.split(",") if name != "gres" or "gpu" in part)
    parts = listed.removeprefix("gres/").split(":")[name == "gres" :]
    number = parts.pop() if parts and (parts[-1].isdecimal() or is_unknown(parts[-1])) else "1"
    gpu_type = parts[0] if parts and not is_unknown(parts[0]) else None
    tasks = options.get("ntasks-per-node", options.get("ntasks", "1"))
    if is_unknown(number) or (name == "gpus-per-task" and tasks != "1"):
        return request, unknown(f"how many GPUs --{name}={listed} gives is not known"), gpu_type
    if name == "gpus" and nodes.value != 1:
        return request, unknown("Slurm chooses how --gpus is spread over the nodes"), gpu_type
    return request, known(int(number[:6])), gpu_type


def _memory(value: str) -> int | None:
    """Megabytes, unless it has a unit. 0 is all of the node's."""
    return size_in_bytes(f"{value}m" if value.isdecimal() else value) or None
