"""Hold the rehearsal's stand-ins against real torch: the same answers, and no CUDA context."""

from doctor.collect.rehearsal.played_machine import played_machine, stub_libcuda
from doctor.collect.rehearsal.rehearse import Rehearser, plan_for
from doctor.collect.rehearsal.scratch import PACKAGE, scratch_for
from try_gpu.results import Results
from try_gpu.subject import HERE, MEMORY_DRIFT, Subject

_TIMEOUT = 60
# NVML does not tell these.
_ONLY_LIKELY = ("multi_processor_count", "L2_cache_size")
_NOT_PLAYED = ("uuid", "gcnArchName")


def run(subject: Subject, results: Results) -> None:
    snapshot = subject.snapshot
    snapshot.torch.require()
    rehearser = Rehearser(snapshot, subject.context, _TIMEOUT, results.note)
    with (
        scratch_for(subject.context, offline=True) as scratch,
        rehearser.session(str(HERE / "cuda_script.py"), scratch) as session,
    ):
        plan = plan_for(scratch, played_machine(snapshot), stub_libcuda(None))
        told = session.call("use_stand_ins", scratch.folder, PACKAGE, plan)
    results.compare("a terabyte meant for the GPU is on", "meta", told["device"])
    results.compare("cuInit", 100, told["cuInit"])
    results.compare("the GPU's device files that are open", [], told["open"])
    results.compare("the driver's libraries that are loaded", [], told["driver"])
    results.compare("listening is refused", True, told["refused"])
    subject.require_a_gpu()
    with subject.session(_TIMEOUT) as session:
        real = session.call("properties")
    for name, value in told["properties"].items():
        if name in _ONLY_LIKELY:
            results.note(f"{name}: {value} is played, and it is {real.get(name)}")
        elif name not in _NOT_PLAYED:
            within = MEMORY_DRIFT if name == "total_memory" else 0
            results.compare(f"played {name}", value, real.get(name), within=within)
