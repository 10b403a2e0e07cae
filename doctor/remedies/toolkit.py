"""The remedy where no toolkit on the machine suits torch."""

from doctor.analysis.stacks.table import TABLE_ARCH
from doctor.data.cuda import FIRST_NVCC_WHEEL, NVCC_ON_CONDA_FORGE
from doctor.remedies.actions import Fix, Remedy
from doctor.snapshot.cuda import dotted
from doctor.snapshot.model import Snapshot


def supply_nvcc(snapshot: Snapshot, cuda: tuple[int, int] | None) -> Remedy:
    """`fix` can supply only the compiler of torch's own CUDA."""
    host, target = snapshot.host.value, snapshot.target.value
    is_x86 = not host or host.machine in (None, TABLE_ARCH)
    is_offered = cuda and (cuda >= FIRST_NVCC_WHEEL or (is_x86 and cuda in NVCC_ON_CONDA_FORGE))
    is_torchs = cuda == snapshot.torch.require().cuda
    if cuda and is_offered and is_torchs and target and target.environment:
        summary = f"Add CUDA {dotted(cuda)}'s compiler to the environment, which needs no root"
        return Remedy(summary, [Fix(("--nvcc",))])
    wanted = f"the CUDA {dotted(cuda)} toolkit" if cuda else "the CUDA toolkit"
    return Remedy(f"Install {wanted}, without its driver, and point CUDA_HOME at it")
