"""The rules of `preflight`."""

from doctor.rules.launch import (
    bugs,
    flag_names,
    flag_sense,
    headroom,
    host,
    memory,
    models,
    parallel,
    precision,
)

LAUNCH_RULES = (
    flag_names.flag_unknown,
    flag_sense.flag_invalid,
    models.model_access,
    models.model_too_new,
    precision.quant_unsupported,
    precision.dtype_unsupported,
    bugs.known_vllm_bug,
    parallel.too_few_gpus,
    parallel.tp_indivisible,
    headroom.gpu_busy,
    bugs.batch_below_block_size,
    memory.weights_oom,
    memory.kv_cache_too_small,
    headroom.runtime_oom,
    headroom.cuda_graph_oom,
    host.port_in_use,
    host.shm_too_small,
    parallel.pcie_custom_allreduce,
    flag_names.flag_deprecated,
)
"""A change to the command can mend what these find. Each replaces any of `check` with its id."""
