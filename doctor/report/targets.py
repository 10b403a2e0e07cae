"""The list of targets."""

import json
from collections.abc import Iterator

from doctor.data.advisories import ADVISORIES_URL
from doctor.repair.stacks.rows import Overview, TargetRow
from doctor.report.page import BOLD, DIM, Page

SCHEMA = 1


def targets_json(overview: Overview) -> str:
    targets = [
        {
            **row._asdict(),
            "known_bugs": [notice._asdict() for notice in row.known_bugs],
            "advisories": [notice._asdict() for notice in row.advisories],
            "newer": [newer._asdict() for newer in row.newer],
        }
        for row in overview.targets
    ]
    return json.dumps({"schema": SCHEMA, **overview._asdict(), "targets": targets}, indent=2) + "\n"


def write_targets(overview: Overview, page: Page) -> None:
    for row in overview.targets:
        page.paragraph(row.name, BOLD)
        for label, value in _rows(row):
            page.row(f"  {label}", value)
        page.blank()
    for line in _closing(overview):
        page.paragraph(line, DIM)


def targets_markdown(overview: Overview) -> str:
    lines = []
    for row in overview.targets:
        lines += [f"## `{row.name}`", "", *(f"- **{k}**: {v}" for k, v in _rows(row)), ""]
    return "\n".join(lines) + "\n" + "\n\n".join(_closing(overview)) + "\n"


def _rows(row: TargetRow) -> Iterator[tuple[str, str]]:
    verdict = {True: "yes", False: "no", None: "not known"}[row.suits]
    yield "Suits here", verdict + (f"{', but' if row.suits else ':'} {row.why}" if row.why else "")
    if row.vllm is None:
        yield "vLLM", "vLLM's latest CUDA 13 nightly, frozen to one commit"
        return
    released = f" of {row.released}" if row.released else ""
    yield "vLLM", f"{row.vllm}{released}, torch {row.torch or 'not pinned'}"
    for newer in row.newer:
        gpus, which = ", ".join(newer.generations), f"{newer.vllm} of {newer.released}"
        yield "Newer", f"on {gpus}, the same driver runs {which}: --vllm {newer.vllm}"
    kernels = f"; vLLM's kernels were compiled by {row.kernel_cuda}" if row.kernel_cuda else ""
    yield "CUDA", f"runtime {row.runtime_cuda or 'not known'}{kernels}"
    driver = f"{row.least_driver} (CUDA {row.least_driver_cuda}) or newer"
    if row.suits:
        driver += " on this machine's GPUs; other GPUs may need more"
    yield "Driver", driver if row.least_driver else "not known"
    yield "GPUs", ", ".join(row.generations) or "none that vllm-doctor knows"
    yield "Host", f"Python {', '.join(row.pythons)}; glibc {row.glibc} or newer"
    for label, notices in (("Known bug", row.known_bugs), ("Advisory", row.advisories)):
        yield from ((label, f"{n.summary} ({n.id})") for n in notices if n.summary)
        if others := sum(not notice.summary for notice in notices):
            yield label, f"{others} others, which --format json lists"
        if not notices:
            yield label, "none on vllm-doctor's list"


def _closing(overview: Overview) -> Iterator[str]:
    if overview.auto:
        yield f"Here, auto takes vLLM {overview.auto}."
    if overview.auto_with_cuda_compat:
        yield f"With --cuda-compat, it takes vLLM {overview.auto_with_cuda_compat}."
    yield (
        f"Read from the published wheels on {overview.table_date}. The advisories are those known "
        f"on {overview.advisories_date}: for later ones, see {ADVISORIES_URL}"
    )
