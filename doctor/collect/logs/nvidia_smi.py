"""The table of `nvidia-smi`, its list of GPUs, and the matrix of `nvidia-smi topo -m`.

| NVIDIA-SMI 550.54.14      Driver Version: 550.54.14      CUDA Version: 12.4     |
|   0  NVIDIA A10                Off |   00000000:81:00.0 Off |                 0 |
|  0%   32C    P0       38W /  150W  |     9MiB /  23028MiB   |    0%     Default |

GPU 0: NVIDIA A10 (UUID: GPU-5c1f...)

GPU0     X      NV12    SYS     0-47
"""

import re

from doctor.data.gpus import capability_of
from doctor.data.kernels import DRIVER_BRANCH_OF_CUDA
from doctor.snapshot.cuda import DriverCuda, major_minor
from doctor.snapshot.machine import Driver, Gpu, GpuProcess, PeerLink

_MOST_GPUS = 64
_DRIVER = r"(?:Driver Version|Nvidia driver version) *: *(\d{3}\.[\d.]{1,12})"
_CUDA = r"Driver Version: *[\d.]{1,16} +CUDA Version: *(\d+\.\d+)"
_ROW = (
    r"(?<![\w.:%])(\d{1,2}) +([A-Z][\w .-]{1,40}?) +(?:On|Off|WDDM|TCC) *\| *"
    r"([\dA-F]{4,8}:[\dA-F:.]{7})[^\n]{0,120}\s[^\n]{0,120}?"
    r"(?:(\d{1,9})MiB */ *(\d{1,9})MiB|Not Supported|N/A +\|)"
)
_PROCESS = (
    r"(?<![\w.:%])(\d{1,2}) +(?:\S+ +\S+ +)?(\d{1,9}) +[CGM+]{1,3} +(\S.{0,80}?) +(\d{1,9})MiB"
)
_LISTED = (
    r"GPU (\d{1,2}): ((?:NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN|[A-Z]\d+)[\w -]{0,60}?)"
    r"(?= *(?:$|\(|GPU \d+:|MIG |Nvidia driver))"
)
_LINKS = r"GPU(\d{1,2})((?:[ \t]+(?:X|NV\d+|SYS|NODE|PHB|PXB|PIX)\b)+)"


def read_driver(text: str) -> Driver | None:
    if not (found := re.search(_DRIVER, text)):
        return None
    shown, branch = re.search(_CUDA, text), int(found[1][:3])
    by_branch = next((cuda for cuda, its in DRIVER_BRANCH_OF_CUDA.items() if its == branch), None)
    cuda = major_minor(shown[1]) if shown else by_branch
    return Driver(found[1], DriverCuda(cuda) if cuda else None, "the pasted text")


def read_gpus(text: str) -> tuple[Gpu, ...]:
    names = {int(index): name for index, name in re.findall(_LISTED, text, re.M)}
    rows = {int(row[0]): row for row in re.findall(_ROW, text)} if "MiB" in text else {}
    processes = re.findall(_PROCESS, text) if rows else []
    gpus = []
    for index in sorted(names | rows)[:_MOST_GPUS]:
        _, cut, bus, used, total = rows.get(index, ("",) * 5)
        name = _whole(names.get(index, cut), list(names.values()))
        on_it = (
            GpuProcess(int(p[1]), int(p[3]) << 20, p[2]) for p in processes if int(p[0]) == index
        )
        gpus.append(
            Gpu(
                index,
                name,
                capability_of(name),
                pci_bus_id=bus or None,
                memory_total=int(total) << 20 if total else None,
                memory_used=int(used) << 20 if used else None,
                processes=tuple(on_it),
            )
        )
    return tuple(gpus)


def read_links(text: str) -> tuple[PeerLink, ...]:
    """Return the links between GPUs in the matrix of `nvidia-smi topo -m`."""
    rows = {int(index): cells.split() for index, cells in re.findall(_LINKS, text)}
    return tuple(
        PeerLink(first, second, nvlink=cells[second].startswith("NV"))
        for first, cells in sorted(rows.items())
        for second in sorted(rows)
        if first < second < len(cells)
    )


def _whole(name: str, names: list[str]) -> str:
    """A paste may end in the middle of the last name."""
    is_last = names[-1:] == [name] and name not in names[:-1]
    return next(
        (n for n in names if is_last and not capability_of(name) and n.startswith(name)), name
    )
