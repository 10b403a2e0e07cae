"""The flags of `fix`, `lock` and `targets`."""

import argparse
import re

from packaging.version import Version

from doctor.cli import values
from doctor.cli.flags import FORMATS, add_inspection
from doctor.data.targets import NAMES


def add_fix(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no stack named, it makes the smallest change that clears the findings. Exit status: "
        "0 done, 1 an error remains that fix cannot mend, 2 refused or failed, with all as it was."
    )
    add_stack(parser, rollback=True)
    add_inspection(parser, saved=False, live=False)
    parser.add_argument("--dest", metavar="DIR", help="build a new venv there instead")
    parser.add_argument(
        "--in-place",
        "--system",
        action="store_true",
        help="change the packages where they are: of a system Python, of conda's base, or of a "
        "venv that cannot be swapped",
    )
    files = parser.add_mutually_exclusive_group()
    files.add_argument(
        "--requirements",
        action="append",
        default=[],
        metavar="FILE",
        help="mend this requirements or constraints file too; repeatable",
    )
    files.add_argument(
        "--venv-only", action="store_true", help="leave pyproject.toml and uv.lock as they are"
    )
    add_cuda_compat(parser)
    parser.add_argument(
        "--nvcc", action="store_true", help="add the CUDA compiler that suits torch"
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="list every package and changed line"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
    parser.add_argument("-y", "--yes", action="store_true", help="carry out the plan unasked")
    parser.add_argument(
        "--yes-if-new", action="store_true", help="ask only before changing a venv that exists"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="build a stack that this machine cannot run; roll back files that were edited since",
    )
    parser.add_argument(
        "--quick", action="store_true", help="do not rehearse a start, and launch no kernel"
    )
    add_sources(parser)


def add_lock(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no stack named, it locks what fix would build."
    add_stack(parser, rollback=False)
    add_inspection(parser, live=False)
    parser.add_argument(
        "--lock-format", choices=("requirements", "uv", "pylock"), default="requirements"
    )
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="for uv, a folder (default: standard output)"
    )
    parser.add_argument(
        "--wheelhouse",
        metavar="DIR",
        help="fetch the wheels into this folder, with the doctor, uv and an install script",
    )
    parser.add_argument(
        "--force",
        dest="overwrite",
        action="store_true",
        help="replace a file that is not a lock, keeping a copy; take a --lock with known faults",
    )
    add_sources(parser)


def add_targets(parser: argparse.ArgumentParser) -> None:
    add_inspection(parser, live=False)
    parser.add_argument("--format", choices=FORMATS, default="text")
    parser.add_argument("--nightly", action="store_true", help="fetch and read the nightly too")
    _add_vllm_index(parser)


def add_stack(
    parser: argparse.ArgumentParser, *, rollback: bool, python: str = "the one in use"
) -> None:
    """Add the flags that name a stack. `python` is the help's default for `--python-version`."""
    stack = parser.add_mutually_exclusive_group()
    stack.add_argument("--target", choices=NAMES, help="a class of machine; see `targets`")
    stack.add_argument(
        "--vllm", type=_version, metavar="V", help="a release, with the dependencies of its day"
    )
    stack.add_argument(
        "--lock", metavar="FILE", help="pinned requirements, a pylock.toml or a uv.lock"
    )
    if rollback:
        stack.add_argument("--rollback", action="store_true", help="undo the last fix")
    parser.add_argument(
        "--python-version",
        type=_python,
        metavar="3.N",
        help=f"default: {python}, if the release supports it",
    )
    parser.add_argument(
        "--model", type=values.model, metavar="M", help="an id or a folder that the stack must load"
    )
    parser.add_argument(
        "--with",
        dest="packages",
        action="append",
        default=[],
        type=values.requirement,
        metavar="REQ",
        help="resolve and lock this together with vLLM; repeatable",
    )
    parser.add_argument(
        "--allow-source",
        action="append",
        default=[],
        type=values.package,
        metavar="NAME",
        help="build this package from source, which runs its code; repeatable",
    )


def add_cuda_compat(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cuda-compat",
        action="store_true",
        help="run a newer CUDA on an old data-centre driver, and accept NVIDIA's licence for that",
    )


def add_sources(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say where packages come from."""
    parser.add_argument(
        "--find-links", action="append", default=[], metavar="DIR", help="a folder of wheels"
    )
    parser.add_argument("--offline", action="store_true", help="use no network")
    _add_vllm_index(parser)


def _add_vllm_index(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vllm-index", metavar="URL", help="a mirror of vLLM's own index, for nightlies and builds"
    )


def _version(text: str) -> str:
    try:
        return str(Version(text.strip().removeprefix("vllm").removeprefix("==")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 0.9.2") from None


def _python(text: str) -> str:
    if not (found := re.fullmatch(r"(3\.[0-9]{1,2})(\.[0-9]+)?", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Python version such as 3.12")
    return found[1]
