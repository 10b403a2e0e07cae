"""Flags that parse, and that vLLM then rejects, alone, together or for this model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from doctor.analysis.launch.arguments import (
    CONFIG,
    MODEL_TAG,
    arguments,
    config_path,
    named_config,
    typed,
)
from doctor.analysis.launch.hardware import taken_gpus
from doctor.analysis.launch.model_config import allows_any_length, context_limits, generates
from doctor.analysis.launch.release import has_trait, serving_of, this_vllm
from doctor.analysis.launch.scheduling import limits_of
from doctor.analysis.launch.settings import (
    BATCH,
    EP,
    GPU_MEMORY_UTILIZATION,
    LENGTH,
    SEQUENCES,
    TP,
    launch_flags,
    settings_of,
)
from doctor.analysis.launch.shape import shape_of
from doctor.data import launch_traits as traits
from doctor.data.flags import USUAL_PORT
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.launch.flag_names import as_positional
from doctor.rules.launch.flag_values import rejected_values
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_AT_LEAST_ONE = (TP, "--pipeline-parallel-size", "--data-parallel-size")
_REASONING, _PARSER = "--enable-reasoning", "--reasoning-parser"


@rule("flag-invalid")
def flag_invalid(snapshot: Snapshot) -> Iterator[Finding]:
    found = list(_config_file(snapshot))
    if snapshot.vllm_parser.value:
        found += [*rejected_values(snapshot), *_model_flag(snapshot), *_companions(snapshot)]
    found += _ranges(snapshot)
    for judge in (_context_length, _batches, _expert_parallelism):
        # The rules about the model say why it is not known.
        with suppress(NotKnown):
            found += judge(snapshot)
    yield from found
    rejection = serving_of(snapshot).rejection.optional()
    explained = any(f.severity is Severity.ERROR for f in found)
    if rejection and not explained and not any(a.problem for a in arguments(snapshot)):
        yield _error(
            f"The parser of {this_vllm(snapshot)} rejects the launch",
            rejection[:600],
            Remedy("Do as it says"),
        )
    snapshot.vllm_parser.require()
    serving_of(snapshot).config_file.optional()


def _error(title: str, line: str, remedy: Remedy) -> Finding:
    return Finding(Severity.ERROR, title, (line,), remedy)


def _config_file(snapshot: Snapshot) -> Iterator[Finding]:
    file = serving_of(snapshot).config_file.value
    if file and file.problem and config_path(snapshot):
        yield _error(
            f"{file.path} cannot be read as a --config file",
            file.problem,
            Remedy("Mend it, or correct the path"),
        )
    named = named_config(snapshot)
    if sum(argument.words[0] == CONFIG for argument in named) > 1:
        yield _error(
            "--config is given more than once", "vLLM takes one file", Remedy("Join the files")
        )
    elif named and not config_path(snapshot) and has_trait(snapshot, traits.CONFIG_BY_ITS_OWN_WORD):
        yield Finding(
            Severity.WARNING,
            f"{this_vllm(snapshot)} does not read the file of {named[0].words[0]}",
            ("It looks for --config as a word of its own",),
            Remedy("Put a space in place of the equals sign", flags=(CONFIG, *named[0].values)),
        )


def _model_flag(snapshot: Snapshot) -> Iterator[Finding]:
    if serving_of(snapshot).command.entry != "serve":
        return
    model = next((a for a in typed(snapshot) if a.words[0] == "--model" and a.values), None)
    flags = snapshot.vllm_parser.require().flags
    if model and has_trait(snapshot, traits.REFUSES_MODEL_FLAG):
        remedy = (
            Remedy("Leave it out", remove=("--model",))
            if MODEL_TAG in launch_flags(snapshot)
            else as_positional(model)
        )
        yield _error(
            "vllm serve refuses --model",
            f"{this_vllm(snapshot)} takes the model as its first word",
            remedy,
        )
    elif MODEL_TAG not in launch_flags(snapshot) and any(
        f.name == MODEL_TAG and f.takes == 1 for f in flags
    ):
        yield _error("The launch names no model", "vllm serve needs one", Remedy("Name it first"))


def _companions(snapshot: Snapshot) -> Iterator[Finding]:
    flags = launch_flags(snapshot)
    for flag, needed in snapshot.vllm_parser.require().requires:
        if flags.switch(flag) and not flags.switch(needed):
            is_switch = any(
                f.name == needed and f.takes == 0 for f in snapshot.vllm_parser.require().flags
            )
            remedy = Remedy(f"Add {needed}, or leave {flag} out", flags=(needed,) * is_switch)
            yield _error(
                f"{flag} requires {needed}", "From validate_parsed_serve_args in this vLLM", remedy
            )
    discards = has_trait(snapshot, traits.DISCARDS_LONE_REASONING_PARSER)
    if discards and flags.text(_PARSER) and not flags.switch(_REASONING):
        yield Finding(
            Severity.WARNING,
            f"{this_vllm(snapshot)} discards {_PARSER} without {_REASONING}",
            ("The reasoning would stay in the content of each answer",),
            Remedy("Give both", flags=(_REASONING,)),
        )


def _ranges(snapshot: Snapshot) -> Iterator[Finding]:
    flags = launch_flags(snapshot)
    share, port = flags.real(GPU_MEMORY_UTILIZATION), flags.real("--port")
    if share is not None and not 0 < share <= 1:
        meant = (GPU_MEMORY_UTILIZATION, f"{share / 100:g}") if 10 <= share <= 100 else ()
        remedy = Remedy(
            "Give a fraction, such as 0.9",
            flags=meant,
            remove=flags.spellings(GPU_MEMORY_UTILIZATION),
        )
        yield _error(
            f"{GPU_MEMORY_UTILIZATION} is {share:g}", "It must be above 0, and at most 1", remedy
        )
    for name in _AT_LEAST_ONE:
        if (size := flags.real(name)) is not None and size < 1:
            yield _error(
                f"{name} is {size:g}", "It counts GPUs", Remedy("Give 1 or more", flags=(name, "1"))
            )
    if port is not None and not 0 <= port < 1 << 16 and not flags.text("--uds"):
        line = "The server cannot bind a port above 65535"
        yield _error(
            f"--port is {port:g}", line, Remedy("Choose another", flags=("--port", str(USUAL_PORT)))
        )


def _context_length(snapshot: Snapshot) -> Iterator[Finding]:
    length, most = settings_of(snapshot).length, context_limits(snapshot)[1]
    if length and length > most and generates(snapshot) and not allows_any_length(snapshot):
        yield Finding(
            Severity.error_if(shape_of(snapshot).familiar),
            f"{LENGTH} is {length:,}, and the model allows {most:,}",
            ("That is from its configuration, with any RoPE scaling that this release applies",),
            Remedy(
                "Lower it. For a longer context, follow the model's own notes on RoPE scaling",
                flags=(LENGTH, str(most)),
            ),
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
        taken_gpus(snapshot)
    if not limits.chunked and limits.tokens < length:
        least, why = (
            length,
            f"Without chunked prefill, a whole context of {length:,} must fit one batch",
        )
    elif limits.tokens < limits.sequences and not adapts:
        least, why = (
            limits.sequences,
            f"It must be at least {SEQUENCES}, which is {limits.sequences}",
        )
    else:
        return
    yield Finding(
        Severity.error_if(BATCH in flags),
        f"{BATCH} {'is' if BATCH in flags else 'probably defaults to'} only {limits.tokens:,}",
        (why,),
        Remedy("Raise it", flags=(BATCH, str(least))),
    )


def _expert_parallelism(snapshot: Snapshot) -> Iterator[Finding]:
    shape = shape_of(snapshot)
    if settings_of(snapshot).splits_experts and shape.familiar and not shape.experts:
        remove = launch_flags(snapshot).spellings(EP)
        yield _error(
            f"{EP} is given for a model without experts",
            "vLLM refuses that",
            Remedy("Leave it out", remove=remove),
        )
