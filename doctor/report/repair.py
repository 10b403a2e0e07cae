"""The plan of `fix`, and its result."""

from collections.abc import Sequence

from doctor.analysis.sizes import amount
from doctor.data.cuda_compat import COMPAT
from doctor.findings import Finding, Severity
from doctor.repair.errors import RepairError
from doctor.repair.plan import (
    InPlace,
    LeftOut,
    NewVenv,
    NotCarried,
    Plan,
    RepairResult,
    VariableChange,
)
from doctor.report import shell
from doctor.report.chosen import chosen_rows, compat_rows
from doctor.report.file_edit import write_edit
from doctor.report.page import BOLD, DIM, Page
from doctor.snapshot.cuda import dotted

_MOST_COPIED, _MOST_LISTED, _MOST_NOT_CARRIED = 8, 12, 40
_LEADING = ("vllm", "torch", "transformers")


def write_plan(plan: Plan, page: Page, *, verbose: bool = False) -> None:
    if plan.new:
        page.paragraph(f"Plan: {'rebuild' if plan.exists else 'create'} {plan.venv}", BOLD)
        page.blank()
        _packages(plan, page, verbose)
        _new_venv(plan, plan.new, page)
    elif plan.in_place:
        page.paragraph(f"Plan: change {plan.venv} in place", BOLD)
        page.blank()
        _packages(plan, page, verbose)
        _in_place(plan.in_place, page)
    elif plan.edits:
        page.paragraph(f"Plan: mend what {plan.venv} is installed from; its packages stay", BOLD)
        page.blank()
    elif plan.variables:
        page.paragraph(f"Plan: mend variables for {plan.venv}; its packages stay", BOLD)
        page.blank()
    elif plan.not_checked:
        page.paragraph(f"No change is planned for {plan.venv}, but its check is incomplete", BOLD)
    else:
        page.paragraph(
            f"Nothing {'that fix can' if plan.unfixable else 'to'} change in {plan.venv}", BOLD
        )
    for change in plan.variables:
        values = ", ".join(f"{n}={v}" if v else f"unset {n}" for n, v in change.values.items())
        page.row("Variables", f"{values}, for {change.finding.id}: {change.finding.title}")
    if plan.rehearsed:
        page.row("Verified", plan.rehearsed)
    for note in plan.notes:
        page.row("Note", note)
    for reason in plan.not_checked:
        page.row("Not checked", reason)
    for edit in plan.edits:
        write_edit(edit, page, verbose=verbose)
    _by_hand(plan, page)
    _findings("What fix cannot mend", plan.unfixable, page)


def _packages(plan: Plan, page: Page, verbose: bool) -> None:
    before = {change.name: change.before for change in plan.changes if change.before}
    for label, value in chosen_rows(plan.stack, plan.added, plan.today, before):
        page.row(label, value)
    for label, value in compat_rows(plan.cuda.compat, COMPAT) if plan.cuda.compat else ():
        page.row(label, value)
    if plan.cuda.nvcc:
        page.row(
            "nvcc", f"CUDA {dotted(plan.cuda.nvcc)}'s, under NVIDIA's CUDA licence, as CUDA_HOME"
        )
    for finding in plan.clears:
        page.row("Mends", f"{finding.id}: {finding.title}")
    if plan.culprits:
        page.row("Culprit", plan.culprits)
    changes = sorted(plan.changes, key=lambda c: (*_LEADING, c.name).index(c.name))
    groups = {
        "Change": [f"{name} {was} -> {now}" for name, was, now in changes if was and now],
        "Add": [f"{name}=={now}" for name, was, now in changes if not was],
        "Remove": [f"{name}=={was}" for name, was, now in changes if not now],
    }
    for label, items in groups.items():
        if items:
            is_cut = items[_MOST_LISTED:] and not verbose
            text = f"{_some(items, _MOST_LISTED)} (--verbose)" if is_cut else ", ".join(items)
            page.row(f"{label} {len(items)}", text)


def _in_place(change: InPlace, page: Page) -> None:
    moved = {each.name for each in change.changes}
    _listed("Reinstall", [pin.name for pin in change.incoming.pins if pin.name not in moved], page)
    if change.incoming.pins or change.outgoing:
        page.row("Files", f"only those of these packages, in {change.site}; the old ones are kept")


def _by_hand(plan: Plan, page: Page) -> None:
    for step in plan.by_hand:
        page.blank()
        page.remedy(step, lead="")


def _new_venv(plan: Plan, new: NewVenv, page: Page) -> None:
    page.row("Lock", f"{new.lock.about}; {len(new.lock.pins)} packages, with hashes")
    was = (
        f", in place of {new.python_before}" if new.python_before not in (None, new.python) else ""
    )
    page.row("Python", f"{new.python} ({new.interpreter or 'uv will fetch it'}){was}")
    if not new.changes:
        page.row("Change", "no version; all are installed afresh")
    kinds = {"editable": " (editable)", "local": " (local)"}
    _listed("Carry", [f"{d.name}=={d.version}{kinds.get(d.origin, '')}" for d in new.carried], page)
    if new.own_files:
        names = _some([file.name for file in new.own_files], _MOST_COPIED)
        unless = ", unless a new version has the same file or lacks its folder"
        page.row("Own files", f"{names} are copied{unless if new.changes else ''}")
    _left_out(new.left_out, page)
    _not_carried(new.not_carried, page)
    for loss in new.lost_access:
        page.row("Permissions", loss)
    needed = f"up to {amount(new.disk_needed)}" if new.disk_needed else "typically 7 to 12 GiB"
    if new.shares_cache:
        needed += ", less what uv's cache on that disk holds"
    else:
        needed += ", copied out of uv's cache to keep the owner and permissions"
    disk = f"{needed}; {amount(new.disk_free)} is free"
    page.row(
        "Disk", disk + (", which may be too little" if new.disk_needed > new.disk_free else "")
    )


def write_result(plan: Plan, result: RepairResult, page: Page) -> None:
    page.blank()
    done = "Changed" if plan.exists else "Created"
    if any(finding.severity is Severity.ERROR for finding in result.remaining):
        page.paragraph(f"{done} {plan.venv}, but an error remains", "bold yellow")
    else:
        page.paragraph(f"Done: {plan.venv} is {'mended' if plan.exists else 'ready'}", "bold green")
    if result.verified:
        page.row("Verified", result.verified)
    if result.saved_lock:
        page.row("Lock", result.saved_lock)
    if plan.edits:
        page.row("Edited", ", ".join(edit.path for edit in plan.edits))
    if plan.in_place and plan.changes:
        page.row("Note", "a program that had imported the old packages has to be restarted")
    _left_out(result.left_out, page)
    _not_carried(result.not_carried, page)
    if result.variables:
        _variables(result.variables, page)
    if not plan.exists:
        page.paragraph("To use it:")
        page.command(shell.words(("source", f"{plan.venv}/bin/activate")))
    page.paragraph("To undo this:")
    page.command(shell.words(("vllm-doctor", "fix", "--rollback", *plan.subject)))
    if result.kept:
        if result.not_carried or result.left_out:
            page.paragraph("Only the old venv has what was not carried over.", BOLD)
        write_kept("What was replaced" if plan.in_place else "The old venv", result.kept, page)
    _by_hand(plan, page)
    _findings("What remains", result.remaining, page)


def write_kept(what: str, folder: str, page: Page) -> None:
    page.paragraph(f"{what} is kept at {folder}. To free its space, for good:")
    page.command(shell.words(("rm", "-rf", folder)))
    page.paragraph("Files that it shares with uv's cache are freed by `uv cache clean`.", DIM)


def write_stop(stop: RepairError, page: Page) -> None:
    for line in stop.details:
        page.paragraph(line, lead="  ")
    for way in stop.next_steps:
        page.remedy(way, lead="  - ")


def systemd_line(name: str, value: str) -> str:
    """Source: "Quoting" in systemd.syntax(7), and "Specifiers" in systemd.unit(5)."""
    if not value:
        return f"UnsetEnvironment={name}"
    text = value.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    data = (c.encode(errors="surrogateescape") for c in text)
    escaped = (
        c if c.isprintable() else "".join(f"\\x{byte:02x}" for byte in encoded)
        for c, encoded in zip(text, data, strict=True)
    )
    return f'Environment="{name}={"".join(escaped)}"'


def _variables(changes: Sequence[VariableChange], page: Page) -> None:
    values = {name: value for change in changes for name, value in change.values.items()}
    page.row(
        "Variables",
        f"the venv's Python now mends {', '.join(values)} whenever it starts, through "
        "vllm_doctor_variables.py in its site-packages",
    )
    page.paragraph("The same for a systemd unit, under [Service]:")
    for name, value in values.items():
        page.verbatim(systemd_line(name, value))


def _listed(label: str, items: Sequence[str], page: Page) -> None:
    if items:
        page.row(f"{label} {len(items)}", ", ".join(items))


def _left_out(packages: Sequence[LeftOut], page: Page) -> None:
    for package, reason in packages:
        page.row("Leave out", f"{package.name} {package.version} does not fit: {reason}")


def _not_carried(groups: Sequence[NotCarried], page: Page) -> None:
    for names, reason in groups:
        page.row("Not carried", f"{_some(names, _MOST_NOT_CARRIED)}: {reason}")


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f", and {len(names) - most} more" if names[most:] else "")


def _findings(heading: str, findings: Sequence[Finding], page: Page) -> None:
    if findings:
        page.blank()
        page.paragraph(f"{heading}:", BOLD)
    for finding in findings:
        page.paragraph(f"{finding.severity.value}: {finding.id}: {finding.title}", lead="  ")
        for line in finding.trial.detail if finding.trial else ():
            page.paragraph(line, lead="  - ")
        page.remedy(finding.instructions)
