"""`vllm-doctor explain`."""

from argparse import Namespace

from doctor.app.explain import explain
from doctor.app.options import IgnoreOptions
from doctor.cli.reporting import write_report
from doctor.cli.terminal import PROGRESS


def run(args: Namespace) -> int:
    return write_report(args, *explain(args.file, IgnoreOptions.of(args), PROGRESS, args.python))
