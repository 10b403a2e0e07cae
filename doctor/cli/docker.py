"""`vllm-doctor docker`."""

from argparse import Namespace

from doctor.app.docker import DockerOptions, write_image
from doctor.cli.repair_errors import showing_repair_errors
from doctor.cli.terminal import PROGRESS, show
from doctor.errors import EXIT_OK
from doctor.report.image import write_next_steps


@showing_repair_errors()
def run(args: Namespace) -> int:
    result = write_image(DockerOptions.of(args), PROGRESS)
    show(lambda page: write_next_steps(page, **result._asdict()))
    return EXIT_OK
