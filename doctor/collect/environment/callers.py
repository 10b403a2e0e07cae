"""Find the installed packages that call vLLM."""

from doctor.analysis.callers import requires_vllm
from doctor.analysis.packages import required_names, vllm_dependency_names
from doctor.files import read_text
from doctor.snapshot.code import Caller
from doctor.snapshot.fact import known
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution, VllmBuild
from doctor.snapshot.python import Interpreter


def is_plugin(distribution: Distribution) -> bool:
    """Whether it has an entry point in one of vLLM's groups."""
    if distribution.name == "vllm" or distribution.unreadable:
        return False
    return "[vllm." in read_text(f"{distribution.metadata_path}/entry_points.txt")


def requiring_vllm(packages: dict[str, Distribution]) -> list[Distribution]:
    """Those that require vLLM, and that vLLM does not itself require. No file is read."""
    direct = required_names(packages["vllm"]) if "vllm" in packages else set()
    return [d for name, d in packages.items() if requires_vllm(d) and name not in {*direct, "vllm"}]


def find_callers(
    packages: dict[str, Distribution], interpreter: Interpreter, vllm: VllmBuild | None
) -> tuple[Caller, ...]:
    """vLLM's own dependencies are none: Ray has an extra for vLLM, and is there for vLLM's sake."""
    if found := requiring_vllm(packages):
        facts = Snapshot(
            distributions=known(tuple(packages.values())), interpreter=known(interpreter)
        )
        found = [d for d in found if d.name not in vllm_dependency_names(facts)]
    found += [d for d in packages.values() if d not in found and is_plugin(d)]
    if not found:
        return ()
    from doctor.collect.code.installed_callers import read_callers

    return read_callers(sorted(found, key=lambda d: d.name), vllm.path if vllm else None)
