"""Facts about how vLLM would be started, and what it needs for that beyond its packages."""

from doctor.snapshot.fact import Record


class LaunchOrigin(Record, frozen=True):
    """Where the directory and variables come from. With nothing set, from the doctor's shell."""

    pid: int | None = None
    env_file: str | None = None
    cwd_given: bool = False
    family: tuple[int, ...] = ()
    """`pid` and its descendants."""
    holds_gpu: bool = False
    """One of the family has a GPU's device file open."""
    attention_backend: str | None = None
    """From the command line of `pid`."""
    mended: tuple[str, ...] = ()
    """The variables that the venv itself changes at start, as `fix` arranged."""


class VllmVariable(Record, frozen=True):
    """How the installed vLLM reads a `VLLM_*` variable that is set."""

    name: str
    known: bool
    parsed_as: str | None = None
    """`int`, `float`, `choice` or `choices`; None where any value passes, or that is unclear."""
    choices: tuple[str, ...] = ()
    ignores_case: bool = False
    may_be_empty: bool = False
    read_at_start: bool = False
    similar: str | None = None
    """For an unknown one, the known name that it resembles."""
    refusal: str | None = None
    """What vLLM says when it stops because the variable is set at all."""
    spared: str | None = None
    """The one value for which it does not stop."""


class LinkFailure(Record, frozen=True):
    """The linker failed on an empty library, with the flags of Triton or FlashInfer."""

    user: str
    message: str
    missing: str | None = None
    """What it could not find, such as `-lcuda`. None if it failed for another reason."""


class JitTools(Record, frozen=True):
    """What just-in-time builds would find."""

    compiler: str | None
    python_header: str
    """Where `Python.h` is, or else where it should be."""
    has_python_header: bool
    ninja: str | None = None
    """The one on the launch's PATH."""
    own_ninja: str | None = None
    """The environment's own, which activating it puts on PATH."""
    link_failures: tuple[LinkFailure, ...] = ()
    libcuda: str | None = None
    """The driver's library that Triton would find, behind any links."""
    stubs: str | None = None
    """A toolkit's folder with a `libcuda.so` to link against."""


class Cache(Record, frozen=True):
    """A folder in which vLLM or one of its compilers keeps what it builds."""

    owner: str
    path: str
    variable: str
    """The one that moves it."""
    problem: str | None = None
    """Why nothing can be written there."""
    free: int | None = None
    filled: bool = False
    """It holds something already."""


class Caches(Record, frozen=True):
    folders: tuple[Cache, ...]
    spare: str | None = None
    """A folder that does not exist yet and could be made, on a disk with room."""
