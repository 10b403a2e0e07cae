"""Whether the model's files can be had, and whether this vLLM knows its architecture."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.launch.model_config import model_of, whole_config
from doctor.analysis.launch.release import (
    by_history,
    doubt_from_plugins,
    elsewhere,
    serving_of,
    this_vllm,
)
from doctor.analysis.launch.settings import launch_flags
from doctor.analysis.memory.estimate import in_gib
from doctor.analysis.packages import installed, parse_version, requirement_of, satisfies
from doctor.data.history import covered
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.environments import new_venv
from doctor.remedies.packages import install
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.launch_spec import Model, ModelError
from doctor.snapshot.model import Snapshot

_TRUST = "--trust-remote-code"
_USUAL_LOADERS = (None, "auto", "hf", "safetensors", "fastsafetensors", "pt")
_TROUBLES = {
    "no-model": (
        "There is no model {}",
        "Correct the path or the id. A private model needs HF_TOKEN",
    ),
    "no-config": (
        "{} has no config.json",
        "Name the folder that holds it; in the cache, that is under snapshots",
    ),
    "bad-config": ("The config.json of {} is not valid JSON", "Mend it, or download it again"),
    "gated": (
        "{} is gated",
        "Accept its terms on the hub, and set HF_TOKEN to a token of that account",
    ),
    "refused": ("The hub refuses access to {}", "Check HF_TOKEN, and HF_ENDPOINT or the proxy"),
    "offline": (
        "{} is not wholly in the cache, and offline mode is on",
        "Download it first, or unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE",
    ),
    "damaged": (
        "The weights of {} are incomplete",
        "Download them again; in a git clone, run git lfs pull",
    ),
}


@rule("model-access")
def model_access(snapshot: Snapshot) -> Iterator[Finding]:
    model, flags = model_of(snapshot), launch_flags(snapshot)
    loader = flags.text("--load-format")
    # Other loaders read other files, or none.
    reads_weights = loader in _USUAL_LOADERS and "--hf-config-path" not in flags
    trouble = model.trouble
    if trouble and (reads_weights or not model.config):
        yield _troubled(snapshot, model, trouble)
        return
    if (
        reads_weights
        and model.room is not None
        and model.to_download > model.room
        and not serving_of(snapshot).elsewhere
    ):
        yield Finding(
            Severity.ERROR,
            f"The {in_gib(model.to_download)} GiB of {model.name} do not fit the disk",
            (f"The download's folder has {in_gib(model.room)} GiB free",),
            Remedy("Free some room, or put HF_HOME or --download-dir on a larger disk"),
            id="cache-unwritable",
        )
    if _reads_its_config(snapshot) is False and _brings_code(snapshot) and not flags.switch(_TRUST):
        yield Finding(
            Severity.error_if(not doubt_from_plugins(snapshot)),
            "The model brings code of its own, which vLLM does not run unasked",
            ("Its config.json has auto_map, and a model type that is not built in",),
            Remedy("Read that code, and only if you trust it, allow it", flags=(_TRUST,)),
        )
    if reads_weights and not model.has_weights:
        raise NotKnown(f"{model.name} holds no weight files, so it is sized from its configuration")


@rule("model-too-new")
def model_too_new(snapshot: Snapshot) -> Iterator[Finding]:
    config, support = whole_config(snapshot), snapshot.vllm_support.value
    names, doubt = config.names("architectures"), doubt_from_plugins(snapshot)
    if not names:
        raise NotKnown("the model's configuration names no architecture")
    if support and support.architectures:
        built_in = not set(names).isdisjoint(support.architectures)
    elif (by_version := by_history(snapshot, "architectures", names[0])) is not None:
        built_in = by_version
    else:
        snapshot.vllm_support.require()
        raise NotKnown("this vLLM's list of architectures could not be read")
    unreadable = _reads_its_config(snapshot) is False and not _brings_code(snapshot)
    implementation = launch_flags(snapshot).text("--model-impl") or "auto"
    if built_in and unreadable:
        yield _transformers_too_old(snapshot, doubt)
    elif not built_in and (unreadable or implementation in ("auto", "vllm")):
        yield _not_built_in(snapshot, names[0], unreadable, doubt)


def _troubled(snapshot: Snapshot, model: Model, trouble: ModelError) -> Finding:
    title, advice = _TROUBLES[trouble.kind]
    if serving_of(snapshot).elsewhere:
        raise NotKnown(
            f"the model is looked for on this machine, where: {title.format(model.name)}"
        )
    lines = trouble.details
    if trouble.kind == "damaged":
        lines += ("vLLM raises that in vllm/model_executor/model_loader",)
    return Finding(Severity.ERROR, title.format(model.name), lines, Remedy(advice))


def _reads_its_config(snapshot: Snapshot) -> bool | None:
    support, kind = snapshot.vllm_support.value, whole_config(snapshot).text("model_type")
    # Under --deep, a plugin is known by its architectures, and has registered its type with them.
    if not (support and support.model_types and kind) or (
        support.plugins and not doubt_from_plugins(snapshot)
    ):
        return None
    return kind in support.model_types


def _brings_code(snapshot: Snapshot) -> bool:
    return "AutoConfig" in whole_config(snapshot).part("auto_map").values


def _unknown_type(snapshot: Snapshot) -> str:
    kind, transformers = (
        whole_config(snapshot).text("model_type"),
        installed(snapshot).get("transformers"),
    )
    version = f" {transformers.version}" if transformers else ""
    return f"transformers{version} does not know the model type {kind}"


def _not_built_in(snapshot: Snapshot, name: str, unreadable: bool, doubt: str | None) -> Finding:
    other = elsewhere(snapshot, "architectures", name)
    lines = [other[0] if other else f"No release up to {covered()[1]} has it built in"]
    lines.append(
        _unknown_type(snapshot)
        if unreadable
        else "vLLM may run it through its Transformers backend, which is slower and fits only some"
    )
    if serving_of(snapshot).command.container:
        remedy = Remedy(f"Use an image of vllm{other[1]}" if other else "Use a newer image")
    elif other:
        remedy = new_venv(snapshot, f"Use vllm{other[1]}, in a new venv", [f"vllm{other[1]}"])
    else:
        remedy = Remedy("See the model's page for the vLLM release or plugin that it needs")
    return Finding(
        Severity.error_if(unreadable and not doubt),
        f"{this_vllm(snapshot)} does not implement {name}"
        + (f": {other[0].replace(name, 'it')}" if other else ""),
        (*lines[bool(other) :], *filter(None, [doubt])),
        remedy,
    )


def _transformers_too_old(snapshot: Snapshot, doubt: str | None) -> Finding:
    written_by = parse_version(whole_config(snapshot).text("transformers_version"))
    demand, present = (
        requirement_of(snapshot, "vllm", "transformers"),
        installed(snapshot).get("transformers"),
    )
    version = written_by.base_version if written_by else ""
    remedy = Remedy("Install a transformers that knows it, or a newer vLLM, which brings one")
    is_newer = version and present and satisfies(present.version, f"<{version}")
    if is_newer and (not demand or satisfies(version, demand.specifier)):
        remedy = install(
            snapshot,
            f"Install transformers {version}, which wrote this configuration",
            {"transformers": f"=={version}"},
        )
    lines = ("vLLM has the architecture, and leaves it to transformers to read config.json",)
    return Finding(
        Severity.error_if(not doubt),
        _unknown_type(snapshot),
        (*lines, *filter(None, [doubt])),
        remedy,
        id="transformers-too-old",
    )
