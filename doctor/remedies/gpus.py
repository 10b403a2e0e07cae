"""Remedies that choose other GPUs."""

from doctor.analysis.gpus import launch_size
from doctor.analysis.kernel_fit import Obstacle
from doctor.analysis.kernels import obstacles_by_gpu
from doctor.remedies.actions import Remedy
from doctor.remedies.variables import only_these_gpus
from doctor.snapshot.model import Snapshot


def use_supported_gpus(snapshot: Snapshot, found: list[Obstacle]) -> Remedy | None:
    """Hide the GPUs that the kernels do not run on, if enough others remain."""
    fitting = [
        gpu for gpu, its in obstacles_by_gpu(snapshot).items() if not any(o.fatal for o in its)
    ]
    if not found[0].fatal or len(fitting) < launch_size(snapshot):
        return None
    return only_these_gpus(fitting, "Use only the GPUs that this build runs on")
