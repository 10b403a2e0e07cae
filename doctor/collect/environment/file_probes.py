"""The probes that run side by side, once the packages are known."""

from doctor.collect.environment.callers import find_callers
from doctor.collect.environment.missing_files import find_missing_files
from doctor.collect.environment.numpy_users import find_numpy_users
from doctor.collect.environment.probes import Earlier
from doctor.collect.environment.vllm_variables import read_vllm_variables
from doctor.collect.native.kernels import read_kernels
from doctor.process.group import Probes
from doctor.snapshot.fact import known


def file_probes(earlier: Earlier) -> Probes:
    need, facts = earlier.need, earlier.facts
    return {
        "kernel_files": lambda: known(
            read_kernels(need("torch"), facts["vllm"].value, earlier.inventory)
        ),
        "missing_files": lambda: known(find_missing_files(earlier.inventory)),
        "numpy_users": lambda: known(find_numpy_users(earlier.inventory)),
        "vllm_variables": lambda: read_vllm_variables(need("vllm").path, earlier.context.env),
    }


def caller_probes(earlier: Earlier) -> Probes:
    need, facts = earlier.need, earlier.facts
    return {
        "callers": lambda: known(
            find_callers(earlier.inventory.distributions, need("interpreter"), facts["vllm"].value)
        )
    }
