"""The versions that matter most in a stack, as labelled rows."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import Requirement

from doctor.analysis.packages import public_version
from doctor.analysis.stacks.age import age_and_advisories
from doctor.analysis.stacks.table import find_release
from doctor.data.cuda import RUNTIMES
from doctor.data.cuda_compat import LICENCE, LICENCE_URL, CudaCompat
from doctor.snapshot.cuda import dotted
from doctor.snapshot.packages import normalized

Row = tuple[str, str]


def chosen_rows(
    versions: Mapping[str, str],
    added: Sequence[str],
    today: str,
    before: Mapping[str, str] | None = None,
) -> Iterator[Row]:
    """`added` are the requirements of `--with`, and `before` the versions that change."""

    def shown(*names: str) -> str:
        now = next(versions[name] for name in names if name in versions)
        was = next((before[name] for name in names if before and name in before), now)
        return now if was == now else f"{was} -> {now}"

    release = find_release(public_version(versions["vllm"]))
    about = f" ({age_and_advisories(release, today)})" if release else ""
    yield "vLLM", shown("vllm") + about
    for label, names in {
        "torch": ["torch"],
        "transformers": ["transformers"],
        "CUDA": RUNTIMES,
    }.items():
        if any(name in versions for name in names):
            yield label, shown(*names)
    others = dict.fromkeys(normalized(Requirement(text).name) for text in added)
    named = (n for n in others if n in versions and n not in ("vllm", "torch", "transformers"))
    if listed := ", ".join(f"{name} {shown(name)}" for name in named):
        yield "With", listed


def compat_rows(package: CudaCompat, folder: str) -> Iterator[Row]:
    drivers = ", ".join(map(str, package.drivers))
    yield (
        "cuda-compat",
        f"libcuda {package.version} for CUDA {dotted(package.cuda)}, from conda-forge and pinned "
        f"by hash; for data-centre GPUs on the drivers {drivers}",
    )
    yield (
        "Licence",
        f"--cuda-compat accepts {LICENCE}, {LICENCE_URL}. Its text will be in "
        f"{folder}/licenses/LICENSE",
    )
