"""This release of vLLM does not implement the model's architecture.

Before a launch it is a warning if transformers knows the model, since vLLM may run it through
that.

Seen as: `Model architectures [...] are not supported for now`, `has no vLLM implementation`
Remedy: a release that lists it, and that runs on this machine.
Source: `vllm/model_executor/models/registry.py`.
"""

from collections.abc import Iterator

from doctor.analysis.launch.model_config import (
    describe_unknown_type,
    has_remote_code,
    knows_model_type,
    whole_config,
)
from doctor.analysis.launch.release import (
    by_version,
    launch_facts,
    other_releases,
    plugin_caveat,
    this_vllm,
    version_of,
)
from doctor.analysis.launch.settings import launch_flags
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.owners import owner_of
from doctor.analysis.packages import satisfies
from doctor.analysis.releases import runs
from doctor.data.release_index.launch import having, indexed
from doctor.findings import Cause, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import InstallVllm, Remedy
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

cause = Cause(
    "model-too-new",
    __doc__,
    order=350,
    tags=Tag.DEPENDS_ON_RELEASE | Tag.STOPS_LOADING,
    priority=Priority.ARCHITECTURE,
    stage="configuration",
)

# The registry of 0.7.2 is the first with `TransformersModel`.
_WITHOUT_BACKEND = "<0.7.2"


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    if is_built_in(snapshot):
        return
    unreadable = is_unreadable(snapshot)
    if unreadable or launch_flags(snapshot).text("--model-impl") in (None, "auto", "vllm"):
        name = whole_config(snapshot).names("architectures")[0]
        yield _not_built_in(snapshot, name, unreadable, plugin_caveat(snapshot))


@cause.signature(
    "are not supported for now",
    "has no vLLM implementation",
    "was supported in vLLM until",
    "is not compatible with vLLM",
    "Cannot find model module",
    example="ValueError: Model architectures ['Qwen3ForCausalLM'] are not supported for now.",
)
def _unknown_architecture(ctx: MatchContext) -> Match | None:
    of_a_model = ctx.has("architecture", "vLLM", "module", "for now")
    if ctx.says("falling back to Transformers") or not of_a_model:
        return None
    name = ctx.find(r"(?:architectures? \[?|module\. |implementation of )'?([A-Z]\w+)")
    name = name or ctx.find(r"(\w+) has no vLLM") or "this model's architecture"
    if last := ctx.find(r"in vLLM until v?(\d[\d.]*\d)"):
        remedy = Remedy(f"Use vLLM {last}", [InstallVllm(f"=={last}")])
        return Match(f"vLLM dropped {name} after {last}", remedy)
    current = (run[0] for run in runs(having("architectures", name)) if run[-1] == indexed()[-1])
    first = next((version for version in current if version != indexed()[0]), None)
    which = f"vLLM {first} or newer" if first else "a newer vLLM that lists it as supported"
    advice = f"Use {which}. With Docker, pull again: a cached latest may be old"
    remedy = Remedy(advice, [InstallVllm(f">={first}") if first else InstallVllm(newer=True)])
    return Match(f"{ctx.this_vllm} does not implement {name}", remedy)


@cause.signature(
    "Unknown RoPE scaling type",
    "KeyError: 'type'",
    "assert 'factor' in rope_scaling",
    example="ValueError: Unknown RoPE scaling type llama3",
)
def _unknown_rope(ctx: MatchContext) -> Match | None:
    if ctx.says("KeyError") and not ctx.within("rope", "_get_and_verify_max_len", innermost=1):
        return None
    title = f"{ctx.this_vllm} cannot read this model's rope_scaling"
    return Match(title, Remedy("Use a newer vLLM and transformers", [InstallVllm(newer=True)]))


def is_built_in(snapshot: Snapshot) -> bool:
    """Whether this vLLM implements the architecture of the launch's model."""
    names, support = whole_config(snapshot).names("architectures"), snapshot.vllm_support.value
    if not names:
        raise NotKnown("the model's configuration names no architecture")
    if support and support.architectures:
        return not set(names).isdisjoint(support.architectures)
    if (is_listed := by_version(snapshot, "architectures", names[0])) is not None:
        return is_listed
    snapshot.vllm_support.require()
    raise NotKnown("this vLLM's list of architectures could not be read")


def is_unreadable(snapshot: Snapshot) -> bool:
    """Whether neither transformers, vLLM nor the model's own code can read its configuration."""
    return knows_model_type(snapshot) is False and not has_remote_code(snapshot)


def _not_built_in(snapshot: Snapshot, name: str, unreadable: bool, doubt: str | None) -> Finding:
    other = other_releases(snapshot, "architectures", name)
    has_backend = satisfies(version_of(snapshot) or "", _WITHOUT_BACKEND) is not True
    lines = [] if other else [f"No release up to {indexed()[-1]} has it built in"]
    lines.append(
        describe_unknown_type(snapshot)
        if unreadable
        else "vLLM may run it through its Transformers backend, which is slower and fits only some"
        if has_backend
        else "This release has no Transformers backend to fall back on"
    )
    if launch_facts(snapshot).command.container:
        remedy = Remedy(f"Use an image of vllm{other.specifier}" if other else "Use a newer image")
    elif other and snapshot.published:
        remedy = Remedy(f"Use vllm{other.specifier}")
    elif other:
        remedy = Remedy(f"Use vllm{other.specifier}", [InstallVllm()])
    else:
        remedy = Remedy("See the model's page for the vLLM release or plugin that it needs")
    return Finding(
        Severity.error_if((unreadable or not has_backend) and not doubt),
        f"{this_vllm(snapshot)} does not implement {name}"
        + (f": {other.sentence.replace(name, 'it')}" if other else ""),
        tuple(filter(None, [*lines, doubt])),
        remedy,
    )


@cause.inference(
    example="AttributeError: 'ZebraConfig' object has no attribute 'num_attention_heads'",
    priority=Priority.DEPENDENCY,
)
def _unknown_layout(ctx: MatchContext) -> Match | None:
    """Every language model has these sizes. vLLM finds them in a model that it knows."""
    sizes = "num_attention_heads|num_hidden_layers|hidden_size|vocab_size"
    name = ctx.find(rf"'(\w+Config)' object has no attribute '(?:{sizes})'")
    if not name or owner_of(ctx) not in (None, "vllm", "transformers"):
        return None
    advice = "Use a newer vLLM with the transformers that it brings"
    return Match(
        f"{ctx.this_vllm} does not find the sizes in {name}, so it most likely predates the model",
        Remedy(advice, [InstallVllm(newer=True)]),
    )
