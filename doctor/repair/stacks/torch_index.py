"""PyTorch's own index, for a stack that the default index's torch does not suit."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urljoin

from packaging.utils import parse_wheel_filename

from doctor.analysis.stacks.compatibility import default_torch_lacks_cuda
from doctor.analysis.stacks.table import table
from doctor.data.cuda import ON_PYTORCHS_INDEX
from doctor.repair.errors import NotFound, RepairError
from doctor.repair.locks.lock import file_name
from doctor.repair.locks.sources import Sources
from doctor.repair.locks.torch_builds import ListedWheel, TorchBuilds
from doctor.repair.locks.web import Web
from doctor.repair.stacks.lock_faults import tagged_cuda

DEFAULT_INDEX = "https://download.pytorch.org/whl"


def builds_for_vllm(vllm: str, torch: str | None, machine: str, sources: Sources) -> TorchBuilds:
    """Return the builds that go with this version of vLLM, which pins this version of torch."""
    newest = table().releases[-1].pins["torch"]
    default = table().companions.get(f"torch=={torch}") or table().companions[f"torch=={newest}"]
    cuda = tagged_cuda(vllm)
    if cuda and (cuda[0] != default.cuda_major or default_torch_lacks_cuda(torch, machine)):
        return _read_index(cuda, machine, sources)
    return TorchBuilds()


def builds_beside_torch(torch: str, machine: str, sources: Sources) -> TorchBuilds:
    """Return the builds that go with this build of torch, such as 2.11.0+cu129."""
    cuda, public = tagged_cuda(torch), torch.partition("+")[0]
    default = table().companions.get(f"torch=={public}")
    if not cuda or (
        default and default.cuda == cuda and not default_torch_lacks_cuda(public, machine)
    ):
        return TorchBuilds()
    return _read_index(cuda, machine, sources)


def _read_index(cuda: tuple[int, int], machine: str, sources: Sources) -> TorchBuilds:
    """Only the pages of torch's own packages, since the index has old copies of many others."""
    index, variant = (
        sources.env.get("VLLM_DOCTOR_TORCH_INDEX") or DEFAULT_INDEX,
        "cu{}{}".format(*cuda),
    )
    web, pages = Web(sources), {}
    sources.announce(index)
    for name in ON_PYTORCHS_INDEX:
        with suppress(NotFound):
            page = f"{index.rstrip('/')}/{variant}/{name}/"
            pages[page] = web.page(page).decode(errors="replace")
    if not pages:
        raise RepairError(f"PyTorch's index has no {variant} build, which this stack needs")
    wheels = (wheel for page, text in pages.items() for wheel in _listed(page, text, machine))
    return TorchBuilds(variant, tuple(pages), tuple(wheels))


def _listed(page: str, text: str, machine: str) -> Iterator[ListedWheel]:
    for link in re.findall(r"""href=["']([^"']+)""", text):
        with suppress(ValueError):
            url = urljoin(page, html.unescape(link))
            name, version, _, tags = parse_wheel_filename(file_name(url))
            if any(tag.platform.endswith((machine, "any")) for tag in tags):
                yield ListedWheel(name, version, url)
