"""The checkpoint's tensors, or its configuration, do not fit the model that vLLM builds.

Plain `preflight` judges the common families by their headers. `--deep` has vLLM load every tensor,
and names those that are missing, unexpected or of the wrong shape.

Seen as: `There is no module or parameter named`, `weights were not initialized from checkpoint`
Remedy: merge the adapter, save the model again, or mend config.json; the finding says which.
Source: `AutoWeightsLoader` in `vllm/model_executor/models/utils.py`, and vLLM's default loader.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from doctor.analysis.launch.checkpoint import Fault, adapter_faults, fault_in_names, header_faults
from doctor.analysis.launch.model_config import model_of, reads_usual_weights, whole_config
from doctor.analysis.launch.release import launch_facts
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.options import states_a_limit
from doctor.analysis.logs.refusals import refusal_of
from doctor.analysis.logs.stages import calls, stage_of
from doctor.analysis.packages import installed_if_known, parse_version
from doctor.analysis.rehearsal import failed_stage, require_whole
from doctor.data.stages import READ_MODEL_FILES, READS_TENSORS
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, Run
from doctor.remedies.next_step import next_step
from doctor.remedies.refusals import or_a_later_release
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.snapshot.rehearsal import Mismatch, Names
from doctor.snapshot.trials import Trial

cause = Cause(
    "checkpoint-mismatch",
    __doc__,
    order=405,
    tags=Tag.STOPS_LOADING,
    priority=Priority.CHECKPOINT,
    stage="weights",
)

_SHOWN = 3
_MTP = re.compile(r"\bmtp|MTP|eh_proj|shared_head|[eh]norm")
_TENSOR = re.compile(r"\.(?:\w*weight\w*|bias)$|\b(?:layers|blocks|h)\.\d+\.")
_QUANTIZED = re.compile(
    r"[._](?:qweight|qzeros|g_idx|weight_scale\w*|weight_packed|input_scale|absmax|quant_map)$"
)
_LOST_MTP = (
    "The checkpoint has no MTP head, which fine-tuning and merging drop. Leave "
    "--speculative-config out, or copy those tensors from the base model"
)
_OF_WRONG_DATA = (
    "AssertionError", "AttributeError", "IndexError", "KeyError", "RuntimeError", "TypeError",
    "ValueError",
)  # fmt: skip
_READS_AN_ADAPTER = (
    "from_local_checkpoint", "from_lora_tensors", "parse_fine_tuned_lora_name", "validate_legal",
    "set_lora", "activate_adapter", "create_merged_loras", "pack", "from_local_dir",
)  # fmt: skip
_SAVE_AGAIN = "Save or download it again, and use the config.json that came with these weights"


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    serving, rehearsal = launch_facts(snapshot), snapshot.rehearsal.value
    faults: list[Fault] = []
    with suppress(NotKnown):
        # vLLM's own word outranks the headers'.
        if reads_usual_weights(snapshot) and not (rehearsal and rehearsal.passed("checkpoint")):
            faults += header_faults(snapshot)
    stage = failed_stage(snapshot)
    if stage and rehearsal and rehearsal.mismatch:
        yield _rehearsed(snapshot, stage, rehearsal.mismatch, faults)
        faults = faults if stage.subject == "draft" else faults[1:]
    yield from map(_finding, faults)
    for adapter in serving.adapters.value or ():
        yield from map(_finding, adapter_faults(snapshot, adapter))
    if snapshot.deep:
        if rehearsal := snapshot.rehearsal.optional():
            require_whole(rehearsal)
    elif not faults and model_of(snapshot).config:
        who = "only a rehearsal in the image" if serving.command.container else "only --deep"
        who += (
            ", once it is installed,"
            if snapshot.published and not serving.command.container
            else ""
        )
        raise NotKnown(
            f"{who} can tell whether vLLM builds this model, takes each of its tensors, and "
            "loads its tokenizer and chat template"
        )


@cause.signature(
    "no module or parameter named",
    "Attempted to load nested weight",
    example="ValueError: There is no module or parameter named 'base_model' in LlamaForCausalLM",
    role=Role.GENERIC,
)
def _unexpected(ctx: MatchContext) -> Match:
    return _no_place_for(ctx, ctx.find(r"(?:named|weight) '([\w.]+)'") or "", ".model.")


@cause.signature(
    "KeyError: '",
    example="KeyError: 'base_model.model.lm_head.weight'",
    example_frame="vllm/model_executor/models/llama.py:load_weights",
    role=Role.GENERIC,
)
def _not_a_parameter(ctx: MatchContext) -> Match | None:
    name = ctx.find(r"KeyError: '(\w+\.[\w.]+)(?:'|$)")
    # With no frames, the key itself has to look like a tensor's name.
    by_name = name and not ctx.entry.frames and _TENSOR.search(name)
    is_quantized = name and _QUANTIZED.search(name)
    if not (name and (by_name or is_quantized or ctx.within("load_weights", innermost=1))):
        return None
    return _no_place_for(ctx, name)


def _no_place_for(ctx: MatchContext, name: str, suffix: str = "") -> Match:
    fault = fault_in_names([name + suffix])
    advice = fault.advice if fault else _advice(ctx.snapshot)
    if _QUANTIZED.search(name) and not fault:
        advice = (
            "vLLM built this layer unquantized, or for another format. See that "
            "quantization_config in config.json describes these weights, its ignore list too. "
            "Otherwise use another quantization of the model, or a newer vLLM"
        )
    what = f"the checkpoint's {name}" if name else "one of the checkpoint's tensors"
    return Match(f"{ctx.this_vllm} has no place for {what}", Remedy(advice))


@cause.signature(
    "were not initialized from checkpoint",
    "weights missing from checkpoint",
    example="ValueError: Following weights were not initialized from checkpoint: {'lm_head'}",
    role=Role.GENERIC,
)
def _missing(ctx: MatchContext) -> Match:
    advice = _LOST_MTP if _MTP.search(ctx.text) else _advice(ctx.snapshot)
    return Match("The checkpoint lacks weights that the model needs", Remedy(advice))


@cause.signature(
    "AssertionError",
    "exceeds dimension size",
    "must match the size of tensor",
    "size mismatch for",
    "in loading state_dict",
    "loaded_weight",
    example="AssertionError: Attempted to load weight (torch.Size([8])) into parameter",
    example_frame="vllm/model_executor/model_loader/weight_utils.py:default_weight_loader",
    role=Role.GENERIC,
)
def _misshapen(ctx: MatchContext) -> Match | None:
    # Of vLLM's code, only a loader narrows a tensor by the sizes in config.json.
    by_words = not ctx.entry.frames and ctx.says(
        "exceeds dimension", "to load weight", "loaded_weight"
    )
    in_a_loader = ctx.within("weight_loader", "_parallel_weight", "load_qkv_weight", innermost=1)
    if not (by_words or in_a_loader or ctx.says("size mismatch for", "in loading state_dict")):
        return None
    if ctx.within("vocab_parallel_embedding", innermost=1) or ctx.says("org_vocab_size"):
        advice = "If tokens were added, set vocab_size in config.json to the embedding's rows"
        return Match("The checkpoint's embedding is not of the configured size", Remedy(advice))
    title = "A tensor of the checkpoint has another shape than the model's parameter"
    return Match(title, Remedy(_advice(ctx.snapshot)))


@cause.signature(
    "expected target modules in",
    "must match the size of tensor",
    example="ValueError: While loading LoRA, expected target modules in {'q_proj'} but received",
    role=Role.GENERIC,
)
def _adapter_of_another_model(ctx: MatchContext) -> Match | None:
    if not (ctx.says("target modules") or ctx.within("set_lora", innermost=1)):
        return None
    advice = "Serve it with the model that it was trained on, or merge it into that model"
    return Match("A LoRA adapter does not fit this model's layers", Remedy(advice))


@cause.signature(
    "KeyError",
    "AssertionError",
    example="KeyError: \"Missing required keys in `rope_parameters` for 'rope_type'='yarn'\"",
    example_frame="transformers/modeling_rope_utils.py:_check_received_keys",
    role=Role.GENERIC,
)
def _unreadable_configuration(ctx: MatchContext) -> Match | None:
    if ctx.within("modeling_rope_utils", "rope_scaling[", innermost=1):
        advice = (
            "Give rope_scaling or rope_parameters each key that its type needs, such as factor. "
            "If the model came so, it needs a newer vLLM"
        )
        return Match("The model's RoPE settings lack a key that is required", Remedy(advice))
    if ctx.within("get_hf_text_config", innermost=1):
        advice = (
            "It was likely saved by a newer transformers. Take config.json from the base model, "
            "or serve it with a newer vLLM"
        )
        return Match("The text_config in the model's config.json cannot be read", Remedy(advice))
    return None


@cause.inference(
    example="json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
    example_frame="vllm/transformers_utils/config.py:get_config",
    priority=Priority.DEFAULT,
)
def _not_json(ctx: MatchContext) -> Match | None:
    """Python's `json`, and serde in `tokenizers`."""
    found = re.search(r"line (\d+) column (\d+)", ctx.text)
    if not (ctx.says("is not a valid JSON file") or (found and stage_of(ctx) in READ_MODEL_FILES)):
        return None
    if ctx.within("httpx/", "requests/", innermost=4):
        return None
    file = ctx.log.find(r"file at '([^']+)'", "is not a valid JSON file")
    at_its_start = not found or (found[1] == "1" and int(found[2]) <= 1)
    state = "is empty, a Git LFS pointer, or no JSON" if at_its_start else "is cut off or damaged"
    remedy = Remedy("Download it again; in a clone, run git lfs pull")
    if at_its_start and not file:
        remedy = Remedy(
            f"{remedy.summary}. In the model's folder, this lists the files that are no JSON",
            [Run(("grep", "-rL", "--include=*.json", "^[[{]", "."))],
        )
    return Match(f"{file or 'A JSON file of the model'} {state}", remedy)


@cause.inference(
    example="IndexError: narrow() cannot be applied to a 0-dim tensor.",
    example_frame="vllm/model_executor/layers/linear.py:weight_loader",
)
def _raised_in_a_loader(ctx: MatchContext) -> Match | None:
    """A loader's own code is the same for every checkpoint of a model, so the files differ."""
    frames, refusal = ctx.entry.frames, refusal_of(ctx)
    if not frames and refusal:
        frames = (refusal.frame,)
    if frames and ctx.entry.exception not in (None, *_OF_WRONG_DATA):
        return None
    said = refusal.evidence if refusal else ()
    if any("lora" in f.path and calls(f, _READS_AN_ADAPTER) for f in frames[-3:]):
        advice = (
            "Serve it with the model that it was trained on, and with only LoRA weights in it. "
            "Failing that, merge it into that model"
        )
        title = f"{ctx.this_vllm} cannot take this adapter's weights or settings"
        return Match(title, or_a_later_release(ctx, refusal, advice), said)
    if any(calls(frame, READS_TENSORS) for frame in frames[-3:]):
        title = f"A tensor of the checkpoint does not fit the loader of {ctx.this_vllm}"
        return Match(title, next_step(ctx, "weights", _advice(ctx.snapshot)), said)
    return None


@cause.inference(
    example="ValueError: Unsupported activation: gelu. Only silu is supported for now.",
    example_frame="vllm/model_executor/models/llama.py:__init__",
    role=Role.GENERIC,
    priority=Priority.VALIDATION,
)
def _refused_by_the_model(ctx: MatchContext) -> Match | None:
    refusal = refusal_of(ctx)
    if not refusal or refusal.site.exception == "AssertionError":
        return None
    in_a_model = re.match(
        r"model_executor/(?:models/|layers/rotary)|models/\w+/(?:\w+/)?model", refusal.site.module
    )
    of_its_settings = states_a_limit(ctx.entry.text) or ctx.says("config", "Unknown")
    if not (in_a_model and of_its_settings and refusal.site.function in ("__init__", "get_rope")):
        return None
    return Match(
        f"{ctx.this_vllm} cannot build the model as its config.json describes it",
        or_a_later_release(ctx, refusal, "Compare config.json with that of the base model"),
        refusal.evidence,
    )


def _finding(fault: Fault) -> Finding:
    return Finding(Severity.ERROR, fault.title, fault.evidence, Remedy(fault.advice))


def _rehearsed(
    snapshot: Snapshot, stage: Trial, mismatch: Mismatch, faults: list[Fault]
) -> Finding:
    kinds = {
        "Missing": mismatch.missing,
        "Unexpected": mismatch.unexpected,
        "Of the wrong shape": mismatch.misshapen,
    }
    named = [f"{kind}: {_some(names)}" for kind, names in kinds.items() if names.count]
    what = "draft model's checkpoint" if stage.subject == "draft" else "checkpoint"
    fault = Fault(f"The {what} does not fit the model that vLLM builds", (), _advice(snapshot))
    if stage.subject != "draft":
        fault = next(iter(faults), fault_in_names(mismatch.unexpected.names) or fault)
    elif any(map(_MTP.search, mismatch.missing.names)):
        fault = fault._replace(advice=_LOST_MTP)
    evidence = (*named, f"In a rehearsal, {stage.name}: {stage.reason}", *stage.detail[1:])
    finding = _finding(fault._replace(evidence=(*evidence, *fault.evidence)))
    return replace(finding, trial=stage, subject=f"{stage.name}: {stage.reason}")


def _some(tensors: Names) -> str:
    more = f", and {tensors.count - _SHOWN:,} more" if tensors.count > _SHOWN else ""
    return ", ".join(tensors.names[:_SHOWN]) + more


def _advice(snapshot: Snapshot) -> str:
    """transformers renames tensors and settings from one release to another."""
    with suppress(NotKnown):
        saved = parse_version(whole_config(snapshot).text("transformers_version"))
        installed = installed_if_known(snapshot).get("transformers")
        here = installed and parse_version(installed.version)
        if saved and here and saved.release[:2] > here.release[:2]:
            return (
                f"It was saved by transformers {saved}, and this environment has {here}. Save it "
                "again with that one, or serve it with a newer vLLM"
            )
    return _SAVE_AGAIN
