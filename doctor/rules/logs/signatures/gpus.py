"""Which GPUs a launch gets. The wording is that of vLLM, torch, NCCL, Ray and Kubernetes."""

from __future__ import annotations

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

_READ_THE_SELECTION = (
    "device_id_to_physical_device_id",
    "CUDA_VISIBLE_DEVICES",
    "get_physical_dev",
)


@signatures.add(
    "visible-devices", "invalid literal for int()", "IndexError", "NVMLError_InvalidArg"
)
def unreadable_selection(seen: MatchContext) -> Cause | None:
    by_uuid = seen.find(r"base 10: '(GPU|MIG)-")
    if not (by_uuid or seen.within(*_READ_THE_SELECTION, "GetHandleByIndex", innermost=3)):
        return None
    if not by_uuid:
        title = "CUDA_VISIBLE_DEVICES does not name the GPUs that the launch uses"
        return Cause(title, Remedy("List as many existing GPUs in it as are used, or unset it"))
    advice = "Name the GPU by its number in nvidia-smi -L, or use a newer vLLM"
    if by_uuid == "MIG":
        advice = "Give the container only that MIG device, and set CUDA_VISIBLE_DEVICES=0 in it"
    return Cause(
        f"CUDA_VISIBLE_DEVICES holds a {by_uuid} UUID, and {seen.this_vllm} reads only numbers",
        Remedy(advice, env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}),
    )


signatures.fixed(
    "visible-devices",
    "CUDA_VISIBLE_DEVICES is set to empty string",
    title="CUDA_VISIBLE_DEVICES is empty, which hides every GPU",
    remedy=Remedy(
        "Unset it. Under Ray, ask for GPUs for the actor that starts vLLM",
        (("unset", "CUDA_VISIBLE_DEVICES"),),
    ),
)
signatures.fixed(
    "visible-devices",
    *("invalid device ordinal", "device >= 0 && device < num_gpus", "Invalid device id"),
    *("Duplicate GPU detected", "Non-integer device ID"),
    title="A worker asks for a GPU that it cannot see, or that another worker has",
    remedy=Remedy(
        "List one GPU for each worker in CUDA_VISIBLE_DEVICES, and set it before torch is "
        "imported. With fewer GPUs, lower --tensor-parallel-size"
    ),
    follows=("too-few-gpus",),
)


@signatures.add(
    "too-few-gpus",
    *("larger than the number of available", "number of required GPUs exceeds", "local rank"),
    *("less than max local gpu count", "is larger than available GPUs", "has no GPU available"),
    *("to the number of visible devices", "Cannot provide a placement group"),
    *("You don't have enough GPUs", "No available node types can fulfill"),
    *("Insufficient nvidia.com/gpu", "does not allocate any GPUs on the driver node"),
    "Not enough resources to allocate",
)
def too_few(seen: MatchContext) -> Cause | None:
    if seen.says("local rank") and not seen.says("is out of bounds"):
        return None
    wanted = seen.number(r"(?:World size|parallel[ _]size) \((\d+)\)")
    present = seen.number(r"(?:GPUs|gpu count|devices) \((\d+)\)")
    counts = f": it needs {wanted} and sees {present}" if wanted and present is not None else ""
    return Cause(
        f"The launch asks for more GPUs than it has{counts}",
        Remedy(
            "Lower --tensor-parallel-size, or give it more GPUs: look at CUDA_VISIBLE_DEVICES, "
            "the container's --gpus and, for several nodes, ray status",
            flags=("--tensor-parallel-size", str(1 << present.bit_length() - 1)) if present else (),
        ),
        follows=("no-gpu-visible",),
    )


signatures.fixed(
    "gpu-busy",
    "busy or unavailable",
    title="The GPU refuses another process, as one does in exclusive compute mode",
    remedy=Remedy("See who holds it, and use a free GPU or wait", (("nvidia-smi",),)),
)
signatures.fixed(
    "gpu-busy",
    "Error in memory profiling",
    title="Another process changed its use of the GPU's memory while vLLM measured it",
    remedy=Remedy(
        "Start servers that share a GPU one after another, or use a free GPU", (("nvidia-smi",),)
    ),
)
signatures.fixed(
    "mixed-gpus",
    "Detected different devices in the system",
    title="The GPUs are of different models, so vLLM may judge by one card and run on another",
    remedy=Remedy(
        "Number the GPUs as nvidia-smi does, and choose like ones with CUDA_VISIBLE_DEVICES",
        env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    ),
    role=Role.NOTICE,
)
signatures.fixed(
    "pcie-custom-allreduce",
    *("more than two PCIe-only GPUs", "lacks GPU P2P capability or P2P test failed"),
    title="On these GPUs vLLM's custom all-reduce is off, and NCCL does the work",
    remedy=Remedy(
        "Nothing is broken: only some decoding speed is lost. This flag silences the warning",
        flags=("--disable-custom-all-reduce",),
    ),
    role=Role.NOTICE,
)
