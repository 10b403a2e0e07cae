"""Something about WSL stands in vLLM's way.

WSL 1 has no GPU. In WSL 2 the driver comes from Windows, and a Linux driver installed beside
it gets in its way. vLLM also does without pinned memory there, which some releases need.

Seen as: `UVA is not available`, `Using 'pin_memory=False' as WSL is detected`
Remedy: convert to WSL 2, or let the libraries in `/usr/lib/wsl/lib` be loaded.
Source: `in_wsl` in `vllm/platforms/interface.py`, and `vllm/v1/worker/gpu/buffer_utils.py`.
"""

from collections.abc import Iterator

from doctor.analysis.driver import copies_of
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.stack import describe_vllm, has_source_trait, require_nvidia
from doctor.data.libraries import LIBCUDA
from doctor.data.source_traits import DOES_WITHOUT_UVA, NEEDS_UVA, V2_RUNNER_IS_OPT_IN
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, SetEnv
from doctor.remedies.variables import with_first
from doctor.snapshot.model import Snapshot

cause = Cause(
    "wsl", __doc__, order=230, tags=Tag.BREAKS_CUDA | Tag.HIDES_GPUS, priority=Priority.NO_GPU
)

_WSL_DRIVER = "/usr/lib/wsl/"


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    host = snapshot.host.require()
    if not host.wsl:
        return
    require_nvidia(snapshot)
    # WSL 1 has no kernel of its own, and reports this one.
    if (host.kernel or "").startswith("4.4.0-") and snapshot.expected_gpus != 0:
        summary = "In Windows, convert this distribution: wsl --set-version NAME 2"
        lines = (f"The kernel is {host.kernel}",)
        yield Finding(Severity.ERROR, "WSL 1 cannot use a GPU", lines, Remedy(summary))
        return
    copies = copies_of(snapshot, LIBCUDA)
    windows = next((copy for copy in copies if copy.folder.startswith(_WSL_DRIVER)), None)
    if windows and copies[0] != windows and copies[0].version:
        yield Finding(
            Severity.ERROR,
            "A Linux NVIDIA driver hides the one that Windows provides",
            (f"{copies[0].path} comes before {windows.path}, through {copies[0].found_by}",),
            with_first(snapshot, "LD_LIBRARY_PATH", windows.folder, "Load the Windows driver"),
        )
    elif snapshot.env.require().get("VLLM_WSL2_ENABLE_PIN_MEMORY") != "1":
        yield _no_pinned_memory(snapshot)


cause.fixed_signature(
    "WSL environment detected but no adapters",
    "GPU access blocked by the operating system",
    example="nvidia-container-cli: WSL environment detected but no adapters were found",
    title="WSL has no access to the GPU",
    remedy=Remedy("Install the NVIDIA driver in Windows, not inside WSL, and use WSL 2"),
)


@cause.signature("UVA is not available", example="RuntimeError: UVA is not available")
def _no_uva(ctx: MatchContext) -> Match:
    shown = ctx.log.has("WSL is detected")
    return Match(
        "This model runner needs pinned memory, which vLLM turns off under WSL",
        Remedy(
            "Allow pinned memory. On releases without this variable, use the older model runner "
            "with VLLM_USE_V2_MODEL_RUNNER=0",
            [SetEnv("VLLM_WSL2_ENABLE_PIN_MEMORY", "1")],
        ),
        () if shown else ("The text does not say that this is WSL, the one known cause",),
    )


cause.fixed_signature(
    "as WSL is detected",
    example="Using 'pin_memory=False' as WSL is detected.",
    title="Under WSL, vLLM does without pinned memory",
    remedy=Remedy("Nothing is broken. Copies to the GPU are somewhat slower"),
    role=Role.INFO,
)


def _no_pinned_memory(snapshot: Snapshot) -> Finding:
    needs_it = has_source_trait(snapshot, NEEDS_UVA) and not has_source_trait(
        snapshot, DOES_WITHOUT_UVA
    )
    default = "0" if has_source_trait(snapshot, V2_RUNNER_IS_OPT_IN) else ""
    if needs_it and snapshot.env.require().get("VLLM_USE_V2_MODEL_RUNNER", default) != "0":
        return Finding(
            Severity.WARNING,
            f"The V2 model runner of {describe_vllm(snapshot)} does not start in WSL",
            ("It needs pinned memory, which vLLM turns off here: 'UVA is not available'",),
            Remedy("Use the earlier model runner", [SetEnv("VLLM_USE_V2_MODEL_RUNNER", "0")]),
        )
    return Finding(
        Severity.INFO,
        "In WSL, vLLM does without pinned memory",
        ("Copies between the host and the GPU are slower",),
        Remedy("Nothing is broken"),
    )
