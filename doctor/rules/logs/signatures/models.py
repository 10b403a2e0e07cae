"""Models that cannot be fetched, are not known, or do not split.

The wording is that of vLLM's registry, loaders and layers, huggingface_hub and transformers.
"""

from __future__ import annotations

from math import gcd

from doctor.analysis.logs.context import MatchContext
from doctor.data.history import lifetime
from doctor.findings import Remedy
from doctor.rules.logs.remedies import another_vllm
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

_SIZE = "--tensor-parallel-size"


@signatures.add(
    "model-too-new",
    *("are not supported for now", "has no vLLM implementation", "was supported in vLLM until"),
    *("is not compatible with vLLM", "Cannot find model module"),
)
def unknown_architecture(seen: MatchContext) -> Cause | None:
    if seen.says("falling back to Transformers"):
        return None
    name = seen.find(r"(?:architectures? \[?|module\. |implementation of )'?([A-Z]\w+)")
    name = name or seen.find(r"(\w+) has no vLLM") or "this model's architecture"
    if last := seen.find(r"in vLLM until v?(\d[\d.]*\d)"):
        remedy = another_vllm(seen, f"Use vLLM {last}, in a new venv", f"=={last}")
        return Cause(f"vLLM dropped {name} after {last}", remedy)
    span = lifetime("architectures", name)
    first = span.first if span and not span.last else None
    which = f"vLLM {first} or newer" if first else "a newer vLLM that lists it as supported"
    advice = f"Use {which}, in a new venv. With Docker, pull again: a cached latest may be old"
    remedy = another_vllm(seen, advice, f">={first}" if first else "")
    return Cause(f"{seen.this_vllm} does not implement {name}", remedy)


@signatures.add("model-too-new", "Unknown RoPE scaling type", "KeyError: 'type'")
def unknown_rope(seen: MatchContext) -> Cause | None:
    if seen.says("KeyError") and not seen.within("rope", "_get_and_verify_max_len", innermost=1):
        return None
    title = f"{seen.this_vllm} cannot read this model's rope_scaling"
    return Cause(title, another_vllm(seen, "Use a newer vLLM and transformers, in a new venv"))


signatures.fixed(
    "model-access",
    *("GatedRepoError", "gated repo", "Invalid credentials in Authorization", "Invalid user token"),
    *("You must have access to it and be authenticated", "you are not in the authorized list"),
    title="The model is gated or private, and the launch has no token that may read it",
    remedy=Remedy("Ask for access on the model's page, and give that account's token in HF_TOKEN"),
)
signatures.fixed(
    "model-access",
    *("couldn't connect to 'http", "LocalEntryNotFoundError", "OfflineModeIsEnabled"),
    *("host='huggingface.co'", "Cannot find an appropriate cached snapshot", "CAS service error"),
    *("Too Many Requests for url", "outgoing traffic has been disabled"),
    title="The model is not in the cache, and the Hugging Face Hub cannot be reached",
    remedy=Remedy(
        "Look at the network, HTTPS_PROXY, HF_ENDPOINT and HF_HUB_OFFLINE, or download the model "
        "elsewhere and give its folder"
    ),
)
signatures.fixed(
    "model-access",
    *("Repo id must be in the form", "Repo id must use alphanumeric", "HFValidationError"),
    "Incorrect path_or_model_id",
    title="The model's folder does not exist where vLLM runs, so it was taken for a Hub name",
    remedy=Remedy("Correct the path. In a container, mount the folder and give the path inside it"),
)
signatures.fixed(
    "model-access",
    *("RepositoryNotFoundError", "Repository Not Found", "is not a valid model identifier"),
    *("Invalid repository ID or local directory", "RevisionNotFoundError"),
    *("not a valid git identifier", "Can't load the configuration of", "Can't load tokenizer for"),
    *("No supported config format", "Could not detect config format"),
    *("does not appear to have a file named", "Cannot find any model weights"),
    title="No model with a config.json, tokenizer and weights is found under this name or path",
    remedy=Remedy(
        "Correct the name or path, and see that the download is whole. A private model needs "
        "HF_TOKEN"
    ),
)
signatures.fixed(
    "model-access",
    *("Error while deserializing header", "Consistency check failed: file should be of size"),
    title="A file of the model's weights is incomplete, or is a Git LFS pointer",
    remedy=Remedy("Download the model again"),
)
signatures.fixed(
    "model-access",
    *("contains custom code which must be executed", "requires you to execute the"),
    "consider setting `trust_remote_code",
    title="The model brings code of its own, which vLLM does not run unasked",
    remedy=Remedy(
        "A newer vLLM may have the model built in. Otherwise read that code, and only if you trust "
        "it, pass --trust-remote-code"
    ),
    role=Role.BROAD,
)


@signatures.add("model-access", "Client Error", "Client error '40", role=Role.BROAD)
def refused_by_the_hub(seen: MatchContext) -> Cause | None:
    if not (seen.has("huggingface.co/", "/resolve/main/") or seen.within("hf_raise_for_status")):
        return None
    advice = "Correct the model's name. If it is gated or private, give a token in HF_TOKEN"
    return Cause("The Hugging Face Hub refuses the model's files", Remedy(advice))


@signatures.add("tp-indivisible", "must be divisible by tensor parallel size")
def heads_do_not_split(seen: MatchContext) -> Cause:
    heads, size = seen.number(r"heads \((\d+)\)"), seen.number(r"parallel size \((\d+)\)")
    fitting = next((n for n in range(min(size or 0, 64), 0, -1) if heads and heads % n == 0), None)
    return Cause(
        f"The model's {heads} attention heads do not split over {size} GPUs"
        if fitting
        else "The model's attention heads do not split over this many GPUs",
        Remedy(
            f"Choose a {_SIZE} that divides them. --pipeline-parallel-size takes any number",
            flags=(_SIZE, str(fitting)) if fitting else (),
        ),
    )


@signatures.add(
    "tp-indivisible",
    *("is not divisible by", "not aligned with the quantized weight shape", "% tp_size == 0"),
    *("must divisible by BLOCK", "assert tp_size %", "% self.tp_size == 0", "% group_size == 0"),
    *("% tensor_model_parallel_world", "must be divisible by tp", "must be divisible by ep_size"),
    *("Invalid thread config", "% self.quant_config.group", "divisible by the tensor parallel"),
    "must be divisible by the number of",
)
def shards_do_not_split(seen: MatchContext) -> Cause | None:
    # This stops a start, so a server that came up before was another launch.
    size = None if seen.entry.stage == "serving" else seen.int_setting("tensor_parallel_size")
    if size == 1:
        return None
    shard, block = seen.number(r"= (\d+) is not div"), seen.number(r"by [\w ]+ = (\d+)")
    # The shard must grow by this factor to hold whole blocks.
    factor = block // gcd(shard, block) if shard and block else None
    fitting = size // factor if size and factor and size % factor == 0 else None
    smaller = f"Divide {_SIZE} by {factor}" if factor and factor <= 8 else f"Lower {_SIZE}"
    return Cause(
        "The model's heads or quantized blocks do not split evenly over this many GPUs",
        Remedy(
            f"{smaller}, and give spare GPUs to --pipeline-parallel-size. For a mixture of "
            "experts, --enable-expert-parallel keeps each expert whole",
            flags=(_SIZE, str(fitting)) if fitting else (),
        ),
    )
