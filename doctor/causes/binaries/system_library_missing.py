"""A library that should come with the operating system cannot be found.

Slim images lack libraries such as libgomp and libnuma. FFmpeg and SoX, which torchaudio and
torchcodec merely try, are reported only where vLLM does not start without them.

Seen as: `libnuma.so.1: cannot open shared object file`, `Could not load libtorchcodec`
Remedy: install it with the system's package manager, or with conda.
Source: the libraries' own lists of what they need.
"""

from collections.abc import Iterator

from doctor.analysis.link_faults import (
    evidence,
    faults_of,
    file_name,
    grouped,
    is_torchcodec_core,
    needs_torchcodec,
    worst,
)
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import installed
from doctor.analysis.stack import describe_vllm
from doctor.data.libraries import DEBIAN_PACKAGES
from doctor.data.usage import TORCHCODEC_WITHOUT_FFMPEG
from doctor.findings import Cause, Clue, Finding, Match, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.remedies.packages import require
from doctor.remedies.system import install_system_library
from doctor.snapshot.model import Snapshot
from doctor.symptoms.loader import MISSING_LIBRARY

cause = Cause(
    "system-library-missing", __doc__, order=130, tags=Tag.BREAKS_IMPORT | Tag.BREAKS_EXTENSION
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    missing = faults_of(snapshot, "no-system-library")
    for name, faults in grouped(missing, lambda fault: file_name(fault.library)).items():
        yield Finding(
            worst(faults),
            f"{faults[0].binary.package} needs {name}, which this system does not provide",
            evidence(faults),
            install_system_library(snapshot, name, f"Install the package that provides {name}"),
        )
    yield from _no_ffmpeg(snapshot)


@cause.symptom(
    MISSING_LIBRARY, "system", example="ImportError: libnuma.so.1: cannot open shared object file"
)
def _missing_library(ctx: MatchContext, clue: Clue[str]) -> Match:
    advice = f"Install the system package that has {clue.name}"
    if package := DEBIAN_PACKAGES.get(clue.name):
        advice += f": {package} on Debian and Ubuntu"
    if clue.user in ("cv2", "opencv"):
        advice += ". opencv-python-headless needs fewer of them than opencv-python"
    title = f"{clue.user or 'A package'} needs {clue.name}, which this system lacks"
    return Match(title, Remedy(advice))


def _no_ffmpeg(snapshot: Snapshot) -> Iterator[Finding]:
    if not needs_torchcodec(snapshot):
        return
    # The loader model leaves out each of torchcodec's builds whose FFmpeg is not there.
    if not any(is_torchcodec_core(binary) for binary in snapshot.linkage.require().binaries):
        version, mended = installed(snapshot)["torchcodec"].version, TORCHCODEC_WITHOUT_FFMPEG
        summary = f"Install torchcodec {mended}, which does without, or the system's FFmpeg"
        yield Finding(
            Severity.ERROR,
            f"torchcodec {version} needs FFmpeg, which this system does not provide",
            (
                "The loader finds no libavutil, of any version that torchcodec was built for",
                f"{describe_vllm(snapshot)} imports torchcodec at start, and stops on its error",
            ),
            require(snapshot, summary, {"torchcodec": f"=={mended}.*"}),
        )
