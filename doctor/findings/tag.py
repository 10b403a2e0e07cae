"""Properties of a cause, by which other code selects causes without listing them."""

from enum import Flag, auto


class Tag(Flag):
    NONE = 0

    # What `fix` does about it.
    FIXED_BY_PACKAGES = auto()
    """A rebuilt venv can mend it."""
    FIXED_BY_REINSTALL = auto()
    """Installing the same versions again can mend it."""
    FIXED_BY_VLLM_WHEEL = auto()
    """Installing the same versions again can mend it, if vLLM's wheel is among them."""
    INCOMPATIBLE_MACHINE = auto()
    """The packages are intact, and were built for another driver, GPU or glibc."""
    TRANSIENT = auto()
    """It may pass by itself, so its variables are not saved in the venv."""

    # What a container image does about it.
    STOPS_CONTAINER = auto()
    """As an error it is certain to stop vLLM, so the entrypoint does not start the server."""
    GPU_TOPOLOGY = auto()
    """It holds for any container on this host, so `docker` adds its remedy to the run line."""

    # What `preflight --vllm` does about it.
    DEPENDS_ON_RELEASE = auto()
    """Its rules judge a release that is not installed, and may pass another."""

    # Which other findings it explains.
    WRONG_TORCH = auto()
    """Installing another torch than vLLM's own brings it about."""
    BREAKS_IMPORT = auto()
    """It can make importing torch or vLLM fail."""
    BREAKS_EXTENSION = auto()
    """It can keep vLLM's compiled extension from loading."""
    BREAKS_CUDA = auto()
    """It can make the first call to a GPU fail."""
    STOPS_LOADING = auto()
    """It can stop a launch between its arguments and its loaded model."""
    HIDES_GPUS = auto()
    """It can make vLLM report that there is no GPU."""

    OF_ONE_RELEASE = auto()
    """It says nothing of a launch whose release is only assumed."""

    # How far its rule can be trusted on a pasted report.
    DISPROVED_BY_CUDA = auto()
    """It is dropped if the text shows that CUDA works."""
    ASSUMES_WHEEL = auto()
    """It holds for the published wheel, and a build from source has the same version."""
    ASSUMES_NO_VARIABLE = auto()
    """A variable that the text does not show may have mended it already."""
