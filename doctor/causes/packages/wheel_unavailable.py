"""The index has no wheel of a package for this version or platform, or does not hand it out.

Seen as: `No matching distribution found`, `doesn't have a source distribution or wheel`, `404`
Remedy: a version that the index lists, or another index. The finding names what was asked for.
Source: the errors of pip 23 to 26, of uv and of Poetry.
"""

import re

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.installers import installer_of
from doctor.findings import Cause, Clue, Match, Priority, Role
from doctor.remedies.actions import Remedy, Run
from doctor.symptoms.installers import NO_CANDIDATE_CUES, NO_WHEEL

cause = Cause("wheel-unavailable", __doc__, order=175, priority=Priority.INSTALLER, stage="install")

_REQUIREMENT = r"([A-Za-z][\w.-]*(?:\[[\w,-]+\])?(?:[=<>~!]=?[\w.*+,=<>!-]*[\w*])?)"
_NAMED = (
    r"(?:Distribution `|requirement |(?:found|candidates) for |no versions? of |download `)"
    + _REQUIREMENT,
    rf"{_REQUIREMENT} (?:has no (?:usable )?wheels|was not found in)",
    r"([\w.+%-]+\.whl)",
    rf"only {_REQUIREMENT} (?:is|are) available",
)
_TAG = r"(?:(?:many|musl)?linux|macosx|win)\w*_(?:x86_64|aarch64|arm64|amd64|ppc64le|s390x)"
_LIST_BUILDS = Run(("vllm-doctor", "targets"))
_RELEASE_BUILDS = "This lists the builds of vLLM that suit the machine"
_UNREACHABLE = (
    "Could not fetch URL",
    "Failed to establish a new connection",
    "CERTIFICATE_VERIFY_FAILED",
    "invalid peer certificate",
    "error sending request",
    "ProxyError",
    "Read timed out",
    "network timeout",
    "operation timed out",
)
_MOST_LISTED = 3


@cause.symptom(
    NO_WHEEL, "other", example="ERROR: vllm.whl is not a supported wheel on this platform."
)
def _for_another_platform(ctx: MatchContext, clue: Clue[str]) -> Match:
    package, text = _package(ctx), _whole_message(ctx)
    if ctx.has("not a supported wheel"):
        advice = "Compare the tags in its name with those that this Python takes"
        remedy = Remedy(advice, [Run(("python", "-m", "pip", "debug", "--verbose"))])
        return Match(f"{package} is for another Python, glibc or processor", remedy)
    here = re.search(rf"(?:You're on \w+ \(|e\.g\., ?).?({_TAG})", text)
    offered = [tag for tag in dict.fromkeys(re.findall(_TAG, text)) if not here or tag != here[1]]
    evidence = [f"Its wheels are for {', '.join(offered)}"] if offered else []
    return Match(
        f"{_index(ctx)} has no wheel of {package} for {here[1] if here else 'this platform'}",
        Remedy(
            f"Choose another version of it, or another index. {_RELEASE_BUILDS}", [_LIST_BUILDS]
        ),
        tuple(evidence),
    )


@cause.signature(
    *NO_CANDIDATE_CUES,
    "Unable to find installation candidates",
    "there is no version of",
    "there are no versions of",
    "was not found in the package registry",
    "was not found in the provided package",
    "is available and you require",
    "are available and you require",
    example="ERROR: No matching distribution found for vllm==0.8.9",
    role=Role.GENERIC,
)
def _no_such_version(ctx: MatchContext) -> Match:
    package = _package(ctx)
    if failed := next(ctx.log.where(*_UNREACHABLE), None):
        return _unreachable(ctx, (failed.quote,))
    listed = ctx.log.find(r"from versions: ([^)]+)", "from versions: ") or "none"
    newest = listed.split(", ")[-_MOST_LISTED:]
    if build := re.search(r"\+((?:cu|rocm)[\d.]+|cpu)\b", package):
        advice = f"A +{build[1]} build is only on its maker's own index. "
        advice += (
            f"Add --extra-index-url https://download.pytorch.org/whl/{build[1]}"
            if package.startswith(("torch", "xformers"))
            else "Add that index, or leave the suffix out"
        )
    elif listed == "none":
        advice = "See that its name and the index are right, and that it has a wheel for this "
        advice += "Python and processor"
    else:
        advice = f"Choose a version that is listed, such as {newest[-1]}. Those that need another "
        advice += "Python, glibc or processor are not listed, nor those that a mirror lacks"
    if ctx.log.has("unsafe-best-match"):
        advice = "uv looks only at the first index that has a package. If you trust them all, "
        advice += "add --index-strategy unsafe-best-match"
    return Match(
        f"{_index(ctx)} has no {package} for this Python and platform",
        Remedy(f"{advice}. {_RELEASE_BUILDS}", [_LIST_BUILDS]),
        (f"The newest that it offers here: {', '.join(newest)}",) if listed != "none" else (),
        # The build failed before it began.
        role=Role.ERROR if ctx.log.has("install build dependencies") else None,
    )


@cause.inference(example="error: Failed to fetch: `https://example.com/vllm-0.9.0-cp38.whl` (404)")
def _not_handed_out(ctx: MatchContext) -> Match | None:
    if not installer_of(ctx):
        return None
    if status := ctx.find(r"(?:HTTP error |\(|: )(40[134]|50\d)\b(?![.:/])"):
        advice = {
            "404": "The file is not at that address. Choose another version or another index",
            "401": "Give the credentials for that index",
            "403": "Give the credentials for that index, or see whether it has this build at all",
        }.get(status, "Try again later, or use another index")
        return Match(f"{_index(ctx)} answers {status} for {_package(ctx)}", Remedy(advice))
    return _unreachable(ctx) if ctx.has(*_UNREACHABLE) else None


def _unreachable(ctx: MatchContext, evidence: tuple[str, ...] = ()) -> Match:
    advice = "Look at the network, HTTPS_PROXY and the index's address. For a company's own "
    advice += "certificates set SSL_CERT_FILE, and on a slow line raise UV_HTTP_TIMEOUT"
    title = f"{_index(ctx)} could not be reached for {_package(ctx)}"
    return Match(title, Remedy(advice), evidence)


def _whole_message(ctx: MatchContext) -> str:
    return " ".join([ctx.text, *(hint.entry.text for hint in ctx.log.where("hint:"))][:4])


def _package(ctx: MatchContext) -> str:
    return next(filter(None, map(ctx.find, _NAMED)), "a package")


def _index(ctx: MatchContext) -> str:
    """Without any credentials, and without the path of one package or file."""
    looked = ctx.log.find(r"indexes: (\S+?),?(?: |$)", "Looking in indexes")
    url = ctx.find(r"(https?://[^\s`'\"()]+)") or looked or ""
    url = re.sub(r"(?<=//)[^/]*@|/[^/]*\.whl.*", "", url)
    return f"The index {url}" if url else "The index"
