"""A flag has a value that vLLM rejects, alone or with the other flags.

Seen as: `invalid choice`, `invalid loads value`, `is greater than the derived max_model_len`
Remedy: the corrected flag, where enough is known to write it.
Source: `vllm/engine/arg_utils.py`, and vLLM's configuration classes.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from doctor.analysis.json_values import as_json
from doctor.analysis.launch.arguments import (
    CONFIG,
    MODEL_TAG,
    arguments,
    cli_arguments,
    config_path,
    named_config,
)
from doctor.analysis.launch.hardware import launch_gpus
from doctor.analysis.launch.model_config import allows_any_length, context_limits, generates
from doctor.analysis.launch.release import (
    has_trait,
    launch_facts,
    this_vllm,
)
from doctor.analysis.launch.scheduling import limits_of
from doctor.analysis.launch.settings import (
    BATCH,
    EP,
    GPU_MEMORY_UTILIZATION,
    LENGTH,
    SEQUENCES,
    launch_flags,
    settings_of,
    written_flags,
)
from doctor.analysis.launch.shape import shape_of
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.options import FLAG_IN_TEXT
from doctor.causes.host import port_in_use
from doctor.causes.launch._flag_values import (
    AT_LEAST_ONE,
    invalid,
    out_of_bounds,
    rejected_values,
    unregistered,
)
from doctor.data import launch_traits as traits
from doctor.data.flags import USUAL_PORT
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import PassGpus, Remedy, RemoveArgument, SetFlag
from doctor.remedies.flags import (
    as_model_flag,
    as_positional,
    remove_flag,
    state_yarn_length,
)
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.symptoms.flags import AS_IT_SAYS, SEE_HELP, named_options, refused_options

cause = Cause(
    "flag-invalid",
    __doc__,
    order=330,
    tags=Tag.DEPENDS_ON_RELEASE | Tag.STOPS_LOADING,
    priority=Priority.FLAG,
)

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""What `--max-lora-rank` takes. From `LoRAConfig`."""
_PARSER = "--reasoning-parser"
_REASONING = "--enable-reasoning"


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    judges = [_gpu_request, _config_file]
    if snapshot.vllm_parser.value:
        judges += [rejected_values, unregistered, _model_flag, _required_flags, out_of_bounds]
    judges += [_ranges, _adapter_rank, _context_length, _batches, _expert_parallelism]
    found: list[Finding] = []
    for judge in judges:
        # The rules about the model say why it is not known, and the end of this one why a value is.
        with suppress(NotKnown):
            found.extend(judge(snapshot))
    yield from found
    rejection = launch_facts(snapshot).rejection.optional()
    explained = any(f.severity is Severity.ERROR for f in found)
    if rejection and not explained and not any(a.problem for a in arguments(snapshot)):
        yield invalid(
            f"The parser of {this_vllm(snapshot)} rejects the launch",
            rejection[:600],
            Remedy("Do as it says"),
        )
    snapshot.vllm_parser.require()
    launch_facts(snapshot).config_file.optional()
    if values := [argument.unknown for argument in arguments(snapshot) if argument.unknown]:
        raise NotKnown(f"the file leaves {', '.join(dict.fromkeys(values))} open")


@cause.rule("launch", order=515)
def check_address(snapshot: Snapshot) -> Iterator[Finding]:
    yield from port_in_use.unbindable(snapshot, "privileged", "foreign")


@cause.signature(
    "error: argument",
    "ArgumentError: argument",
    "ArgumentTypeError",
    example="vllm serve: error: argument --seed: invalid int value: 'x'",
)
def _invalid_value(ctx: MatchContext) -> Match | None:
    # Python says the same of a function's argument.
    if ctx.entry.exception == "TypeError":
        return None
    flag = ctx.find(FLAG_IN_TEXT)
    if ctx.has("loads", "JSON", "nullable_kvs"):
        given = ctx.find(r"(?:loads value: |Value )(.{1,2000}?)(?: cannot be converted|$)")
        value = as_json(given or "")
        return Match(
            f"{flag or 'A flag'} takes JSON, and its value is not",
            Remedy(
                "Write it with double quotes inside, and single quotes around it for the shell",
                [SetFlag(flag, value)] if flag and value else [],
            ),
        )
    if ctx.has("invalid choice"):
        return _logged_choice(ctx, flag or "The command")
    return Match(f"{flag or 'A flag'} has no valid value", Remedy(f"Correct it. {SEE_HELP}"))


@cause.signature(
    "invalid tool call parser",
    "invalid reasoning parser",
    "parser '",
    example="KeyError: invalid tool call parser: qwen",
)
def _unknown_parser(ctx: MatchContext) -> Match | None:
    if not ctx.says("invalid", "not found"):
        return None
    kind = "reasoning" if ctx.says("reasoning") else "tool-call"
    return _logged_choice(ctx, f"--{kind}-parser")


@cause.signature(
    "is greater than the derived max_model_len",
    example="ValueError: max_model_len (9000) is greater than the derived max_model_len (n=8192)",
)
def _longer_than_the_model(ctx: MatchContext) -> Match:
    most = ctx.find(r"derived max_model_len \(\w+=(\d+)")
    return Match(
        "--max-model-len is more than the model's configuration allows",
        Remedy(
            "Lower it. For a longer context, follow the model's own notes on RoPE scaling",
            [SetFlag("--max-model-len", most)] if most else [],
        ),
    )


@cause.signature(
    "is smaller than max_model_len",
    "must be greater than or equal to max_num_seqs",
    "is larger than max_num_batched_tokens",
    example="ValueError: max_num_batched_tokens (512) is smaller than max_model_len (4096).",
)
def _batch_is_too_small(ctx: MatchContext) -> Match:
    least = ctx.find(r"(?:max_model_len|max_num_seqs|per_mm_item) \((\d+)\)")
    return Match(
        "--max-num-batched-tokens is too small for the other settings",
        Remedy("Raise it", [SetFlag("--max-num-batched-tokens", least)] if least else []),
    )


@cause.signature(
    "is greater than max_lora_rank",
    example="ValueError: LoRA rank 48 is greater than max_lora_rank 16.",
)
def _rank_is_too_high(ctx: MatchContext) -> Match:
    rank = ctx.number(r"LoRA rank (\d+)") or 0
    enough = next((choice for choice in _LORA_RANKS if 0 < rank <= choice), None)
    return Match(
        "An adapter's rank is above --max-lora-rank",
        Remedy("Raise it", [SetFlag("--max-lora-rank", str(enough))] if enough else []),
    )


@cause.signature(
    "(s) may be provided in one",
    example="ValueError: At most 1 image(s) may be provided in one request.",
)
def _too_many_items(ctx: MatchContext) -> Match:
    kind = ctx.find(r"At most \d+ (\w+)\(s\)") or "item"
    advice = f"Send fewer, or raise the limit for {kind} in --limit-mm-per-prompt"
    return Match(f"A request has more {kind}s than --limit-mm-per-prompt allows", Remedy(advice))


@cause.signature(
    "No adapter found for",
    example='ValueError: Loading lora ["a failed: No adapter found for /models/a"]',
)
def _adapters_as_a_list(ctx: MatchContext) -> Match | None:
    found = re.search(
        r"""Loading lora \[?["'{[](\S+) failed: No adapter found for ([^\s"'\],]+)""", ctx.text
    )
    if not found:
        return None
    return Match(
        "The brackets and quotes in --lora-modules became part of an adapter's name and path",
        Remedy(
            "Give each adapter as NAME=PATH, with spaces between them",
            [SetFlag("--lora-modules", "{}={}".format(found[1].strip("\"'"), found[2]))],
        ),
    )


@cause.signature(
    "the following arguments are required",
    "validation error for",
    "validation errors for",
    example="vllm serve: error: the following arguments are required: model_tag",
    role=Role.GENERIC,
    priority=Priority.VALIDATION,
)
def _rejected_by_a_parser(ctx: MatchContext) -> Match | None:
    """argparse and pydantic check these for vLLM, so its own source does not have the words."""
    if ctx.says("validation error"):
        # pydantic wraps every error of a configuration, and checks the server's requests too.
        of_a_field = ctx.has("Input should be", "Unexpected keyword argument", "Invalid JSON")
        if not (of_a_field and ctx.find(r"errors? for (?!Vllm)(\w+Config)\b")):
            return None
    field = ctx.find(r"for \w+Config ([a-z][a-z_]+) Input")
    what = f"--{field.replace('_', '-')}" if field else "the launch's arguments"
    rest = ctx.text.removeprefix(ctx.entry.text).strip()[:300] if field else ""
    return Match(f"{ctx.this_vllm} rejects {what}", AS_IT_SAYS, (rest,) if rest else ())


cause.inference(
    example="TypeError: Error: --enable-auto-tool-choice requires --tool-call-parser",
    role=Role.GENERIC,
)(refused_options)
cause.inference(
    example="ValueError: --enable-zebra is not supported with --enforce-eager.",
    example_frame="vllm/config/vllm.py:verify",
    priority=Priority.VALIDATION,
)(named_options)


def _logged_choice(ctx: MatchContext, flag: str) -> Match:
    value = ctx.find(r"(?:invalid choice|(?<!-)parser):? '?([\w./-]+)")
    advice = "Choose one of those listed, or use a newer vLLM that has it"
    instead = []
    if (flag, value) == ("--reasoning-parser", "qwen3"):
        advice = "The qwen3 parser came with vLLM 0.9.0. Before it, deepseek_r1 reads the same tags"
        instead = [SetFlag(flag, "deepseek_r1")]
    title = f"{flag} of {ctx.this_vllm} does not take {value or 'this value'}"
    return Match(title, Remedy(advice, instead))


def _required_flags(snapshot: Snapshot) -> Iterator[Finding]:
    flags = launch_flags(snapshot)
    for flag, needed in snapshot.vllm_parser.require().requires:
        if flags.switch(flag) and not flags.switch(needed):
            is_switch = any(
                f.name == needed and f.takes == 0 for f in snapshot.vllm_parser.require().flags
            )
            remedy = Remedy(
                f"Add {needed}, or leave {flag} out", [SetFlag(needed)] if is_switch else []
            )
            yield invalid(
                f"{flag} requires {needed}", "From validate_parsed_serve_args in this vLLM", remedy
            )
    discards = has_trait(snapshot, traits.DISCARDS_LONE_REASONING_PARSER)
    if discards and flags.text(_PARSER) and not flags.switch(_REASONING):
        yield Finding(
            Severity.WARNING,
            f"{this_vllm(snapshot)} discards {_PARSER} without {_REASONING}",
            ("The reasoning would stay in the content of each answer",),
            Remedy("Give both", [SetFlag(_REASONING)]),
        )


def _adapter_rank(snapshot: Snapshot) -> Iterator[Finding]:
    """Source: `PEFTHelper.validate_legal`, and the default and choices in `LoRAConfig`."""
    flags, adapters = launch_flags(snapshot), launch_facts(snapshot).adapters.value or ()
    adapter = max(adapters, key=lambda adapter: adapter.rank or 0, default=None)
    most = flags.count("--max-lora-rank") or 16
    if adapter and adapter.rank and adapter.rank > most and flags.switch("--enable-lora"):
        enough = [str(rank) for rank in _LORA_RANKS if rank >= max(adapter.rank, 16)]
        yield invalid(
            f"The adapter {adapter.name} has rank {adapter.rank}, and --max-lora-rank is {most}",
            "vLLM raises that in vllm/lora/peft_helper.py",
            Remedy("Allow its rank", [SetFlag("--max-lora-rank", rank) for rank in enough[:1]]),
        )


def _ranges(snapshot: Snapshot) -> Iterator[Finding]:
    flags = written_flags(snapshot)
    utilization, port = flags.real(GPU_MEMORY_UTILIZATION), flags.real("--port")
    if utilization is not None and not 0 < utilization <= 1:
        remedy = remove_flag(snapshot, GPU_MEMORY_UTILIZATION, "Give a fraction, such as 0.9")
        if 10 <= utilization <= 100:
            meant = SetFlag(GPU_MEMORY_UTILIZATION, f"{utilization / 100:g}")
            remedy = Remedy(remedy.summary, [meant, *remedy.actions])
        yield invalid(
            f"{GPU_MEMORY_UTILIZATION} is {utilization:g}",
            "It must be above 0, and at most 1",
            remedy,
        )
    for name in AT_LEAST_ONE:
        if (size := flags.real(name)) is not None and size < 1:
            yield invalid(
                f"{name} is {size:g}",
                "It counts GPUs",
                Remedy("Give 1 or more", [SetFlag(name, "1")]),
            )
    if port is not None and not 0 <= port < 1 << 16 and not flags.text("--uds"):
        line = "The server cannot bind a port above 65535"
        yield invalid(
            f"--port is {port:g}",
            line,
            Remedy("Choose another", [SetFlag("--port", str(USUAL_PORT))]),
        )


def _expert_parallelism(snapshot: Snapshot) -> Iterator[Finding]:
    shape = shape_of(snapshot)
    if settings_of(snapshot).splits_experts and shape.familiar and not shape.experts:
        yield invalid(
            f"{EP} is given for a model without experts",
            "vLLM refuses that",
            remove_flag(snapshot, EP, "Leave it out"),
        )


def _batches(snapshot: Snapshot) -> Iterator[Finding]:
    flags = launch_flags(snapshot)
    length = settings_of(snapshot).length or context_limits(snapshot)[0]
    limits = limits_of(snapshot, length)
    adapts = (
        SEQUENCES not in flags and has_trait(snapshot, traits.FITS_SEQUENCES_TO_BATCH) is not False
    )
    if not generates(snapshot):
        return
    if BATCH not in flags:
        # The default depends on the GPU, and some models raise it.
        launch_gpus(snapshot)
    if not limits.chunked and limits.tokens < length:
        least = length
        why = f"Without chunked prefill, a whole context of {length:,} must fit one batch"
    elif limits.tokens < limits.sequences and not adapts:
        least = limits.sequences
        why = f"It must be at least {SEQUENCES}, which is {least}"
    else:
        return
    yield Finding(
        Severity.error_if(BATCH in flags),
        f"{BATCH} {'is' if BATCH in flags else 'probably defaults to'} only {limits.tokens:,}",
        (why,),
        Remedy("Raise it", [SetFlag(BATCH, str(least))]),
    )


def _gpu_request(snapshot: Snapshot) -> Iterator[Finding]:
    container = launch_facts(snapshot).command.container
    if container and container.gpus and container.gpus_problem:
        remedy = Remedy("Write it as Docker reads it", [PassGpus(container.gpus)])
        yield invalid("Docker does not take this --gpus", container.gpus_problem, remedy)


def _config_file(snapshot: Snapshot) -> Iterator[Finding]:
    file = launch_facts(snapshot).config_file.value
    if file and file.problem and config_path(snapshot):
        yield invalid(
            f"{file.path} cannot be read as a --config file",
            file.problem,
            Remedy("Mend it, or correct the path"),
        )
    named = named_config(snapshot)
    if sum(argument.words[0] == CONFIG for argument in named) > 1:
        yield invalid(
            "--config is given more than once", "vLLM takes one file", Remedy("Join the files")
        )
    elif named and not config_path(snapshot) and has_trait(snapshot, traits.CONFIG_BY_ITS_OWN_WORD):
        yield Finding(
            Severity.WARNING,
            f"{this_vllm(snapshot)} does not read the file of {named[0].words[0]}",
            ("It looks for --config as a word of its own",),
            Remedy("Put a space in place of the equals sign", [SetFlag(CONFIG, named[0].values)]),
        )


def _context_length(snapshot: Snapshot) -> Iterator[Finding]:
    length, most = settings_of(snapshot).length, context_limits(snapshot)[1]
    if length and length > most and generates(snapshot) and not allows_any_length(snapshot):
        yield Finding(
            Severity.error_if(shape_of(snapshot).familiar),
            f"{LENGTH} is {length:,}, and the model allows {most:,}",
            ("That is from its configuration, with any RoPE scaling that this release applies",),
            state_yarn_length(snapshot)
            or Remedy(
                "Lower it. For a longer context, follow the model's own notes on RoPE scaling",
                [SetFlag(LENGTH, str(most))],
            ),
        )


def _model_flag(snapshot: Snapshot) -> Iterator[Finding]:
    entry, given = launch_facts(snapshot).command.entry, launch_flags(snapshot)
    if entry == "module" and "--model" not in given and (name := given.text(MODEL_TAG)):
        # From 0.10.0 to 0.36.0 its parser takes the word, and only `vllm serve` reads it.
        why = "It would serve vLLM's default model. The official image runs it up to v0.11.0"
        yield invalid("The api_server module reads only --model", why, as_model_flag(name))
    if entry != "serve":
        return
    model = next((a for a in cli_arguments(snapshot) if a.words[0] == "--model" and a.values), None)
    flags = snapshot.vllm_parser.require().flags
    if model and has_trait(snapshot, traits.REFUSES_MODEL_FLAG):
        remedy = (
            Remedy("Leave it out", [RemoveArgument("--model")])
            if MODEL_TAG in launch_flags(snapshot)
            else as_positional(model)
        )
        yield invalid(
            "vllm serve refuses --model",
            f"{this_vllm(snapshot)} takes the model as its first word",
            remedy,
        )
    elif MODEL_TAG not in launch_flags(snapshot) and any(
        f.name == MODEL_TAG and f.takes == 1 for f in flags
    ):
        yield invalid("The launch names no model", "vllm serve needs one", Remedy("Name it first"))
