"""Which known bugs of vLLM a launch runs into."""

import re

from doctor.analysis.launch.model_config import model_of, whole_config
from doctor.analysis.launch.precision import dtype_of, method_of, quant_format_of
from doctor.analysis.launch.shape import shape_of
from doctor.data.known_bugs import KNOWN_BUGS, Bug, Trigger
from doctor.snapshot.model import Snapshot


def bugs_triggered(snapshot: Snapshot) -> list[tuple[Bug, Trigger]]:
    """The known bugs that this model and its settings trigger, in any release that has them."""
    return [
        (bug, bug.trigger) for bug in KNOWN_BUGS if bug.trigger and _meets(snapshot, bug.trigger)
    ]


def _meets(snapshot: Snapshot, trigger: Trigger) -> bool:
    if not whole_config(snapshot).text("model_type").startswith(trigger.model_types):
        return False
    tensors = (re.search(trigger.tensor, tensor.name) for tensor in model_of(snapshot).tensors)
    quant = quant_format_of(snapshot)
    return (
        (not trigger.methods or method_of(snapshot) in trigger.methods)
        and trigger.dtype in ("", dtype_of(snapshot))
        and (trigger.has_experts is None or trigger.has_experts == bool(shape_of(snapshot).experts))
        and (not trigger.tensor or any(tensors))
        and not (quant and quant.settings.values.get(trigger.unless))
    )
