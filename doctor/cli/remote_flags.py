"""The flags that name an image, a container, a pod or another host."""

import argparse


def add_remote(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "somewhere else",
        "The doctor goes there as one file, and leaves nothing behind. --python, --pid, --env-file "
        "and --cwd then name what is there.",
    )
    places = group.add_mutually_exclusive_group()
    places.add_argument(
        "--image", type=_place, metavar="REF", help="an image that docker or podman has pulled"
    )
    group.add_argument(
        "--container",
        type=_place,
        metavar="NAME",
        help="a running container of docker or podman, or one in the --pod",
    )
    places.add_argument(
        "--pod", type=_pod, metavar="[NAMESPACE/]NAME", help="a running pod, through kubectl"
    )
    places.add_argument("--ssh", type=_place, metavar="HOST", help="a host, as ssh names it")
    group.add_argument(
        "--gpu", metavar="GPUS", help="judge the --image for these, as in 8xH100, not this host's"
    )
    group.add_argument("--driver", metavar="BRANCH", help="and for this driver, as in 535")


def _place(text: str) -> str:
    """The name becomes an argument of another program, which must not take it for an option."""
    name = text.strip()
    if not (0 < len(name) <= 1000 and name.isprintable()) or name[0] == "-" or " " in name:
        raise argparse.ArgumentTypeError(f"{text[:80]!a} is not a name")
    return name


def _pod(text: str) -> str:
    parts = _place(text).split("/")
    if len(parts) > 2 or any(part[:1] in ("", "-") for part in parts):
        raise argparse.ArgumentTypeError(f"{text[:80]!a} is not NAME or NAMESPACE/NAME")
    return text.strip()


def refuse_conflicts(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    """Refuse the flags that have no meaning for the place that is examined."""
    others = {
        "image": ("container", "pid", "deep"),
        "pod": ("gpu", "driver"),
        "ssh": ("container", "gpu", "driver"),
        "container": ("gpu", "driver"),
    }
    if not (place := next((name for name in others if getattr(args, name)), None)):
        if args.gpu is not None or args.driver is not None:
            parser.error("--gpu and --driver describe the machine for an --image")
        return
    for name in (*others[place], "saved", "lock"):
        if getattr(args, name, None) not in (None, False):
            parser.error(f"--{name.replace('saved', 'from')} cannot be used with --{place}")
    if args.env_file == "-":
        parser.error(f"with --{place}, --env-file names a file there, and not standard input")
