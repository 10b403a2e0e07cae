"""Which vLLM the launch runs, and what that one does."""

import re
from typing import NamedTuple

from packaging.version import Version

from doctor.analysis.packages import installed_if_known, parse_version, public_version
from doctor.data.history import covered, lifetime
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.launch_spec import LaunchFacts
from doctor.snapshot.model import Snapshot

_OFFICIAL_IMAGE = r"(?:.*/)?vllm/vllm-openai:v(\d+(?:\.\d+)+(?:\.post\d+)?)(?:-[\w.-]+)?(?:@.*)?"
UNKNOWN_RELEASE = "which release of vLLM this is, is not known"


def launch_facts(snapshot: Snapshot) -> LaunchFacts:
    """The facts about the launch. Raises `NotKnown` outside `preflight`."""
    if snapshot.serving is None:
        raise NotKnown("no launch was given")
    return snapshot.serving


def version_of(snapshot: Snapshot) -> str | None:
    """The release that the launch runs. None for a development build, whose number is far from
    its code.
    """
    if container := launch_facts(snapshot).command.container:
        tag = re.fullmatch(_OFFICIAL_IMAGE, container.image)
        return tag[1] if tag else None
    vllm = installed_if_known(snapshot).get("vllm")
    return public_version(vllm.version) if vllm and "dev" not in vllm.version else None


def this_vllm(snapshot: Snapshot) -> str:
    return f"vLLM {version}" if (version := version_of(snapshot)) else "This vLLM"


def has_trait(snapshot: Snapshot, trait: str) -> bool | None:
    """Whether this vLLM has one of `doctor.data.launch_traits`, by its source or else its
    version. None if neither tells.
    """
    support = snapshot.vllm_support.value
    if support and trait in support.traits:
        return support.traits[trait]
    return by_history(snapshot, "traits", trait)


def by_history(snapshot: Snapshot, kind: str, name: str) -> bool | None:
    """Whether this release has a flag, architecture or the like, by its version. None if not
    known.
    """
    version, span = parse_version(version_of(snapshot) or ""), lifetime(kind, name)
    oldest, newest = covered()
    if not (version and span and _between(version, oldest, newest)):
        return None
    return _between(version, span.first or oldest, span.last or newest)


class OtherReleases(NamedTuple):
    """The releases that have a flag, an architecture or the like."""

    specifier: str
    sentence: str
    dropped: bool


def other_releases(snapshot: Snapshot, kind: str, name: str) -> OtherReleases | None:
    """The later releases that have something, or else the last one that had it."""
    span, version = lifetime(kind, name), parse_version(version_of(snapshot) or "")
    if span and span.last and not (span.first and version and _between(version, "0", span.first)):
        return OtherReleases(
            f"=={span.last}", f"vLLM {span.last} was the last to have {name}", True
        )
    if span and span.first:
        bound = f",<={span.last}" if span.last else ""
        return OtherReleases(f">={span.first}{bound}", f"{name} came with vLLM {span.first}", False)
    return None


def plugin_caveat(snapshot: Snapshot) -> str | None:
    """A sentence that names the plugins which may add what vLLM lacks, if there are any."""
    support, parser = snapshot.vllm_support.value, snapshot.vllm_parser.value
    if not (support and support.plugins) or (parser and parser.from_the_parser):
        return None
    return f"A plugin may add it: {', '.join(support.plugins)}. --deep asks the real vLLM"


def _between(version: Version, low: str, high: str) -> bool:
    return Version(low) <= version <= Version(high)
