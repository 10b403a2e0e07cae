"""What `--deep` met when it ran the real thing."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from doctor.analysis.packages import installed
from doctor.analysis.stack import describe_vllm, require_nvidia, vllm_is_shadowed
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.packages import reinstall
from doctor.remedies.variables import THROUGH_THE_HOST
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import main_extensions
from doctor.snapshot.trials import Trial

_STOP_AN_IMPORT = (
    *("source-shadowing", "vllm-missing", "python-unsupported", "torch-cpu-build"),
    *("extension-missing", "broken-install", "torch-abi-mismatch", "glibc-too-old"),
    *("libstdcxx-too-old", "library-shadowing", "cuda-runtime-missing", "system-library-missing"),
    *("companion-abi-mismatch", "numpy-abi", "transformers-too-new", "transformers-too-old"),
    *("requirement-conflict", "dependency-drift", "extension-mismatch", "env-invalid"),
    *("visible-devices", "cache-unwritable", "gpu-unhealthy"),
)
_STOP_CUDA = (
    *("driver-too-old", "compat-lib-mismatch", "driver-library-mismatch", "fabric-manager"),
    *("gpu-unhealthy", "wsl", "gpu-arch-unsupported", "torch-cpu-build", "no-gpu-visible"),
)


@rule("extension-mismatch", deep=True)
def extension_mismatch(snapshot: Snapshot) -> Iterator[Finding]:
    """vLLM's Python code and its compiled extensions come from different releases.

    A Python-only install (`VLLM_USE_PRECOMPILED`) or a `git pull` without a rebuild leaves
    extensions that load, but lack operators that the code calls. `check` needs `--deep` for this.

    Seen as: `'_OpNamespace' '_C' object has no attribute`,
    `_C::...() expected at most ... argument(s)`
    Remedy: reinstall the wheel, or rebuild the checkout.
    Source: the calls in `vllm/_custom_ops.py`, and torch's list of operators.
    """
    require_nvidia(snapshot)
    for trial in _trials(snapshot, "operators"):
        if trial.outcome == "skipped":
            raise NotKnown(trial.reason)
        if trial.outcome == "wrong":
            yield Finding(
                Severity.ERROR,
                f"The extensions of {describe_vllm(snapshot)} were built for other Python code",
                trial.detail,
                reinstall(snapshot, "vllm")
                if "vllm" in installed(snapshot)
                else Remedy("Build the extensions from this checkout"),
                follows=("source-shadowing",) * vllm_is_shadowed(snapshot),
            )


@rule("p2p-broken", deep=True)
def p2p_broken(snapshot: Snapshot) -> Iterator[Finding]:
    """The driver offers direct copies between two GPUs, and they corrupt data or hang.

    IOMMU or PCIe ACS settings are the usual cause. With exactly two PCIe cards vLLM keeps its
    own all-reduce on, which then hangs or gives garbage. `check` needs `--deep` for this.

    Seen as: a hang after `vLLM is using nccl`, nonsense with tensor parallelism only, or
    `peer access is not supported between these two devices`
    Remedy: keep vLLM and NCCL from using direct copies.
    Source: `vllm/distributed/device_communicators/custom_all_reduce_utils.py`.
    """
    if broken := [trial for trial in _trials(snapshot, "peer") if trial.failed and _is_p2p(trial)]:
        yield Finding(
            Severity.error_if(snapshot.expected_gpus != 1),
            "Direct copies between the GPUs do not work",
            tuple(line for t in broken for line in (f"{t.name}: {t.reason}", *_output(t))),
            THROUGH_THE_HOST,
        )
    _require_run(snapshot, "peer")


@rule("nccl-network", deep=True)
def nccl_network(snapshot: Snapshot) -> Iterator[Finding]:
    """The workers cannot connect to each other through NCCL or Gloo.

    `check` needs `--deep` for this, and tries only this machine's GPUs.

    Seen as: `NCCL error: unhandled system error`, `Bootstrap : no socket interface found`
    Remedy: launch with `NCCL_DEBUG=INFO`, and check the `NCCL_*` variables that are set.
    Source: an all-reduce by `torch.distributed`, with one process on each GPU.
    """
    for trial in _trials(snapshot, "all-reduce"):
        if trial.failed:
            env = snapshot.env.require()
            settings = [f"{name} is {env[name]!r}" for name in env if name.startswith("NCCL_")]
            finding = Finding(
                Severity.error_if(snapshot.expected_gpus != 1),
                _title(trial),
                (*trial.detail, *_output(trial), *settings),
                Remedy("Have NCCL say why, and run --deep again", env={"NCCL_DEBUG": "INFO"}),
                follows=("p2p-broken", *_STOP_CUDA),
            )
            cause = _recognized(snapshot, trial, finding)
            yield finding if cause.id == "nccl-network" else cause
    _require_run(snapshot, "all-reduce")


@rule("startup-hang", deep=True)
def startup_hang(snapshot: Snapshot) -> Iterator[Finding]:
    """A start, an import or a first call to a GPU did not end in time.

    A log that only ends while vLLM waits gets a note, since it may have been copied too soon.

    Seen as: a launch that stops with no error, `Timed out waiting for engine`
    Remedy: look at where it stopped. On a slow file system, allow more with `--timeout`.
    Source: the step's own stack and last output.
    """
    for trial in _unexplained(snapshot):
        if trial.outcome == "hung":
            remedy = "Look at where it stopped. If the disk is only slow, allow more with --timeout"
            yield _finding(snapshot, trial, remedy)


@rule("unrecognized-error", deep=True)
def unrecognized_error(snapshot: Snapshot) -> Iterator[Finding]:
    """A log, or a step of `--deep`, has an error that no signature knows.

    The finding shows the innermost error, and does not guess at its cause.

    Seen as: any traceback, `Segmentation fault`, `Illegal instruction`
    Remedy: none is known. Report it, with a snapshot.
    Source: the step's own error and last output.
    """
    named = set()
    for trial in _unexplained(snapshot):
        if trial.outcome == "hung":
            continue
        remedy = "No cause is known for this. Start from the error above"
        finding = _recognized(snapshot, trial, _finding(snapshot, trial, remedy))
        if finding.id not in named:
            named |= {finding.id} - {""}
            yield finding
    _require_run(snapshot, "kernel")


def _trials(snapshot: Snapshot, *kinds: str) -> list[Trial]:
    return [trial for trial in snapshot.trials.require() if trial.kind in kinds]


def _is_p2p(trial: Trial) -> bool:
    return trial.outcome in ("wrong", "hung")


def _require_run(snapshot: Snapshot, kind: str) -> None:
    """One GPU has no peers to try. A GPU that was passed over leaves a gap."""
    skipped = [t for t in _trials(snapshot, "cuda", "kernel") if t.outcome == "skipped"]
    several = len(snapshot.gpus.value or ()) > 1
    tried = [t for t in _trials(snapshot, kind) if t.outcome != "skipped"]
    if skipped and (kind == "kernel" or (several and not tried)):
        reasons = ", and ".join(dict.fromkeys(trial.reason for trial in skipped))
        raise NotKnown(f"--deep left out GPU steps: {reasons}")


def _unexplained(snapshot: Snapshot) -> Iterator[Trial]:
    for trial in snapshot.trials.require():
        has_own_rule = (
            trial.kind == "all-reduce"
            or (trial.kind == "peer" and _is_p2p(trial))
            or (trial.kind == "operators" and trial.outcome == "wrong")
        )
        if trial.failed and not has_own_rule and not _was_predicted(snapshot, trial):
            yield trial


def _was_predicted(snapshot: Snapshot, trial: Trial) -> bool:
    """Then the rules that read the files have judged it, and named its cause."""
    linkage = snapshot.linkage.value
    if trial.outcome == "hung":
        return False
    if trial.kind == "import" and trial.subject not in installed(snapshot):
        return trial.reason == f"ModuleNotFoundError: No module named {trial.subject!r}"
    if linkage and trial.kind == "extension":
        return any(b.path == trial.subject and not b.loads for b in linkage.binaries)
    return bool(linkage and trial.subject == "torch" and not linkage.torch_loads)


def _finding(snapshot: Snapshot, trial: Trial, remedy: str) -> Finding:
    required = main_extensions(snapshot.vllm.value)
    optional = trial.kind == "extension" and trial.module not in required
    return Finding(
        Severity.error_if(not optional and trial.kind != "operators"),
        _title(trial),
        (*trial.detail, *_output(trial)),
        Remedy(remedy),
        follows=_STOP_CUDA if trial.gpus else _STOP_AN_IMPORT,
        subject=f"{trial.name}: {trial.reason}",
    )


def _recognized(snapshot: Snapshot, trial: Trial, finding: Finding) -> Finding:
    """With the id and remedy of its cause, if the signatures of `explain` know the error."""
    from doctor.engine.logs.trials import cause_of

    if not (cause := cause_of(snapshot, trial)):
        return finding
    return replace(
        finding,
        id=cause.id,
        title=cause.title,
        evidence=(finding.title, *finding.evidence),
        remedy=cause.remedy,
        # The rule of the same id has read the files, and knows more.
        follows=(cause.id, *finding.follows),
    )


def _title(trial: Trial) -> str:
    verb = {"hung": "hangs", "crashed": "crashes", "wrong": "gives a wrong result"}
    return f"{trial.name[0].upper()}{trial.name[1:]} {verb.get(trial.outcome, 'fails')}"


def _output(trial: Trial) -> list[str]:
    """The very last line first, since a short report shows only the first few."""
    earlier = [f"Before that: {line}" for line in reversed(trial.output[:-1])]
    return [*(f"Last output: {line}" for line in trial.output[-1:]), *earlier]
