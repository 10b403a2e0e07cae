"""Write the build context of a container image, and build it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from doctor.analysis.packages import satisfies
from doctor.analysis.stacks.machine import with_the_drivers_own_libcuda
from doctor.app.inspection import inspect
from doctor.app.options import Progress
from doctor.app.stacks import StackOptions, lock_builder, model_needs, say_what_was_chosen
from doctor.data.targets import AUTO
from doctor.findings import Diagnosis, Finding
from doctor.image.certificates import read_certificates
from doctor.image.container_run import (
    DEFAULT_MODEL,
    ContainerRun,
    hardware_findings,
    run_command,
)
from doctor.image.context import files_of, write
from doctor.image.dockerfile import COMPAT_FOLDER, EXTRAS, Recipe
from doctor.image.engines import build, build_command, working_engine
from doctor.image.gpu_access import gpus_to_pass
from doctor.image.local_wheels import portable
from doctor.image.mirrors import mirrors_of
from doctor.image.stack import BASE_GLIBC, BASE_IMAGE, BASE_PYTHON, ImageStack, assemble
from doctor.image.values import Published, is_pinned
from doctor.remedies.actions import Argv
from doctor.repair.errors import RepairError
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.select_stack import StackSelector
from doctor.repair.stacks.pythons import Python
from doctor.report.chosen import compat_rows
from doctor.snapshot.cuda import dotted
from doctor.snapshot.model import Snapshot
from doctor.snapshot.secrets import without_credentials


class DockerOptions(StackOptions, frozen=True):
    """What goes into the image, and how it is run."""

    output: str = "vllm-image"
    overwrite: bool = False
    """Replace files that differ (`--force`)."""
    base_image: str | None = None
    ca_cert: str | None = None
    tag: str | None = None
    build: bool = False
    engine: str | None = None
    publish: Published = Published()


class DockerResult(NamedTuple):
    """What the user needs to build and run the image."""

    about: str
    build: Argv | None
    """The command that builds the image, or None if it has been built."""
    run: Argv
    compose: str
    findings: Sequence[Finding]
    """Those for which `run` has a flag or a variable added."""
    needs_login: bool


def write_image(options: DockerOptions, progress: Progress) -> DockerResult:
    """Write the build context, build it if asked to, and return the commands that come next."""
    if options.output in ("", "-"):
        raise RepairError("a build context is several files; name its folder with -o")
    certificates = "" if options.ca_cert is None else read_certificates(options.ca_cert)
    engine = working_engine(options.engine) if options.build else options.engine or "docker"
    snapshot = inspect(options, progress)
    builder = _for_the_image(lock_builder("docker", options, snapshot, progress), options)
    stack = _stack(options, builder, snapshot, progress)
    recipe = _recipe(stack, options, certificates)
    launch = ContainerRun(
        options.tag or f"vllm-base:{stack.tag}",
        options.model or DEFAULT_MODEL,
        options.publish,
        stack.tag,
        gpus_to_pass(snapshot, builder.machine),
        hardware_findings(snapshot),
    )
    for warning in _warnings(recipe, options):
        progress.say(warning)
    folder = Path(options.output)
    is_new = write(folder, files_of(recipe, launch), progress.say, overwrite=options.overwrite)
    progress.say(f"Wrote {folder}" if is_new else f"{folder} is up to date")
    mirrors = mirrors_of(builder.uv.sources, _addresses(stack), conda=stack.uses_conda_forge)
    building = build_command(engine, str(folder), launch.image, recipe, mirrors)
    if options.build:
        build(building, mirrors.netrc())
    return DockerResult(
        f"{launch.image}: {stack.lock.about}",
        None if options.build else building,
        run_command(launch, engine),
        str(folder / "compose.yaml"),
        launch.findings,
        bool(mirrors.logins),
    )


def _for_the_image(builder: LockBuilder, options: DockerOptions) -> LockBuilder:
    """The GPUs are this machine's, but glibc and Python are the base image's."""
    machine = with_the_drivers_own_libcuda(builder.machine)
    return builder._replace(
        machine=machine._replace(glibc=None if options.base_image else BASE_GLIBC),
        pythons=builder.pythons._replace(examined=Python(BASE_PYTHON)),
    )


def _stack(
    options: DockerOptions, builder: LockBuilder, snapshot: Snapshot, progress: Progress
) -> ImageStack:
    request = options.request(force=options.overwrite)
    try:
        request = request._replace(model=model_needs(options, progress))
    except RepairError as unread:
        # It may be there only once the container runs.
        progress.say(f"The stack is chosen without the model: {unread}")
    if request.target == AUTO or not request.names_a_stack:
        request = request._replace(target=AUTO, force=False)
    chosen = StackSelector(builder, request, lambda _: False).choose(None, Diagnosis((), ()))
    lock, python = chosen.lock, chosen.python.version
    if not satisfies(python, ">=3.10"):
        raise RepairError(f"the doctor in the image needs Python 3.10 or newer, not {python}")
    if lock.glibc and builder.machine.glibc and lock.glibc > builder.machine.glibc:
        raise RepairError(f"its wheels need glibc {dotted(lock.glibc)}; name a newer --base-image")
    say_what_was_chosen(chosen, builder, options, snapshot)
    if chosen.compat:
        for label, value in compat_rows(chosen.compat, COMPAT_FOLDER):
            builder.say(f"{label}: {value}")
        builder.say("cuInit has not been tried with it; check --deep in the container does that")
    resolver = builder.resolver(python)
    stack = assemble(lock, chosen.without_additions, resolver, request.target, builder.say)
    return stack._replace(compat=chosen.compat)


def _recipe(stack: ImageStack, options: DockerOptions, certificates: str) -> Recipe:
    lock, wheels = portable(stack.lock, options.find_links)
    extras, more = portable(stack.extras, options.find_links)
    return Recipe(
        stack._replace(lock=lock, extras=extras),
        options.base_image or BASE_IMAGE,
        certificates,
        {stack.name: wheels, EXTRAS: more},
    )


def _addresses(stack: ImageStack) -> list[str]:
    locks = (stack.lock, stack.extras)
    urls = [pin.url for lock in locks for pin in lock.pins if pin.url]
    return urls + [line.partition(" ")[2] for lock in locks for line in lock.options]


def _warnings(recipe: Recipe, options: DockerOptions) -> Iterator[str]:
    stack = recipe.stack
    if stack.lacks_nvcc:
        yield "No nvcc is known for this stack; FlashInfer needs a --base-image that has one"
    if not is_pinned(recipe.base_image):
        yield f"{recipe.base_image} changes over time; give an exact tag or a digest"
    if stack.python != BASE_PYTHON and not options.base_image:
        yield f"The base has Python {BASE_PYTHON}, so uv will download {stack.python} in the build"
    if any(without_credentials(address) != address for address in _addresses(stack)):
        yield "Logins and queries are left out of the lock's addresses"
    if not options.publish.is_private:
        yield "Other machines will reach the port, and VLLM_API_KEY guards only part of the API"
