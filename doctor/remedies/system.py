"""Remedies for the operating system's libraries."""

from doctor.data.libraries import DEBIAN_PACKAGES
from doctor.remedies.actions import InstallSystemPackages, Remedy
from doctor.snapshot.model import Snapshot


def install_system_library(snapshot: Snapshot, library: str, summary: str) -> Remedy:
    """Install the system package that holds a shared library."""
    if (host := snapshot.host.value) and host.container:
        summary += ", in the image's Dockerfile too"
    debian = [DEBIAN_PACKAGES[library]] if library in DEBIAN_PACKAGES else []
    return Remedy(summary, [InstallSystemPackages(debian, library)])
