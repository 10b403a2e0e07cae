"""PyTorch's own index, for a vLLM that was built for another CUDA than the default torch."""

import re
from contextlib import suppress

from doctor.data.usage import TORCH_FAMILY
from doctor.repair.errors import NotFound, RepairError
from doctor.repair.locks.sources import Sources
from doctor.repair.locks.web import Web
from doctor.repair.stacks.table import table

DEFAULT_INDEX = "https://download.pytorch.org/whl"


def torch_pages(vllm: str, torch: str | None, sources: Sources) -> tuple[str, ...]:
    """Return the index's pages that this vLLM's torch must come from, or none if the default does.

    They are only those of torch's own packages, since the index has old copies of many others.
    """
    build = re.search(r"[+.](cu(\d+)\d)$", vllm)
    newest = table().releases[-1].pins["torch"]
    default = table().companions.get(f"torch=={torch}") or table().companions[f"torch=={newest}"]
    if not build or int(build[2]) == default.cuda_major:
        return ()
    index = sources.env.get("VLLM_DOCTOR_TORCH_INDEX") or DEFAULT_INDEX
    web, pages = Web(sources), []
    for name in TORCH_FAMILY:
        with suppress(NotFound):
            web.page(page := f"{index.rstrip('/')}/{build[1]}/{name}/")
            pages.append(page)
    if not pages:
        raise RepairError(f"PyTorch's index has no {build[1]} build, which vLLM {vllm} needs")
    return tuple(pages)
