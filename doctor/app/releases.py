"""Choose the release that `preflight` judges against, and find the newest that would do."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from msgspec import convert
from msgspec.structs import replace

from doctor.analysis.launch.arguments import normalize_flag
from doctor.analysis.launch.release import UNKNOWN_RELEASE, launch_facts
from doctor.analysis.packages import installed_if_known, parse_version, public_version
from doctor.analysis.releases import after, before, in_index, release_in_name, why_not_indexed
from doctor.analysis.stacks.table import TABLE_ARCH, build_of, find_release
from doctor.data.cuda import LEAST_TOOLKIT
from doctor.data.release_index.launch import contents, having, indexed
from doctor.engine.alternatives import newest_that_works
from doctor.engine.catalog import LAUNCH_RULES
from doctor.errors import DoctorError
from doctor.findings.cause import Rule
from doctor.snapshot.cuda import RuntimeCuda, dotted
from doctor.snapshot.fact import Fact, failed, known, unknown
from doctor.snapshot.launch_spec import Container, LaunchSpec
from doctor.snapshot.model import Snapshot
from doctor.snapshot.release import ChosenRelease, OfficialImage, Wheels

_TAG = re.compile(r"(?:v(\d+(?:\.\d+)+(?:\.post\d+)?)|latest)((?:-[\w.]+)*)")
# From the tags in vLLM's `.buildkite/release-pipeline.yaml`. They leave the kernels as they are.
_SAME_BUILD = re.compile(r"x86_64|ubuntu\d+|efa|")
_STRIDE = 5


class Wanted(NamedTuple):
    """A release, and how the user named it."""

    version: str
    because: str
    variant: str = ""
    """What follows the version in an image's tag, such as `-cu129`."""


def wanted_release(given: str | None, container: Container | None) -> Wanted | None:
    """The release that `--vllm` or an official image's tag names. Raises `DoctorError`."""
    tag = _TAG.fullmatch(container.tag) if container and container.is_official else None
    variant = tag[2] if tag else ""
    if given is not None:
        instead = f", in place of the tag's {tag[1]}" if tag and tag[1] else ""
        if given.strip() == "latest":
            return Wanted(indexed()[-1], f"the newest that vllm-doctor knows{instead}", variant)
        return Wanted(_version(given), f"given by --vllm{instead}", variant)
    if tag and tag[1]:
        return Wanted(in_index(tag[1]) or tag[1], "from the image's tag", variant)
    because = "the newest that vllm-doctor knows, taken for latest; --vllm names another"
    return Wanted(indexed()[-1], because, variant) if tag else None


def release_of_launch(launch: LaunchSpec, given: str | None) -> Wanted | None:
    """What a launch's file names, by an install or by an image's tag, comes before `--vllm`."""
    container, deployment = launch.container, launch.deployment
    if not deployment:
        return wanted_release(given, container)
    if installs := deployment.release:
        return Wanted(in_index(installs) or installs, "which the file installs")
    # An install that names no release has still replaced the image's.
    if not container or installs == "":
        return wanted_release(given, None)
    return _named_by_image(container) or wanted_release(given, container)


def _named_by_image(container: Container) -> Wanted | None:
    if container.is_official:
        tag = _TAG.fullmatch(container.tag)
        return wanted_release(None, container) if tag and tag[1] else None
    named = release_in_name(container.image)
    return Wanted(in_index(named) or named, "from the image's name") if named else None


def with_assumed_release(
    snapshot: Snapshot, as_judged: Callable[[Snapshot], Snapshot], ignore: Collection[str]
) -> Snapshot:
    """Take the newest release on which the launch breaks least, so that no guess is an error."""
    because = "nothing names one, and this is the newest that suits the launch"
    versions = list(_candidates(snapshot))
    flags = {
        normalize_flag(word.partition("=")[0]) for word in launch_facts(snapshot).command.arguments
    }
    had = Counter(version for flag in flags for version in having("spellings", flag))
    most = max(had[version] for version in versions)
    # Neighbouring releases seldom differ in a flag's values, and each takes time to judge.
    tried = [version for version in versions if had[version] == most][::_STRIDE]
    others = (as_judged(with_published(snapshot, Wanted(v, because))) for v in tried)
    best = newest_that_works(snapshot, others, LAUNCH_RULES, ignore)
    snapshot = with_published(snapshot, Wanted(best.version if best else indexed()[-1], because))
    assert snapshot.release
    release = ChosenRelease(snapshot.release.version, because, wheels=unknown(UNKNOWN_RELEASE))
    return replace(snapshot, release=replace(release, is_assumed=True))


def is_installed(wanted: Wanted, snapshot: Snapshot) -> bool:
    """Whether the examined environment has that very release."""
    vllm = installed_if_known(snapshot).get("vllm")
    return bool(
        vllm and parse_version(public_version(vllm.version)) == parse_version(wanted.version)
    )


def with_release(snapshot: Snapshot, wanted: Wanted | None) -> Snapshot:
    """Return the snapshot, set to be judged against that release."""
    if wanted is None:
        return snapshot
    if not snapshot.container and is_installed(wanted, snapshot):
        return replace(snapshot, release=ChosenRelease(wanted.version, wanted.because, True))
    return with_published(snapshot, wanted)


def with_alternative(
    snapshot: Snapshot,
    wanted: Wanted | None,
    as_judged: Callable[[Snapshot], Snapshot],
    rules: Sequence[Rule],
    ignore: Collection[str],
) -> Snapshot:
    """Add the newest release that `rules` find nothing wrong with, in what `as_judged` gives."""
    if not (wanted and snapshot.release):
        return snapshot
    others = (with_published(snapshot, Wanted(v, wanted.because)) for v in _candidates(snapshot))
    found = newest_that_works(snapshot, map(as_judged, others), rules, ignore)
    return replace(snapshot, release=replace(snapshot.release, alternative=found, is_compared=True))


def _candidates(snapshot: Snapshot) -> Iterator[str]:
    """Newest first. Of a tag whose Dockerfile is not known, nothing would be checked."""
    needs_image = snapshot.container and snapshot.container.is_official
    return (v for v in reversed(indexed()) if not needs_image or "image" in contents("about", v))


def _version(given: str) -> str:
    if (version := parse_version(given.strip())) is None:
        raise DoctorError(f"--vllm takes a release such as {indexed()[-1]}, not {given[:40]!r}")
    every = frozenset(indexed())
    is_between = before(given, every) and after(given, every) and not version.is_prerelease
    if is_between and not in_index(given):
        nearest = ", ".join(get_close_matches(version.public, indexed(), cutoff=0))
        raise DoctorError(f"{why_not_indexed(version.public)}; the nearest are {nearest}")
    return in_index(given) or version.public


def with_published(snapshot: Snapshot, wanted: Wanted) -> Snapshot:
    """Like `with_release`, even if that release is installed."""
    serving, container, version = snapshot.serving, snapshot.container, in_index(wanted.version)
    image = None
    if serving and container and container.is_official and version:
        image = base = _official_image(version)
        if snapshot.deployment and snapshot.deployment.release is not None:
            # Installing another vLLM leaves the image's entrypoint as it was.
            tagged = wanted_release(None, container)
            base = _official_image(tagged.version) if tagged else image
        if base and serving.command.by_entrypoint:
            serving = replace(serving, command=replace(serving.command, entry=base.entry))
    wheels = _wheels(snapshot, wanted, container, image)
    release = ChosenRelease(
        wanted.version, wanted.because, False, wheels, image if wheels.value else None
    )
    return replace(snapshot, serving=serving, release=release)


def _official_image(version: str) -> OfficialImage | None:
    about = contents("about", version) if in_index(version) else {}
    image: OfficialImage | None = convert(about.get("image"), OfficialImage | None)
    return image


def _wheels(
    snapshot: Snapshot, wanted: Wanted, container: Container | None, image: OfficialImage | None
) -> Fact[Wheels]:
    """The official image is built from the same sources and for the same GPUs as the wheel."""
    host, release = snapshot.host.value, find_release(wanted.version)
    own = f"cu{image.cuda[0]}{image.cuda[1]}" if image else None
    if release is None:
        return failed(why_not_indexed(wanted.version))
    if host and host.machine not in (None, TABLE_ARCH):
        return unknown(f"only the kernels of the {TABLE_ARCH} wheels are known")
    if container and not container.is_official:
        return unknown(f"which build of vLLM {container.image} has is not known")
    if not all(part == own or _SAME_BUILD.fullmatch(part) for part in wanted.variant.split("-")):
        return unknown(f"the kernels of the images that end in {wanted.variant} are not known")
    build = build_of(release)
    if not (runtime := "torch" in build.wheels and build.wheels["torch"].cuda):
        return unknown(f"the release table lacks the torch of vLLM {release.version}")
    if container and image is None:
        return unknown(f"the Dockerfile of vLLM {release.version} is not known")
    kernels = build.kernels
    if image and _may_differ(runtime, image, snapshot):
        why = f"the image has its build for CUDA {dotted(image.cuda)}, and not the index's"
        kernels = tuple(
            k if k.package == "vllm" else replace(k, sets=(), unreadable=why) for k in kernels
        )
    return known(Wheels(release.pins, RuntimeCuda(runtime), kernels, build.glibc, release.pythons))


def _may_differ(runtime: tuple[int, int], image: OfficialImage, snapshot: Snapshot) -> bool:
    """The image has torch's build for its own CUDA, which may add a new GPU or drop an old one."""
    capabilities = (gpu.capability for gpu in snapshot.gpus.value or () if gpu.capability)
    return any(
        runtime < LEAST_TOOLKIT.get(c, (0, 0)) <= image.cuda
        or (c < (7, 5) and runtime < image.cuda < (13, 0))
        for c in capabilities
    )
