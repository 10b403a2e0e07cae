"""What keeps a model from being split over a number of GPUs."""

from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

from doctor.analysis.launch.model_config import text_config
from doctor.analysis.launch.precision import QuantFormat, quant_format_of
from doctor.analysis.launch.release import has_trait
from doctor.analysis.launch.settings import Settings, launch_flags
from doctor.analysis.launch.shape import Shape, shape_of
from doctor.analysis.memory.weights import Part, unquantized_fraction
from doctor.data.launch_traits import REFINES_FP8_BLOCKS
from doctor.snapshot.model import Snapshot

_LINEAR = "vllm/model_executor/layers/linear.py"
_EXPERTS = "vllm/model_executor/layers/fused_moe"
_QUANTIZATION = "vllm/model_executor/layers/quantization"
_VOCABULARY_STEP, _LEAST_GROUP = 64, 32


class UnevenSplit(NamedTuple):
    """A dimension of the model that does not divide by a parallel size."""

    what: str
    consequence: str
    certain: bool
    in_experts: bool = False


def uneven_splits(snapshot: Snapshot, settings: Settings) -> list[UnevenSplit]:
    shape, quant = shape_of(snapshot), quant_format_of(snapshot)
    found = [*_heads(shape, settings.tp), *_widths(shape, settings), *_experts(snapshot, settings)]
    if quant and quant.group and not found:
        found += _groups(snapshot, shape, quant, settings)
    # Of an unfamiliar model, only what vLLM checks for every model is certain.
    return [
        m if shape.familiar or "attention heads" in m.what else m._replace(certain=False)
        for m in found
    ]


def working_sizes(snapshot: Snapshot, settings: Settings, most: int) -> list[int]:
    """The tensor parallel sizes up to `most` that the model splits over evenly."""
    sizes = range(1, min(most, shape_of(snapshot).heads, 512) + 1)
    return [tp for tp in sizes if not uneven_splits(snapshot, settings._replace(tp=tp))]


def _raised(place: str) -> str:
    return f"vLLM raises that in {place}"


def _heads(shape: Shape, tp: int) -> Iterator[UnevenSplit]:
    if shape.heads % tp:
        what = f"{shape.heads} attention heads do not divide by {tp}"
        yield UnevenSplit(what, _raised("ModelConfig.verify_with_parallel_config"), True)
    elif not shape.latent and max(shape.kv_heads, tp) % min(shape.kv_heads, tp):
        what = f"{shape.kv_heads} KV heads neither divide by {tp} nor go into it"
        yield UnevenSplit(what, _raised(f"the model's attention, or else {_LINEAR}"), True)
    for count in shape.recurrent.heads if shape.recurrent else ():
        if count % tp:
            what = f"{count} heads of the recurrent layers do not divide by {tp}"
            yield UnevenSplit(what, _raised("vllm/model_executor/layers/mamba"), True)


def _widths(shape: Shape, settings: Settings) -> Iterator[UnevenSplit]:
    tp = settings.tp
    if shape.dense_layers and shape.dense_width % tp:
        what = f"The MLP is {shape.dense_width} wide, which does not divide by {tp}"
        yield UnevenSplit(what, _raised(_LINEAR), True)
    if (padded := -(-shape.vocabulary // _VOCABULARY_STEP) * _VOCABULARY_STEP) % tp:
        what = f"The vocabulary is padded to {padded}, which does not divide by {tp}"
        yield UnevenSplit(what, "Most releases raise that in vocab_parallel_embedding.py", False)


def _experts(snapshot: Snapshot, settings: Settings) -> Iterator[UnevenSplit]:
    experts, flags = shape_of(snapshot).experts, launch_flags(snapshot)
    if not experts:
        return
    slices, holders = settings.expert_slices, settings.tp * settings.dp
    if experts.width % slices:
        what = f"Each expert is {experts.width} wide, which does not divide by {slices}"
        yield UnevenSplit(what, _raised(_EXPERTS), True, in_experts=True)
    if settings.tp > experts.total and text_config(snapshot).text("model_type").startswith("qwen"):
        what = f"{experts.total} experts are fewer than {settings.tp} GPUs"
        yield UnevenSplit(what, _raised("the model's sparse block"), True)
    elif settings.splits_experts and experts.total % holders and "--eplb-config" not in flags:
        what = f"{experts.total} experts do not divide by {holders} GPUs"
        consequence = "Some GPUs get one more, which load balancing and some kernels refuse"
        yield UnevenSplit(what, consequence, False)


def _groups(
    snapshot: Snapshot, shape: Shape, quant: QuantFormat, settings: Settings
) -> Iterator[UnevenSplit]:
    if not (quant.is_fp8_blocks or quant.family in ("gptq", "awq") or quant.scheme == "wNa16"):
        return
    group, experts = quant.group, shape.experts
    unit = "an FP8 block" if quant.is_fp8_blocks else "a quantization group"
    refines = has_trait(snapshot, REFINES_FP8_BLOCKS)
    attention = shape.heads * (shape.latent.value if shape.latent else shape.head_size)
    for part, name, width, slices in (
        (Part.MLP, "the MLP", shape.dense_width if shape.dense_layers else 0, settings.tp),
        (Part.ATTENTION, "attention", attention, settings.tp),
        (Part.EXPERTS, "each expert", experts.width if experts else 0, settings.expert_slices),
        (Part.SHARED, "the shared expert", experts.shared_width if experts else 0, settings.tp),
    ):
        each = width // slices
        if slices == 1 or not each % group or unquantized_fraction(quant, part, shape) == 1:
            continue
        what = f"A GPU gets {each} of the {width} columns of {name}, and {unit} has {group}"
        finer = gcd(each, group)
        if part is Part.EXPERTS and quant.is_fp8_blocks and refines and finer >= _LEAST_GROUP:
            consequence = f"This release falls back to blocks of {finer}, which few kernels take"
            yield UnevenSplit(what, consequence, False, in_experts=True)
        elif part is Part.EXPERTS and not quant.is_fp8_blocks and finer >= _LEAST_GROUP:
            consequence = "Marlin cannot run that: vLLM takes slower kernels, or stops"
            yield UnevenSplit(what, consequence, False, in_experts=True)
        else:
            # Newer releases pad some of these, or leave them whole.
            certain = part in (Part.MLP, Part.ATTENTION) or refines is False
            place = _raised(f"create_weights, under {_QUANTIZATION}")
            yield UnevenSplit(what, place, certain, part is Part.EXPERTS)
