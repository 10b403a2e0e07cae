"""Every rule. Among findings of one severity, an earlier rule's is reported first."""

from collections.abc import Iterator

from doctor.findings import Cause
from doctor.rules import (
    abi,
    deep,
    drift,
    driver,
    driver_libraries,
    gpu_choice,
    gpu_health,
    gpus,
    host,
    imports,
    install,
    jit,
    kernels,
    libraries,
    requirements,
    toolkit,
    variables,
)
from doctor.rules.launch import host as launch_host
from doctor.rules.launch.catalog import LAUNCH_RULES as LAUNCH_RULES

CHECK_RULES = (
    host.platform_unsupported,
    imports.source_shadowing,
    imports.vllm_missing,
    install.python_unsupported,
    abi.torch_cpu_build,
    install.extension_missing,
    install.broken_install,
    abi.torch_abi_mismatch,
    libraries.glibc_too_old,
    libraries.libstdcxx_too_old,
    libraries.library_shadowing,
    libraries.cuda_runtime_missing,
    libraries.system_library_missing,
    abi.companion_abi_mismatch,
    abi.numpy_abi,
    drift.transformers_too_new,
    drift.transformers_too_old,
    requirements.requirement_conflict,
    drift.dependency_drift,
    deep.extension_mismatch,
    variables.env_invalid,
    host.wsl,
    driver_libraries.driver_library_mismatch,
    driver_libraries.compat_lib_mismatch,
    gpu_health.gpu_unhealthy,
    gpu_health.fabric_manager,
    driver.driver_too_old,
    kernels.gpu_arch_unsupported,
    kernels.ptx_too_new,
    gpu_choice.visible_devices,
    gpu_choice.too_few_gpus,
    gpu_choice.gpu_busy,
    deep.p2p_broken,
    deep.nccl_network,
    deep.startup_hang,
    deep.unrecognized_error,
    host.host_oom,
    host.shm_too_small,
    jit.cache_unwritable,
    jit.jit_toolchain_missing,
    toolkit.toolkit_mismatch,
    gpus.mixed_gpus,
    gpus.pcie_custom_allreduce,
    driver.no_gpu_visible,
)


def all_causes() -> Iterator[Cause]:
    """Those of the rules, and then those of the findings that only a log or a launch can show."""
    yield from (Cause(rule.id, rule.judge.__doc__ or "") for rule in CHECK_RULES)
    from doctor.rules.pages import PAGES

    yield from PAGES


_TAKEN_OVER = {rule.id for rule in LAUNCH_RULES}
_OF_CHECK = [
    launch_host.ptx_too_new if r.id == launch_host.ptx_too_new.id else r
    for r in CHECK_RULES
    if r.id not in _TAKEN_OVER
]
# `no-gpu-visible` stays last.
PREFLIGHT_RULES = (*_OF_CHECK[:-1], *LAUNCH_RULES, _OF_CHECK[-1])
