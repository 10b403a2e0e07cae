"""What to do with a build context."""

from collections.abc import Sequence

from doctor.findings import Finding
from doctor.remedies.actions import Argv
from doctor.report import shell
from doctor.report.page import BOLD, DIM, Page


def write_next_steps(
    page: Page,
    about: str,
    build: Argv | None,
    run: Argv,
    compose: str,
    findings: Sequence[Finding],
    *,
    needs_login: bool,
) -> None:
    """Say how to build and run the image. `build` is None once it is built."""
    page.paragraph(about if build else f"Built {about}", BOLD)
    if build:
        page.blank()
        page.paragraph("Build it with --build, or with:")
        secret = ['--secret="id=netrc,src=$HOME/.netrc"'] if needs_login else []
        *words, context = shell.words(build)
        page.command([*words, *secret, context])
        if needs_login:
            page.paragraph("That takes the index's login from ~/.netrc.", DIM)
    page.blank()
    page.paragraph("Run it with:")
    page.command(shell.words(run))
    if run[0] == "docker":
        page.paragraph("or with:")
        page.command(shell.words(("docker", "compose", "--file", compose, "up")))
    for finding in findings:
        remedy = finding.remedy
        added = " and ".join([*remedy.env, *remedy.flags])
        page.paragraph(f"{added}, for {finding.id}: {finding.title}", DIM, lead="- ")
