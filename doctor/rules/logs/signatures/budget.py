"""Launches that vLLM refuses, since its sums of GPU memory or of tokens do not come out.

The wording is that of vLLM's workers and of `vllm/v1/core/kv_cache_utils.py`.
"""

from __future__ import annotations

import re

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy
from doctor.rules.logs.signature import Cause, Signatures

signatures = Signatures()

SHARE = "--gpu-memory-utilization"


def share_of(seen: MatchContext) -> float | None:
    value = seen.setting("gpu_memory_utilization") or ""
    return float(value) if re.fullmatch(r"0?\.\d+|1(?:\.0+)?", value) else None


@signatures.add("gpu-busy", "Free memory on device", "less than desired GPU memory utilization")
def share_is_not_free(seen: MatchContext) -> Cause | None:
    if not seen.has("less than desired"):
        return None
    found = re.search(r"\((\d{1,6}(?:\.\d+)?)/([1-9]\d{0,5}(?:\.\d+)?) GiB\)", seen.text)
    free, total = (float(found[1]), float(found[2])) if found else (0, 1)
    fitting = int(100 * free / total - 1) / 100
    title = f"Only {free:g} of the GPU's {total:g} GiB are free" if found else "The GPU is in use"
    return Cause(
        f"{title}, less than the share that vLLM is to take",
        Remedy(
            f"Stop what else holds the memory, choose a free GPU, or lower {SHARE}",
            (("nvidia-smi",),),
            flags=(SHARE, f"{fitting:g}") if fitting >= 0.1 else (),
        ),
    )


@signatures.add(
    "kv-cache-too-small",
    *("number of tokens that can be stored in KV cache", "To serve at least one request with the"),
    *("No available memory for the cache blocks", "is larger than the maximum number of tokens"),
    *("the estimated maximum model length is", "larger than the available KV cache memory"),
)
def kv_cache_too_small(seen: MatchContext) -> Cause:
    wanted = seen.number(r"max seq len \((\d+)\)")
    fits = seen.number(r"(?:in KV cache \(|maximum model length is )(\d+)")
    raise_it = f"raise {SHARE}" if (share_of(seen) or 0) < 0.95 else "pass --enforce-eager"
    if not wanted:
        return Cause(
            "After the weights and the trial run, no GPU memory is left for the KV cache",
            Remedy(
                f"Free the GPU of other processes or {raise_it}, and lower --max-model-len and "
                "--max-num-seqs. Failing that, use a quantized checkpoint or --tensor-parallel-size"
            ),
        )
    room = f"room for {fits:,} tokens" if fits else "too little room"
    return Cause(
        f"The KV cache has {room}, and one request may be {wanted:,} long",
        Remedy(
            f"Lower --max-model-len. To keep the length, {raise_it}, or halve the need with "
            "--kv-cache-dtype fp8",
            # The figure moves a little from one start to the next.
            flags=("--max-model-len", str(fits * 98 // 100)) if fits and fits > 50 else (),
        ),
    )


signatures.add("kv-cache-too-small", "Available KV cache memory: -", quiet=True)(kv_cache_too_small)


@signatures.add("kv-cache-too-small", "exceeds available Mamba cache blocks")
def too_few_mamba_blocks(seen: MatchContext) -> Cause:
    blocks = seen.find(r"cache blocks \((\d+)\)")
    return Cause(
        "The cache has fewer Mamba blocks than --max-num-seqs, and each request needs one",
        Remedy(
            f"Lower --max-num-seqs, or raise {SHARE}",
            flags=("--max-num-seqs", blocks) if blocks else (),
        ),
    )


@signatures.add("batch-below-block-size", "must be <= max_num_batched_tokens")
def batch_below_block(seen: MatchContext) -> Cause | None:
    if not (block := seen.find(r"block_size \((\d+)\)")):
        return None
    return Cause(
        f"This hybrid model's cache blocks hold {block} tokens, more than one batch may have",
        Remedy(
            "Allow batches of at least one block, or turn prefix caching off",
            flags=("--max-num-batched-tokens", block),
        ),
    )
