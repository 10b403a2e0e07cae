"""The flags of `docker`."""

import argparse

from doctor.cli import values
from doctor.cli.flags import add_inspection
from doctor.cli.repair_flags import add_cuda_compat, add_sources, add_stack
from doctor.image.engines import ENGINES
from doctor.image.values import Published


def add_docker(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no stack named, the target is auto. The run command serves --model, or else a "
        "small one."
    )
    add_stack(parser, rollback=False, python="3.11, which the base image has")
    add_inspection(parser, live=False)
    parser.add_argument(
        "-o", "--output", default="vllm-image", metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument(
        "--force", dest="overwrite", action="store_true", help="replace files that differ"
    )
    image = parser.add_argument_group("the image")
    image.add_argument(
        "--base-image", type=values.image, metavar="IMAGE", help="of the Debian or Ubuntu family"
    )
    add_cuda_compat(parser)
    image.add_argument("--ca-cert", metavar="FILE", help="a company's certificate authority")
    image.add_argument("--tag", type=values.tag, help="default: vllm-base:VERSION-TARGET")
    image.add_argument("--build", action="store_true", help="go on to build and tag it")
    image.add_argument("--engine", choices=ENGINES, help="default: the first that works")
    launch = parser.add_argument_group("compose.yaml and the run command")
    launch.add_argument(
        "--publish",
        type=values.published,
        default=Published(),
        metavar="[ADDRESS:]PORT",
        help="default: 127.0.0.1:8000",
    )
    add_sources(parser)
