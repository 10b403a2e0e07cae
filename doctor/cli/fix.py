"""`vllm-doctor fix`."""

import sys
from argparse import Namespace
from functools import partial

from doctor.app.fix import fix
from doctor.app.fix_session import Dialog, FixOptions
from doctor.app.rollback import undo_fix
from doctor.cli.repair_errors import showing_repair_errors
from doctor.cli.terminal import PROGRESS, show
from doctor.errors import EXIT_FOUND, EXIT_OK
from doctor.repair.venvs.journal import JournalEntry
from doctor.repair.venvs.store import Store
from doctor.report.page import BOLD
from doctor.report.repair import write_kept, write_plan, write_result
from doctor.text import printable


@showing_repair_errors()
def run(args: Namespace) -> int:
    dialog = Dialog(
        PROGRESS,
        show_plan=lambda plan: show(partial(write_plan, plan, verbose=args.verbose)),
        show_rollback=_show_rollback,
        show_other_venv=lambda path: show(partial(write_kept, "What is not in use", str(path))),
        ask=_ask if sys.stdin and sys.stdin.isatty() else None,
    )
    if not args.rollback:
        result = fix(FixOptions.of(args), dialog)
        if result.repair:
            show(partial(write_result, result.plan, result.repair))
        return EXIT_FOUND if result.errors_remain else EXIT_OK
    if undone := undo_fix(FixOptions.of(args), dialog):
        show(lambda page: page.paragraph(f"Done: {undone.venv} is as it was before", "bold green"))
        if undone.set_aside:
            what = "What fix had installed" if undone.in_place else "The venv that fix had built"
            show(partial(write_kept, what, str(undone.set_aside)))
    return EXIT_OK


def _show_rollback(store: Store, last: JournalEntry) -> None:
    how = f"put {store.folder / last.kept} back" if last.kept else "move the venv aside"
    if last.in_place:
        how = f"move the files in {store.folder / str(last.kept)} back"
    elif not last.rebuilt:
        how = "take it back"
    if last.files:
        how += f", and restore {', '.join(file.path for file in last.files)}"
    title = f"Plan: undo the change of {last.at} to {store.venv} ({last.summary}): {how}"
    show(lambda page: page.paragraph(title, BOLD))
    if last.rebuilt:
        since = "What was installed or edited since then stays in the venv that is set aside."
        show(lambda page: page.paragraph(since))


def _ask(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
