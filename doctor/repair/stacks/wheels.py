"""Read what a wheel needs of a machine, from its shared objects."""

import re
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from doctor.analysis.stacks.release import WheelBinaries
from doctor.binaries.elf import Elf, ElfError
from doctor.collect.native.kernels import read_kernel_file
from doctor.data.kernels import CUDA_OF_PTX
from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import linux_markers


def read_binaries(package: str, root: Path, files: Iterable[Path], tags: str) -> WheelBinaries:
    """Read an unpacked wheel's shared objects. `tags` holds its platform tags, as its name does."""
    kernels, needs, glibc = [], set(), [(2, 5)]
    for path in sorted(files):
        file = read_kernel_file(package, str(path))
        if file.unreadable:
            raise ElfError(str(path), file.unreadable)
        if file.sets:
            kernels.append(replace(file, path=str(path.relative_to(root))))
        elf = Elf(str(path))
        needs |= {*elf.needed, *(need.version for need in elf.version_needs.values())}
    # The tag decides whether an installer takes it; `manylinux1` understates what the code needs.
    glibc += sorted((2, int(minor)) for minor in re.findall(r"manylinux_2_(\d+)", tags))[:1]
    glibc += [(2, int(minor)) for minor in re.findall(r"\bGLIBC_2\.(\d+)", " ".join(needs))]
    runtimes = map(int, re.findall(r"libcudart\.so\.(\d+)", " ".join(needs)))
    ptx = max((p.version for f in kernels for s in f.sets for p in s.ptx), default=(0, 0))
    return WheelBinaries(max(runtimes, default=0), max(glibc), tuple(kernels), CUDA_OF_PTX.get(ptx))


def read_vllm_wheel(wheel: Path) -> tuple[WheelBinaries, str]:
    """Return the binaries of a vLLM wheel, and the text of its METADATA."""
    try:
        with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory(dir=wheel.parent) as to:
            names = archive.namelist()
            libraries = (n for n in names if n.startswith("vllm/") and n.endswith(".so"))
            # `extract` drops any `..` from a name, so nothing lands outside the folder.
            files = [Path(archive.extract(name, to)) for name in libraries]
            (metadata,) = (n for n in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
            binaries = read_binaries("vllm", Path(to), files, wheel.name)
            return binaries, archive.read(metadata).decode(errors="replace")
    except (zipfile.BadZipFile, ValueError, ElfError) as error:
        reason = error.reason if isinstance(error, ElfError) else "it is damaged, or no wheel"
        raise RepairError(f"{wheel.name} cannot be read: {reason}") from None


def exact_pins(requirements: Iterable[Requirement], python: str, machine: str) -> dict[str, str]:
    """Return the versions required with `==` on this Python and processor, extras aside."""
    markers = {**linux_markers(python, machine), "extra": ""}
    return {
        requirement.name.lower(): clause.version
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate(markers)
        for clause in requirement.specifier
        if clause.operator == "=="
    }


def companion_pins(pins: Mapping[str, str]) -> dict[str, str]:
    """Keep the pins of the packages whose kernels vLLM runs."""
    return {name: pins[name] for name in ("torch", "xformers") if name in pins}
