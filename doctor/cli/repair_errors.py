"""Show why `fix`, `lock`, `docker` or `targets` stopped."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from doctor.cli.terminal import screen
from doctor.errors import DoctorError
from doctor.repair.errors import RepairError
from doctor.report.page import Page
from doctor.report.repair import write_stop
from doctor.snapshot.secrets import without_credentials


@contextmanager
def showing_repair_errors() -> Iterator[None]:
    """Turn a `RepairError` into a `DoctorError` that lists its details and what to try next."""
    try:
        yield
    except RepairError as stop:
        page, error = Page(screen(sys.stderr).width), DoctorError(str(stop))
        write_stop(stop, page)
        error.more = "".join(without_credentials(text) for text, _ in page.spans)
        raise error from None
